// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/workload.h"

namespace zwarp::model {
namespace {

constexpr u32 gap = 3;

// A new region, and spans in it of this total size, with gaps between them.
Region &lay_out(Endpoint &end, Random &random, u32 size, u32 rights, u32 count, Spans &spans)
{
    Region &region = end.add_region(size + (count + 1) * gap, rights);

    for (u32 at = gap; count; count--) {
        const u32 piece = count == 1 ? size : random.below(size + 1);

        spans.push_back(region.span(at, piece));
        at += piece + gap;
        size -= piece;
    }
    return region;
}

u32 span_count(Random &random)
{
    return 1 + random.size(4);
}

} // namespace

Workload::Workload(Endpoint &from, Endpoint &to, Random &random, u32 count, u32 size_bits)
    : from_(from), to_(to)
{
    while (jobs_.size() < count) {
        jobs_.push_back(plan(random, size_bits));
        if (jobs_.back().request.op == ZW_OP_SEND)
            sends_.push_back(jobs_.size() - 1);
    }
    jobs_.back().request.flags |= ZW_WORK_SIGNALED;
}

Workload::Job Workload::plan(Random &random, u32 size_bits)
{
    const u32 size = random.one_in(8) ? random.below(1U << size_bits) : random.size(size_bits);
    Job job;
    Request &request = job.request;

    request.op = std::array{ZW_OP_SEND, ZW_OP_WRITE, ZW_OP_READ}[random.below(3)];
    request.flags = random.one_in(2) ? ZW_WORK_SIGNALED : 0;
    request.flags |= random.one_in(8) ? ZW_WORK_FENCE : 0;

    if (request.op == ZW_OP_READ) {
        // A Read sees the Write before it.
        if (!jobs_.empty() && jobs_.back().request.op == ZW_OP_WRITE) {
            jobs_.back().sink->rights |= ZW_REMOTE_READ;
            request.remote = jobs_.back().request.remote;
            job.data = jobs_.back().data;
        } else {
            const Region &source = to_.add_region(size, ZW_REMOTE_READ);
            request.remote = remote(source);
            job.data = source.bytes();
        }
        job.sink =
            &lay_out(from_, random, job.data.size(), ZW_LOCAL_WRITE, span_count(random), job.sink_spans);
        request.spans = job.sink_spans;
        return job;
    }

    if (size <= 256 && random.one_in(2)) {
        job.data = request.inline_data = noise(size, random.next());
    } else {
        job.source = &lay_out(from_, random, size, 0, span_count(random), request.spans);
        job.data = gather(from_, request.spans);
    }
    if (request.op == ZW_OP_WRITE) {
        job.sink = &lay_out(to_, random, size, ZW_REMOTE_WRITE, 1, job.sink_spans);
        request.remote = remote(*job.sink, gap);
    } else {
        const u32 room = size + random.below(3);
        job.sink = &lay_out(to_, random, room, ZW_LOCAL_WRITE, span_count(random), job.sink_spans);
        request.flags |= random.one_in(4) ? ZW_WORK_SOLICITED : 0;
    }
    return job;
}

bool Workload::post_request()
{
    if (posted_ == jobs_.size())
        return false;
    from_.post(jobs_[posted_++].request);
    return true;
}

bool Workload::post_receive()
{
    if (receives_posted_ == sends_.size())
        return false;
    to_.post_receive(jobs_[sends_[receives_posted_++]].sink_spans);
    return true;
}

void Workload::post_all()
{
    while (post_request() || post_receive()) {
    }
}

void Workload::expect_placed(const Job &job)
{
    EXPECT_EQ(job.sink->bytes(), scattered(*job.sink, job.sink_spans, job.data))
        << "operation " << int{job.request.op} << " of " << job.data.size() << " bytes";
}

void Workload::request_completed(const zw_completion &done)
{
    if (done.status != ZW_SUCCESS)
        return;
    while (completed_ < done.id) {
        const Job &job = jobs_.at(completed_++);

        EXPECT_EQ(bool(job.request.flags & ZW_WORK_SIGNALED), completed_ == done.id);
        if (job.request.op == ZW_OP_READ)
            expect_placed(job);
        else if (job.source)
            job.source->scribble();
    }
}

void Workload::receive_completed(const zw_completion &done)
{
    if (done.status != ZW_SUCCESS)
        return;
    const size_t index = sends_.at(received_++);

    EXPECT_EQ(
        std::tuple(done.id, done.length, done.flags),
        std::tuple(received_, jobs_[index].data.size(), jobs_[index].request.flags & ZW_WORK_SOLICITED));
    // The Writes before a Send are in place when it is delivered.
    for (; seen_at_peer_ <= index; seen_at_peer_++)
        if (jobs_[seen_at_peer_].request.op != ZW_OP_READ)
            expect_placed(jobs_[seen_at_peer_]);
}

void Workload::expect_finished() const
{
    ASSERT_EQ(std::tuple(completed_, received_, from_.state, from_.error),
              std::tuple(jobs_.size(), sends_.size(), ZW_RUNNING, 0U));
    for (const Job &job : jobs_)
        expect_placed(job);
    for (const auto &[key, region] : from_.regions)
        require(region.holders == 0, "an idle queue pair holds no region");
}

} // namespace zwarp::model
