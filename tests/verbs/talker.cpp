// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "talker.h"

#include <algorithm>

namespace verbs_test {
namespace {

// Each round reads from another offset, so that a Read that placed nothing shows.
constexpr std::size_t shifts = 61;
constexpr std::size_t requests_in_round = 3;

} // namespace

Talker::Talker(const Endpoint &end, std::size_t size)
    : end_(end), written_(end.pd(), size), sent_(end.pd(), size / 4 + 3), sink_(end.pd(), size / 2 + 1),
      shelf_(end.pd(), sink_.region.size() + shifts)
{
    shelf_.region.fill(0);
    for (std::size_t slot = 0; slot < slots; slot++) {
        inboxes_.emplace_back(end.pd(), size);
        letterboxes_.emplace_back(end.pd(), sent_.region.size());
        post_receive();
    }
}

Talker::Card Talker::card() const
{
    Card own{{}, shelf_.region.remote()};

    for (std::size_t slot = 0; slot < slots; slot++)
        own.inboxes.at(slot) = inboxes_[slot].region.remote();
    return own;
}

std::size_t Talker::rounds_done() const
{
    return std::min(requests_.succeeded / requests_in_round, receives_.succeeded);
}

bool Talker::take(Queue &queue, const ibv_wc &done)
{
    const char *const kind = &queue == &requests_ ? "request " : "receive ";

    require(done.wr_id == queue.completed && queue.completed < queue.posted, kind, done.wr_id,
            " completed in place of ", queue.completed, ", of ", queue.posted, " posted");
    queue.completed++;
    if (done.status != IBV_WC_SUCCESS) {
        errors_.insert(done.status);
        return false;
    }
    require(queue.succeeded++ == done.wr_id, kind, done.wr_id, " succeeded after one had failed");
    return true;
}

void Talker::count(Queue &queue, int error)
{
    refused_ |= error != 0;
    queue.posted += error == 0 ? 1 : 0;
}

void Talker::post_receive()
{
    if (!failed())
        count(receives_, end_.try_receive(receives_.posted, letterboxes_[receives_.posted % slots].sges));
}

void Talker::begin_round()
{
    const Card peer = peer_.value_or(Card{});
    const std::size_t round = begun_++;
    const std::uint64_t id = requests_.posted;

    written_.region.fill(phase_of(round));
    sent_.region.fill(phase_of(round) + 1);
    for (const Request &request : Requests{
             {id, IBV_WR_RDMA_WRITE, written_.sges, peer.inboxes.at(round % slots)},
             {id + 1, IBV_WR_RDMA_READ, sink_.sges, {peer.shelf.address + round % shifts, peer.shelf.key}},
             {id + 2, IBV_WR_SEND, sent_.sges}}) {
        if (!refused_)
            count(requests_, end_.try_post({request}));
    }
}

void Talker::step()
{
    while (const auto done = poll_completion(end_.send_cq())) {
        if (take(requests_, *done) && done->wr_id % requests_in_round == 1)
            during("a Read", [&] { sink_.region.expect(done->wr_id / requests_in_round % shifts); });
    }
    while (const auto done = poll_completion(end_.recv_cq())) {
        const std::size_t round = done->wr_id;

        if (!take(receives_, *done))
            continue;
        require(done->byte_len == sent_.region.size(), "received ", done->byte_len, " bytes");
        during("a Write", [&] { inboxes_[round % slots].region.expect(phase_of(round)); });
        during("a Send", [&] { letterboxes_[round % slots].region.expect(phase_of(round) + 1); });
        post_receive();
    }
    if (peer_ && !failed() && rounds_done() == begun_ && begun_ < limit_)
        begin_round();
}

void Talker::drain_requests()
{
    stop_at(0);
    await("every request to complete", [&] {
        step();
        return requests_.completed == requests_.posted;
    });
}

void Talker::drain()
{
    drain_requests();
    await("every receive to complete", [&] {
        step();
        return receives_.completed == receives_.posted;
    });
    for (const Region *region : targets())
        region->expect_guards();
}

std::vector<Region *> Talker::sources()
{
    return {&written_.region, &sent_.region, &shelf_.region};
}

std::vector<Region *> Talker::targets()
{
    std::vector<Region *> all{&sink_.region};

    for (std::size_t slot = 0; slot < slots; slot++)
        all.insert(all.end(), {&inboxes_[slot].region, &letterboxes_[slot].region});
    return all;
}

Talk::Talk(const Endpoint &one, const Endpoint &other, std::size_t size)
    : active(one, size), passive(other, size)
{
    active.meet(passive.card());
    passive.meet(active.card());
}

void Talk::step()
{
    active.step();
    passive.step();
}

bool Talk::try_rounds(std::size_t more)
{
    const std::size_t last = std::max(active.rounds_begun(), passive.rounds_begun()) + more;

    active.stop_at(last);
    passive.stop_at(last);
    drive_until("a round of traffic", [&] {
        step();
        return failed() || (active.rounds_done() == last && passive.rounds_done() == last);
    });
    return !failed();
}

void Talk::run_rounds(std::size_t more)
{
    if (try_rounds(more))
        return;

    std::string statuses;

    for (const Talker *talker : {&active, &passive}) {
        for (const ibv_wc_status status : talker->errors())
            statuses += text(" '", ibv_wc_status_str(status), "'");
    }
    fail("the traffic failed:", statuses.empty() ? " a post was refused" : statuses);
}

void Talk::resume()
{
    active.stop_at(SIZE_MAX);
    passive.stop_at(SIZE_MAX);
}

} // namespace verbs_test
