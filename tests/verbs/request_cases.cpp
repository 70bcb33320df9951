// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the flags of a request mean, and the order in which things happen.
#include <atomic>
#include <cstring>

#include "cases.h"
#include "check.h"
#include "transfer.h"

// ThreadSanitizer may be loaded with the user-level engine, and does not see this program's atomics.
extern "C" [[gnu::weak]] void __tsan_acquire(void *address);

namespace verbs_test {
namespace {

// Inline data needs no key, and its buffer is free as soon as it is posted.
void inline_data(const Rig &rig)
{
    const Link link(rig, {.inline_bytes = 256});
    std::array<std::uint8_t, 256> buffer{};
    const auto address = reinterpret_cast<std::uintptr_t>(buffer.data());

    for (const std::uint32_t size : {0U, 1U, 63U, 255U, 256U}) {
        for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_SEND}) {
            Transfer transfer(link.active, link.passive, size, {0, page - 1});
            Request request = transfer.prepare(opcode);

            request.local = {{address, size / 3, 0}, {address + size / 3, size - size / 3, 0}};
            request.flags |= IBV_SEND_INLINE;
            write_pattern(buffer, transfer.phase);
            link.active.post(request);
            buffer.fill(scribble_byte);
            transfer.complete();
            transfer.verify();
        }
    }
}

void no_sges(const Rig &rig)
{
    const Link link(rig);

    link.passive.receive(3, {});
    link.active.post({{1, IBV_WR_RDMA_WRITE}, {2, IBV_WR_RDMA_READ}, {3, IBV_WR_SEND}});
    for (const unsigned id : {1U, 2U, 3U})
        link.active.expect_send(id);
    link.passive.expect_receive(3, 0);
}

// One completion stands for the unsignalled requests before it.
void unsignalled(const Rig &rig)
{
    const Link link(rig, {.depth = 4});

    for (const std::size_t size : {std::size_t{100}, 3 * by_reference}) {
        for (const auto opcode : operations) {
            const bool read = opcode == IBV_WR_RDMA_READ;
            Transfer silent(read ? link.passive : link.active, read ? link.active : link.passive, size);
            Transfer last(link.active, link.passive, 8);
            Request request = silent.prepare(opcode, 1);

            request.flags = 0;
            link.active.post({request, last.prepare(IBV_WR_RDMA_WRITE, 2)});
            last.complete();
            silent.source.scribble();
            silent.verify();
            last.verify();
            link.active.expect_no_completions();
        }
    }
}

// Behind a fence, a request can pass on what a Read fetched, or overwrite it.
void fence(const Rig &rig)
{
    constexpr unsigned fenced = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
    const Link link(rig);

    for (const std::size_t size : {std::size_t{64}, 2 * mib}) {
        const Region origin(link.passive.pd(), size);
        const Region relay(link.active.pd(), size);
        const Region copy(link.passive.pd(), size);
        const Region news(link.active.pd(), size);

        origin.fill(1);
        news.fill(2);
        link.active.post({{1, IBV_WR_RDMA_READ, relay.sges(), origin.remote()},
                          {2, IBV_WR_RDMA_WRITE, relay.sges(), copy.remote(), fenced},
                          {3, IBV_WR_RDMA_READ, relay.sges(), origin.remote()},
                          {4, IBV_WR_RDMA_WRITE, news.sges(), origin.remote(), fenced}});
        for (const unsigned id : {1U, 2U, 3U, 4U})
            link.active.expect_send(id);
        settle(link.active, link.passive);
        copy.expect(1);
        relay.expect(1);
        origin.expect(2);
    }
}

// The sink has no remote rights: a Read must not need them.
void read_sees_earlier_write(const Rig &rig)
{
    const Link link(rig);

    for (const std::size_t size : {std::size_t{9}, 200 * kib}) {
        const Region source(link.active.pd(), size, 0);
        const Region sink(link.active.pd(), size, IBV_ACCESS_LOCAL_WRITE);
        const Region remote(link.passive.pd(), size);

        source.fill(size);
        link.active.post({{1, IBV_WR_RDMA_WRITE, source.sges(), remote.remote()},
                          {2, IBV_WR_RDMA_READ, sink.sges(), remote.remote()}});
        link.active.expect_send(1);
        require(link.active.expect_send(2).byte_len == size, "a Read reported the wrong length");
        sink.expect(size);
        settle(link.active, link.passive);
    }
}

// Reads beyond the agreed number wait their turn.
void many_reads(const Rig &rig)
{
    constexpr std::uint32_t count = 300;
    constexpr std::size_t each = 1001;

    for (const std::uint8_t reads : {std::uint8_t{1}, std::uint8_t{128}}) {
        const Link link(rig, {.depth = count, .reads = reads});
        const Region source(link.passive.pd(), count * each);
        const Region sink(link.active.pd(), count * each);
        std::vector<Request> requests;

        source.fill(reads);
        requests.reserve(count);
        for (std::size_t i = 0; i < count; i++)
            requests.push_back({i, IBV_WR_RDMA_READ, sink.sges({{i * each, each}}), source.remote(i * each)});
        link.active.post(requests);
        for (std::size_t i = 0; i < count; i++)
            link.active.expect_send(i);
        sink.expect(reads);
    }
}

// The watcher has its own thread, since the poster's may do the placing.
void last_byte_lands_last(const Rig &rig)
{
    const Link link(rig);

    for (const std::size_t size : {std::size_t{2}, 3 * page + 1, 60 * kib, mib + 1}) {
        Transfer transfer(link.active, link.passive, size, {0, 5});

        for (int round = 0; round < 5; round++) {
            const Request request = transfer.prepare(IBV_WR_RDMA_WRITE);
            const std::atomic_ref last(transfer.target.bytes().back());
            std::atomic<int> posted = -1;
            {
                const std::jthread poster([&] { posted = link.active.try_post({request}); });

                await("the last byte", [&] { return last.load() != blank_byte; });
                if (__tsan_acquire != nullptr)
                    __tsan_acquire(&transfer.target.bytes().back());
                transfer.target.expect(transfer.phase);
            }
            succeed(posted, "ibv_post_send");
            transfer.complete();
        }
    }
}

