// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/workload.h"

#include <utility>

namespace zwarp::model {
namespace {

constexpr u32 gap = 3;
constexpr u32 srq_count = 3;

// A new region, and SGEs in it of this total size, with gaps between them.
Mr &lay_out(Endpoint &end, Random &random, u32 size, u32 access, u32 count, Sges &sges)
{
    Mr &mr = end.add_mr(size + (count + 1) * gap, access);

    for (u32 at = gap; count; count--) {
        const u32 piece = count == 1 ? size : random.below(size + 1);

        sges.push_back(mr.sge(at, piece));
        at += piece + gap;
        size -= piece;
    }
    return mr;
}

u32 num_sge(Random &random)
{
    return 1 + random.size(4);
}

bool fetches(const Request &request)
{
    return request.op == ZW_OP_READ || request.op == ZW_OP_FETCH_ADD || request.op == ZW_OP_COMPARE_SWAP;
}

bool has_rfc7306(const Endpoint &end)
{
    return end.ext.on || end.negotiated.rfc7306;
}

} // namespace

Workload::Workload(Endpoint &from, Endpoint &to, Random &random, u32 count, u32 size_bits)
    : from_(from), to_(to), word_(to.add_mr(first_word + sizeof(u64), ZW_REMOTE_ATOMIC)),
      word_value_(word_.word(first_word)), window_(from.add_mw(true))
{
    // An XRC target makes no requests.
    if (from.setup.xrc == ZW_XRC_TARGET)
        return;
    for (u32 number = 1; to.setup.xrc && number <= srq_count; number++)
        to.add_srq(number);
    while (jobs_.size() < count) {
        jobs_.push_back(plan(random, size_bits));
        if (jobs_.back().request.op == ZW_OP_SEND || (jobs_.back().request.flags & ZW_WORK_IMMEDIATE))
            sends_.push_back(jobs_.size() - 1);
    }
    jobs_.back().request.flags |= ZW_WORK_SIGNALED;
    // Nothing is to be dropped.
    while (to.setup.transport == ZW_UC && post_receive()) {
    }
}

Workload::Job Workload::plan(Random &random, u32 size_bits)
{
    const u32 size = random.one_in(8) ? random.below(1U << size_bits) : random.size(size_bits);
    const bool may_fetch = from_.setup.transport != ZW_UC;
    const u32 kind = random.below(10);
    Job job;

    if (kind == 0) {
        plan_local(job);
    } else if (kind < 3 && may_fetch) {
        plan_read(job, random, size);
    } else if (kind < 5 && may_fetch && has_rfc7306(from_)) {
        plan_atomic(job, random);
    } else if (kind == 9 && may_fetch && from_.ext.on) {
        plan_atomic_write(job, random);
    } else {
        plan_payload(job, random, size);
        if (kind % 2)
            plan_write(job, random);
        else
            plan_send(job, random);
    }
    if (random.one_in(2))
        job.request.flags &= ~ZW_WORK_SIGNALED;
    job.request.flags |= random.one_in(8) ? ZW_WORK_FENCE : 0;
    if (to_.setup.xrc)
        job.request.srq_num = 1 + random.below(srq_count);
    return job;
}

Remote Workload::open_mw(const zw_bound_sge &range, u8 access)
{
    const u32 key = to_.add_mw(true);
    // An XRC target has no PD of its own.
    const void *pd = std::exchange(to_.pd, to_.find_mr(range.key)->pd);

    EXPECT_TRUE(to_.bind(bind_mw(key, range, access)));
    to_.pd = pd;
    return {access & ZW_ZERO_BASED ? 0 : range.addr, key};
}

void Workload::plan_read(Job &job, Random &random, u32 size)
{
    job.request.op = ZW_OP_READ;
    // A Read sees the Write before it.
    if (!jobs_.empty() && jobs_.back().request.op == ZW_OP_WRITE) {
        jobs_.back().sink->access |= ZW_REMOTE_READ;
        job.request.remote = jobs_.back().request.remote;
        job.data = jobs_.back().data;
    } else {
        const Mr &source = to_.add_mr(size, ZW_REMOTE_READ);
        job.request.remote = remote(source);
        job.data = source.bytes();
    }
    job.sink = &lay_out(from_, random, job.data.size(), ZW_LOCAL_WRITE, num_sge(random), job.sink_sges);
    job.request.sges = job.sink_sges;
}

void Workload::plan_atomic(Job &job, Random &random)
{
    const Remote word = remote(word_, first_word);
    const u64 operand = random.next();

    job.data.resize(sizeof(u64));
    memcpy(job.data.data(), &word_value_, sizeof(u64));
    job.sink = &lay_out(from_, random, sizeof(u64), ZW_LOCAL_WRITE, num_sge(random), job.sink_sges);
    if (random.one_in(2)) {
        job.request = fetch_add(job.sink_sges, word, operand);
        word_value_ += operand;
    } else if (random.one_in(4)) {
        job.request = compare_swap(job.sink_sges, word, word_value_ ^ u64{1} << random.below(64), operand);
    } else {
        job.request = compare_swap(job.sink_sges, word, word_value_, operand);
        word_value_ = operand;
    }
}

void Workload::plan_atomic_write(Job &job, Random &random)
{
    plan_payload(job, random, sizeof(u64));
    job.sink = &to_.add_mr(first_word + sizeof(u64) + gap, ZW_REMOTE_WRITE);
    job.sink_sges = {job.sink->sge(first_word, sizeof(u64))};
    job.request.op = ZW_OP_WRITE;
    job.request.flags |= ZW_WORK_ATOMIC;
    job.request.remote = remote(*job.sink, first_word);
}

void Workload::plan_local(Job &job)
{
    job.request = local_jobs_++ % 2 ? invalidate_mw(window_)
                                    : bind_mw(window_, from_.add_mr(1, ZW_BINDABLE).whole(), 0);
}

void Workload::plan_payload(Job &job, Random &random, u32 size)
{
    if (size <= 256 && random.one_in(2)) {
        job.data = job.request.inline_data = noise(size, random.next());
    } else {
        job.source = &lay_out(from_, random, size, 0, num_sge(random), job.request.sges);
        job.data = gather(from_, job.request.sges);
    }
}

void Workload::plan_write(Job &job, Random &random)
{
    Request &request = job.request;

    request.op = ZW_OP_WRITE;
    job.sink = &lay_out(to_, random, job.data.size(), ZW_REMOTE_WRITE, 1, job.sink_sges);
    request.remote = remote(*job.sink, gap);
    if (!job.data.empty() && random.one_in(4)) {
        job.sink->access = ZW_LOCAL_WRITE | ZW_BINDABLE;
        request.remote = open_mw(job.sink_sges[0],
                                 ZW_REMOTE_WRITE | ZW_REMOTE_READ | (random.one_in(2) ? ZW_ZERO_BASED : 0));
    }
    if (has_rfc7306(from_) && random.one_in(2)) {
        request = with_immediate(request, random.next());
        request.flags |= random.one_in(4) ? ZW_WORK_SOLICITED : 0;
    }
}

void Workload::plan_send(Job &job, Random &random)
{
    const u32 room = job.data.size() + random.below(3);
    Request &request = job.request;

    job.sink = &lay_out(to_, random, room, ZW_LOCAL_WRITE, num_sge(random), job.sink_sges);
    request.flags |= random.one_in(4) ? ZW_WORK_SOLICITED : 0;
    if (from_.ext.on && random.one_in(3)) {
        request = with_immediate(request, random.next());
    } else if (random.one_in(4)) {
        request.flags |= ZW_WORK_INVALIDATE;
        request.remote = open_mw(to_.add_mr(1, ZW_BINDABLE).whole(), 0);
    }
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
    const Job &job = jobs_[sends_[receives_posted_++]];
    std::deque<Receive> &queue = to_.setup.xrc ? to_.srqs.at(job.request.srq_num).receives : to_.receives;

    queue.push_back({job.request.op == ZW_OP_SEND ? job.sink_sges : Sges()});
    return true;
}

void Workload::post_all()
{
    while (post_request() || post_receive()) {
    }
}

void Workload::expect_placed(const Job &job)
{
    if (!job.sink)
        return;
    EXPECT_EQ(job.sink->bytes(), scattered(*job.sink, job.sink_sges, job.data))
        << "operation " << int{job.request.op} << " of " << job.data.size() << " bytes";
}

void Workload::request_completed(const zw_completion &done)
{
    if (done.status != ZW_SUCCESS)
        return;
    while (completed_ < done.id) {
        const Job &job = jobs_.at(completed_++);

        EXPECT_EQ(bool(job.request.flags & ZW_WORK_SIGNALED), completed_ == done.id);
        if (fetches(job.request) || (from_.ext.on && from_.setup.transport != ZW_UC))
            expect_placed(job);
        if (job.source)
            job.source->scribble();
    }
}

void Workload::receive_completed(const zw_completion &done)
{
    if (done.status != ZW_SUCCESS)
        return;
    const size_t index = sends_.at(received_++);
    const Request &request = jobs_[index].request;

    EXPECT_EQ(std::tuple(done.id, done.op, done.length, done.flags, done.immediate, done.invalidated_key),
              std::tuple(received_, request.op == ZW_OP_SEND ? ZW_OP_RECEIVE : ZW_OP_RECEIVE_WRITE,
                         jobs_[index].data.size(), request.flags & ~(ZW_WORK_SIGNALED | ZW_WORK_FENCE),
                         request.immediate, request.flags & ZW_WORK_INVALIDATE ? request.remote.key : 0));
    // The Writes before a Send are in place when it is delivered.
    for (; seen_at_peer_ <= index; seen_at_peer_++)
        if (!fetches(jobs_[seen_at_peer_].request))
            expect_placed(jobs_[seen_at_peer_]);
}

void Workload::expect_finished() const
{
    ASSERT_EQ(std::tuple(completed_, received_, from_.state, from_.error),
              std::tuple(jobs_.size(), sends_.size(), ZW_RUNNING, 0U));
    for (const Job &job : jobs_)
        expect_placed(job);
    EXPECT_EQ(word_.word(first_word), word_value_);
    EXPECT_EQ(from_.local_operations, local_jobs_);
    for (const auto &[key, mr] : from_.mrs)
        require(mr.holders == 0, "an idle queue pair holds no region");
}

bool Workload::plant_fault(Random &random)
{
    faulty_ = random.below(jobs_.size());
    Job &job = jobs_[faulty_];

    if (job.data.empty())
        return false;
    if (job.request.op == ZW_OP_SEND)
        job.sink_sges = {job.sink->sge(0, random.below(job.data.size()))};
    else
        job.request.remote.key = unknown_key;
    return true;
}

void Workload::expect_stopped_by_fault() const
{
    std::string expected;

    for (size_t index = 0; index < jobs_.size(); index++) {
        const Job &job = jobs_[index];
        const std::string id = (expected.empty() ? "" : ", ") + std::to_string(index + 1);

        if (index < faulty_) {
            expect_placed(job);
            expected += job.request.flags & ZW_WORK_SIGNALED ? id + " ok" : "";
        } else if (index == faulty_) {
            expected += id + (job.request.op == ZW_OP_SEND ? " invalid request" : " remote access");
        } else {
            EXPECT_TRUE(!job.sink || job.sink->unchanged()) << "request " << index + 1;
            expected += id + " flushed";
        }
    }
    EXPECT_EQ(outcomes(from_.requests_done), expected);
}

} // namespace zwarp::model