void cq_events(const Rig &rig)
{
    const Link link(rig);
    ibv_cq *const cq = link.passive.recv_cq();
    Transfer transfer(link.active, link.passive, 100);
    const auto send = [&](unsigned flags, bool raises) {
        Request request = transfer.prepare(IBV_WR_SEND);

        request.flags |= flags;
        link.active.post(request);
        if (raises)
            expect_cq_event(link.passive, cq);
        transfer.complete();
        transfer.verify();
        require(!readable(cq->channel->fd, 20), "a CQ raised an event that nobody asked for");
    };

    send(IBV_SEND_SOLICITED, false);
    succeed(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
    send(0, true);
    send(0, false);
    succeed(ibv_req_notify_cq(cq, 1), "ibv_req_notify_cq");
    send(0, false);
    send(IBV_SEND_SOLICITED, true);

    succeed(ibv_req_notify_cq(link.active.send_cq(), 0), "ibv_req_notify_cq");
    send(0, false);
    expect_cq_event(link.active, link.active.send_cq());

    // A program that polls once for each event still gets all of a batch.
    ibv_cq *sends = link.active.send_cq();

    link.passive.receive(7, {});
    link.active.post({{5, IBV_WR_RDMA_WRITE}, {6, IBV_WR_RDMA_WRITE}, {7, IBV_WR_SEND}});
    link.passive.expect_receive(7, 0);
    await("an event for completions that were there before", [&] {
        succeed(ibv_req_notify_cq(sends, 0), "ibv_req_notify_cq");
        return readable(sends->channel->fd, 0);
    });
    expect_cq_event(link.active, sends);
    for (const unsigned id : {5U, 6U, 7U})
        link.active.expect_send(id);

    // An error counts as solicited.
    succeed(ibv_req_notify_cq(cq, 1), "ibv_req_notify_cq");
    link.passive.receive(9, {});
    link.passive.move_to_error();
    expect_cq_event(link.passive, cq);
    link.passive.expect_failed_receive(9);
}

// Sends wait for their receives, while the receiver's own requests go on.
void run_late_receives(const Rig &rig, const std::vector<std::size_t> &sizes, std::chrono::milliseconds delay)
{
    const Link link(rig);
    std::deque<Region> sources;
    Transfer fetched(link.active, link.passive, 100 * kib);
    Transfer returned(link.passive, link.active, 100 * kib);

    for (std::size_t id = 0; id < sizes.size(); id++) {
        sources.emplace_back(link.active.pd(), sizes[id]).fill(phase_of(id));
        link.active.post({id, IBV_WR_SEND, sources.back().sges()});
    }
    std::this_thread::sleep_for(delay);
    fetched.start(IBV_WR_RDMA_READ);
    fetched.complete();
    fetched.target.expect(fetched.phase);
    returned.run(IBV_WR_RDMA_WRITE);
    returned.run(IBV_WR_SEND);
    link.passive.expect_no_completions();

    for (std::size_t id = 0; id < sizes.size(); id++) {
        const Region target(link.passive.pd(), sizes[id]);

        link.passive.receive(id, target.sges());
        link.passive.expect_receive(id, sizes[id]);
        target.expect(phase_of(id));
    }
    for (std::size_t id = 0; id < sizes.size(); id++)
        link.active.expect_send(id);
}

void late_receives(const Rig &rig)
{
    run_late_receives(rig, {0, 100, 8 * mib, 5000, by_reference, 1}, 50ms);
    run_late_receives(rig, {8 * mib, 100}, 50ms);
    run_late_receives(rig, std::vector<std::size_t>(48, by_reference - 1), 50ms);
}

// Each end's Send waits, and neither holds up the Read that went before it.
void late_in_both_directions(const Rig &rig)
{
    const Link link(rig);
    Transfer there(link.active, link.passive, 100);
    Transfer back(link.passive, link.active, 3 * by_reference);
    Transfer fetched_here(link.passive, link.active, 300 * kib);
    Transfer fetched_there(link.active, link.passive, 300 * kib);

    link.active.post({fetched_here.prepare(IBV_WR_RDMA_READ, 1), there.prepare_request(IBV_WR_SEND, 2)});
    link.passive.post({fetched_there.prepare(IBV_WR_RDMA_READ, 1), back.prepare_request(IBV_WR_SEND, 2)});
    for (const Transfer *transfer : {&fetched_here, &fetched_there, &back, &there}) {
        transfer->post_receive();
        transfer->complete();
        transfer->verify_arrival();
    }
}

// A plain peer's Send would be given up after five seconds.
void very_late_receives(const Rig &rig)
{
    run_late_receives(rig, {100, mib}, 6s);
}

} // namespace

Cases request_cases()
{
    return {
        {"requests/inline", inline_data},
        {"requests/no-sges", no_sges},
        {"requests/unsignalled", unsignalled},
        {"requests/fence", fence},
        {"requests/read-sees-earlier-write", read_sees_earlier_write},
        {"requests/many-reads", many_reads},
        {"requests/last-byte-lands-last", last_byte_lands_last},
        {"requests/cq-events", cq_events},
        {"late/receives", late_receives},
        {"late/in-both-directions", late_in_both_directions},
        {"very-late/receives", very_late_receives},
    };
}

} // namespace verbs_test
