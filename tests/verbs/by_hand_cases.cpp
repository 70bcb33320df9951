// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// QPs that are connected with ibv_modify_qp behave as they do on InfiniBand.
#include <atomic>
#include <cstring>
#include <future>

#include "cases.h"
#include "child.h"
#include "transfer.h"

namespace verbs_test {
namespace {

constexpr Shape by_hand{.by_hand = true};

// For a case that hunts a race.
std::size_t rounds(const Rig &rig, std::size_t usual)
{
    return rig.options.rounds != 0 ? rig.options.rounds : usual;
}

// One request of each kind, posted before the peer is there.
void queue_then_join(const Endpoint &first, const Endpoint &second)
{
    Transfer sent(first, second, 100);
    Transfer written(first, second, 3 * by_reference);
    Transfer read(second, first, 5000);

    first.join(second.address());
    first.post({sent.prepare(IBV_WR_SEND, 1), written.prepare(IBV_WR_RDMA_WRITE, 2),
                read.prepare(IBV_WR_RDMA_READ, 3)});
    first.expect_quiet();
    second.expect_no_completions();
    second.join(first.address());
    for (const Transfer *transfer : {&sent, &written, &read}) {
        transfer->complete();
        transfer->verify_arrival();
    }
    exercise(second, first);
}

void either_side_first(const Rig &rig)
{
    queue_then_join(rig.active_by_hand(), rig.passive_by_hand());
    queue_then_join(rig.passive_by_hand(), rig.active_by_hand());
}

// The ends call each other at once, and must settle on one connection. They post
// at once too, and each round gives one of them a different head start.
void same_moment(const Rig &rig)
{
    for (std::size_t round = 0; round < rounds(rig, 24); round++) {
        const Endpoint active = rig.active_by_hand({.depth = 4});
        const Endpoint passive = rig.passive_by_hand({.depth = 4});
        Transfer there(active, passive, 100);
        Transfer back(passive, active, 100);
        std::atomic<int> ready = 0;
        const auto start = [&](const Endpoint &end, const Endpoint &peer, const Request &request,
                               std::size_t parity) {
            for (ready++; ready < 2;)
                std::this_thread::yield();
            for (const auto until =
                     Clock::now() + (round % 2 == parity ? static_cast<int>(round % 40) * 20us : 0us);
                 Clock::now() < until;) {
            }
            end.join(peer.address());
            end.post(request);
        };
        auto other = std::async(std::launch::async, start, std::cref(passive), std::cref(active),
                                back.prepare(IBV_WR_SEND), 0);

        start(active, passive, there.prepare(IBV_WR_SEND), 1);
        other.get();
        for (const Transfer *transfer : {&there, &back}) {
            transfer->complete();
            transfer->verify();
        }
    }
}

// On a RoCE link, 0 and 1 are link-local, and 2 and 3 the IPv4 address as v1 and v2.
void usual_gids(const Rig &rig)
{
    for (const int index : {0, 1, 2, 3}) {
        const Device here(rig.options.active, index), there(rig.options.passive, index);

        during(text("GID ", index), [&] { queue_then_join(Endpoint(here), Endpoint(there)); });
    }
}

void on_one_device(const Rig &rig)
{
    const Endpoint alone = rig.active_by_hand();

    alone.join(alone.address());
    exercise(alone, alone);
    exercise(alone, alone, mib);
    queue_then_join(rig.active_by_hand(), rig.active_by_hand());
}

// They all wait at one port, and each must get the caller that is meant for it.
void many_at_once(const Rig &rig)
{
    constexpr std::size_t count = 32;
    std::deque<Endpoint> actives;
    std::deque<Endpoint> passives;
    std::deque<Transfer> transfers;

    for (std::size_t i = 0; i < count; i++)
        transfers.emplace_back(actives.emplace_back(Device::of(rig.options.active), Shape{.depth = 2}),
                               passives.emplace_back(Device::of(rig.options.passive), Shape{.depth = 2}), i);
    for (std::size_t i = 0; i < count; i++) {
        actives[i].join(passives[i].address());
        actives[i].post(transfers[i].prepare(IBV_WR_SEND));
    }
    for (std::size_t i = count; i-- > 0;)
        passives[i].join(actives[i].address());
    for (const Transfer &transfer : transfers) {
        transfer.complete();
        transfer.verify();
    }
}

void reset(const Endpoint &end)
{
    end.move_to(IBV_QPS_RESET);
    end.modify(end.to_init());
}

// A small letter resets the active or passive end, and a capital connects it again.
void reconnect(const Rig &rig)
{
    const Link link(rig, by_hand);

    settle(link.active, link.passive);
    for (const std::string order : {"apAP", "apPA", "aApP", "paPA", "paAP", "pPaA"}) {
        // A reset forgets these, and completes none.
        (order[0] == 'a' ? link.active : link.passive).post({7, IBV_WR_SEND});
        (order[0] == 'a' ? link.active : link.passive).receive(8, {});
        for (const char step : order) {
            const bool active = step == 'a' || step == 'A';
            const Endpoint &end = active ? link.active : link.passive;

            if (step == 'a' || step == 'p')
                reset(end);
            else
                end.join((active ? link.passive : link.active).address());
        }
        during(order, [&] { exercise(link.active, link.passive); });
    }
}

void new_peer_after_error(const Rig &rig)
{
    const Link link(rig, by_hand);
    const Region sink(link.active.pd(), 8);

    link.expect_refusal({1, IBV_WR_RDMA_READ, sink.sges()});
    for (const Endpoint *end : {&link.active, &link.passive}) {
        reset(*end);
        queue_then_join(*end, end == &link.active ? rig.passive_by_hand() : rig.active_by_hand());
    }
}

void states(const Rig &rig)
{
    const Endpoint end = rig.active_by_hand({.reads = 5, .timeout = 20, .rnr_retry = 4, .min_rnr_timer = 9});
    const Endpoint peer = rig.passive_by_hand();
    const auto step = [&](const Change &change) {
        const ibv_qp_state before = end.attributes().qp_state;

        require(end.try_post({{1, IBV_WR_SEND}}) != 0, "a Send was taken in state ", before);
        for (int bit = IBV_QP_STATE << 1; bit <= change.mask && before != IBV_QPS_RESET; bit <<= 1) {
            if ((change.mask & bit) != 0)
                expect_error(end.try_modify({change.values, change.mask & ~bit}), EINVAL,
                             text("leaving out attribute ", bit, " in state ", before));
        }
        end.expect_state(before);
        end.modify(change);
        end.expect_state(change.values.qp_state);
    };

    end.move_to(IBV_QPS_RESET);
    require(end.try_receive(1, {}) != 0, "a receive was taken in RESET");
    expect_error(end.try_modify(end.to_rtr(peer.address())), EINVAL, "skipping INIT");
    step(end.to_init());
    expect_error(end.try_modify(end.to_rts()), EINVAL, "skipping RTR");
    step(end.to_rtr(peer.address()));
    step(end.to_rts());
    expect_error(end.try_modify(end.to_rtr(peer.address())), EINVAL, "going back to RTR");

    const ibv_qp_attr now = end.attributes();
    const auto [gid, number] = peer.address();

    require(now.dest_qp_num == number && std::memcmp(&now.ah_attr.grh.dgid, &gid, sizeof(gid)) == 0,
            "a query names the wrong peer");
    require(now.timeout == 20 && now.retry_cnt == 7 && now.rnr_retry == 4 && now.min_rnr_timer == 9 &&
                now.max_rd_atomic == 5 && now.max_dest_rd_atomic == 5,
            "a query gives other attributes than were set");
}

void first_states(const Rig &rig)
{
    const Endpoint owner = rig.active_by_hand();

    for (const auto type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
        ibv_qp_init_attr wanted{nullptr, owner.send_cq(), owner.recv_cq(), nullptr, {1, 1, 1, 1, 0}, type, 0};
        const Qp qp(created(ibv_create_qp(owner.pd(), &wanted), "ibv_create_qp"));
        ibv_qp_attr now{};

        succeed(ibv_query_qp(qp.get(), &now, IBV_QP_STATE, &wanted), "ibv_query_qp");
        require(now.qp_state == (is_roce(owner.context()) ? IBV_QPS_RESET : IBV_QPS_INIT) &&
                    wanted.qp_type == type,
                "a new QP of type ", type, " has type ", wanted.qp_type, " and state ", now.qp_state);
    }
}

void bad_address_vectors(const Rig &rig)
{
    const Endpoint end = rig.active_by_hand();
    const Endpoint peer = rig.passive_by_hand();
    const bool ipv4 = rig.options.active.address.find(':') == std::string::npos;
    const auto refused = [&](const char *what, const std::function<void(ibv_ah_attr &)> &spoil,
                             int error = EINVAL) {
        Change change = end.to_rtr(peer.address());

        spoil(change.values.ah_attr);
        expect_error(end.try_modify(change), error, what);
        end.expect_state(IBV_QPS_INIT);
    };
    const auto mac_form_of = [](const Endpoint &owner) {
        ibv_gid gid{};

        succeed(ibv_query_gid(owner.context(), 1, 31, &gid), "ibv_query_gid");
        return gid;
    };

    refused("a LID alone", [](ibv_ah_attr &vector) { vector = {{}, 1, 0, 0, 0, 0, 1}; });
    // For a RoCE link, ib_core looks for a route first.
    refused(
        "a GID of zeros", [](ibv_ah_attr &vector) { vector.grh.dgid = {}; },
        has_ib_cm(end.context()) && !ipv4 ? ENETUNREACH : EINVAL);
    if (has_ib_cm(end.context())) {
        refused(
            "an empty slot as the source", [](ibv_ah_attr &vector) { vector.grh.sgid_index = 31; }, ENODATA);
        if (!ipv4)
            refused("mixed families", [](ibv_ah_attr &vector) { vector.grh.sgid_index = 3; });
        else
            refused("mixed families", [](ibv_ah_attr &vector) { vector.grh.dgid = gid_of("fd00::1"); });
        return queue_then_join(end, peer);
    }
    // Beside an IPv6 source, any sixteen bytes are an address.
    if (ipv4)
        refused("a MAC as the destination",
                [&](ibv_ah_attr &vector) { vector.grh.dgid = mac_form_of(peer); });
    refused("a MAC as the source", [](ibv_ah_attr &vector) { vector.grh.sgid_index = 31; });
    refused("mixed families", [&](ibv_ah_attr &vector) {
        vector.grh.sgid_index = !ipv4 ? 0 : is_roce(end.context()) ? 4 : 1;
    });
    queue_then_join(end, peer);
}

// The region has every right, and the QP lacks one.
void access_flags(const Rig &rig)
{
    constexpr std::array<std::pair<ibv_wr_opcode, unsigned>, 3> needs{{
        {IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
        {IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC},
    }};

    for (const auto &[opcode, right] : needs) {
        // The requester's own flags do not matter.
        const Link link(rig, {.by_hand = true, .rights = 0}, {.rights = right});
        const Region near(link.active.pd(), 8);
        const Region far(link.passive.pd(), 8, atomic_rights);
        const Request request{
            .id = 1, .opcode = opcode, .local = near.sges(), .remote = far.remote(), .operand = 1};
        Change change{{}, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS};

        link.active.post(request);
        link.active.expect_send(1);
        change.values.qp_state = IBV_QPS_RTS;
        change.values.qp_access_flags = atomic_rights & ~right;
        link.passive.modify(change);
        near.fill(1);
        far.fill(2);
        link.expect_refusal(request, IBV_WC_REM_INV_REQ_ERR);
        link.passive.expect_async_event(IBV_EVENT_QP_REQ_ERR);
        near.expect(1);
        far.expect(2);
    }
}

void served_in_rtr(const Rig &rig)
{
    const Endpoint active = rig.active_by_hand();
    const Endpoint passive = rig.passive_by_hand();
    Transfer there(active, passive, 1000);
    Transfer back(passive, active, 1000);

    passive.modify(passive.to_rtr(active.address()));
    active.join(passive.address());
    passive.expect_no_async_event();
    there.run(IBV_WR_SEND);
    passive.expect_async_event(IBV_EVENT_COMM_EST);
    there.run(IBV_WR_RDMA_WRITE);
    back.run(IBV_WR_RDMA_READ);
    passive.expect_state(IBV_QPS_RTR);
    passive.modify(passive.to_rts());
    back.run(IBV_WR_SEND);
    passive.expect_no_async_event();
    active.expect_no_async_event();
}

// What has begun is finished, and what is posted meanwhile waits.
void send_queue_drain(const Rig &rig)
{
    const Link link(rig, by_hand);
    Transfer begun(link.active, link.passive, 100);
    Transfer waiting(link.active, link.passive, 100);
    Change drain{{}, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY};

    drain.values.qp_state = IBV_QPS_SQD;
    drain.values.en_sqd_async_notify = 1;
    settle(link.active, link.passive);
    link.active.post(begun.prepare_request(IBV_WR_SEND, 1));
    link.active.expect_quiet();
    link.active.modify(drain);
    link.active.post(waiting.prepare(IBV_WR_RDMA_WRITE, 2));
    link.active.expect_no_async_event();
    begun.post_receive();
    link.active.expect_async_event(IBV_EVENT_SQ_DRAINED);
    begun.complete();
    begun.verify();

    Transfer(link.passive, link.active, 100).run(IBV_WR_SEND);
    link.active.expect_quiet();
    link.active.expect_state(IBV_QPS_SQD);
    waiting.target.expect_blank();
    link.active.move_to(IBV_QPS_RTS);
    waiting.complete();
    waiting.verify();

    link.active.move_to(IBV_QPS_SQD);
    link.active.expect_no_async_event();
    link.active.move_to(IBV_QPS_RTS);
    exercise(link.active, link.passive);
}

// The survivor hears of it only through a request: one that was waiting, or its next.
void lose_peer(const Rig &rig, const std::function<void(Endpoint &)> &leave)
{
    for (const bool outstanding : {false, true}) {
        Link link(rig, by_hand);

        settle(link.active, link.passive);
        link.active.receive(1, {});
        if (outstanding) {
            link.active.post({{2, IBV_WR_SEND}, {3, IBV_WR_RDMA_WRITE}});
            link.active.expect_quiet();
        }
        leave(link.passive);
        if (outstanding) {
            link.active.expect_send(2, IBV_WC_RETRY_EXC_ERR);
            link.active.expect_send(3, IBV_WC_WR_FLUSH_ERR);
        } else {
            link.active.expect_no_async_event();
            link.active.expect_no_completions();
            link.active.notice_peer_gone();
        }
        link.active.expect_failed_receive(1);
        link.active.expect_broken();
    }
}

void peer_gone(const Rig &rig)
{
    during("destroyed", [&] { lose_peer(rig, [](Endpoint &end) { end.destroy_qp(); }); });
    during("reset", [&] { lose_peer(rig, reset); });
    during("in error", [&] { lose_peer(rig, &Endpoint::move_to_error); });
}

void receive_and_exit(const Host &host, std::size_t size, Line parent)
{
    const Device device(host);
    const Endpoint end(device, {.depth = 2});
    const Region target(end.pd(), size);

    end.receive(1, target.sges());
    parent.tell(end.address());
    end.join(parent.hear<QpAddress>());
    for (;;) {
        if (const auto done = poll_completion(end.recv_cq()))
            std::_Exit(done->status == IBV_WC_SUCCESS && done->byte_len == size ? EXIT_SUCCESS
                                                                                : EXIT_FAILURE);
    }
}

void receiver_exits_at_once(const Rig &rig)
{
    for (std::size_t round = 0; round < rounds(rig, 10); round++) {
        const std::size_t size = round % 2 == 0 ? round : round % 12 * by_reference;
        Child child([&](Line parent) { receive_and_exit(rig.options.passive, size, parent); });
        const Endpoint end = rig.active_by_hand({.depth = 2});
        const Region source(end.pd(), size);

        child.line.tell(end.address());
        end.join(child.line.hear<QpAddress>());
        end.post({1, IBV_WR_SEND, source.sges()});
        end.expect_send(1);
        child.expect_success();
    }
}

// Far quicker than an exit, and so more likely to overtake the confirmation.
void receiver_destroys_at_once(const Rig &rig)
{
    for (std::size_t round = 0; round < rounds(rig, 12); round++) {
        Link link(rig, {.depth = 2, .by_hand = true});
        Transfer transfer(link.active, link.passive, round % 2 == 0 ? round : by_reference);
        const Request request = transfer.prepare(IBV_WR_SEND);
        auto posted = std::async(std::launch::async, [&] { link.active.post(request); });

        link.passive.expect_receive(1, transfer.source.size());
        if (round % 4 < 2)
            link.passive.destroy_qp();
        else
            link.passive.move_to(IBV_QPS_RESET);
        posted.get();
        transfer.complete();
        transfer.target.expect(transfer.phase);
    }
}

// The count is the sender's, and the interval the receiver's.
void exhaust_rnr_retries(const Rig &rig, ibv_wr_opcode opcode, std::uint8_t retries)
{
    constexpr auto timer_26 = 81920us;
    const Link link(rig, {.by_hand = true, .rnr_retry = retries, .min_rnr_timer = 1}, {.min_rnr_timer = 26});
    Transfer before(link.active, link.passive, 100);
    Transfer refused(link.active, link.passive, 100);
    Transfer after(link.active, link.passive, 100);

    settle(link.active, link.passive);

    const auto start = Clock::now();

    link.active.post({before.prepare(IBV_WR_SEND, 1), refused.prepare_request(opcode, 2),
                      after.prepare(IBV_WR_RDMA_WRITE, 3)});
    before.complete();
    link.active.expect_send(2, IBV_WC_RNR_RETRY_EXC_ERR);
    require(Clock::now() - start >= retries * timer_26, "the Send was given up too soon");
    link.active.expect_send(3, IBV_WC_WR_FLUSH_ERR);
    link.active.expect_broken();
    before.verify();
    refused.post_receive();
    link.passive.expect_quiet();
    link.passive.expect_state(IBV_QPS_RTS);
    after.target.expect_blank();
}

void rnr_retries(const Rig &rig)
{
    exhaust_rnr_retries(rig, IBV_WR_SEND, 0);
    exhaust_rnr_retries(rig, IBV_WR_SEND, 3);
    exhaust_rnr_retries(rig, IBV_WR_RDMA_WRITE_WITH_IMM, 1);
}

// For ever at the shortest interval, and six times the longest, which is code 0.
void receive_in_time(const Rig &rig)
{
    for (const Shape &shape : {Shape{.by_hand = true, .rnr_retry = 7, .min_rnr_timer = 1},
                               Shape{.by_hand = true, .rnr_retry = 6, .min_rnr_timer = 0}}) {
        const Link link(rig, shape);
        Transfer transfer(link.active, link.passive, 100);

        settle(link.active, link.passive);
        link.active.post(transfer.prepare_request(IBV_WR_SEND));
        link.active.expect_quiet();
        transfer.post_receive();
        transfer.complete();
        transfer.verify();
    }
}

// The peers exist, but stay in INIT. All three wait side by side.
void absent_peer(const Rig &rig)
{
    const Endpoint hasty = rig.active_by_hand({.timeout = 1});
    const Endpoint patient = rig.active_by_hand({.timeout = 19});
    const Endpoint endless = rig.active_by_hand({.timeout = 0});
    const Endpoint peer = rig.passive_by_hand();
    const auto start = Clock::now();
    const auto expect_given_up = [&](const Endpoint &end, Clock::duration least) {
        end.expect_send(1, IBV_WC_RETRY_EXC_ERR);
        require(Clock::now() - start >= least, "given up after ", (Clock::now() - start) / 1ms, " ms");
        end.expect_send(2, IBV_WC_WR_FLUSH_ERR);
        end.expect_broken();
    };

    for (const Endpoint *end : {&hasty, &patient, &endless}) {
        end->join(peer.address());
        end->post({{1, IBV_WR_RDMA_WRITE}, {2, IBV_WR_RDMA_READ}});
    }
    expect_given_up(hasty, 10s);
    expect_given_up(patient, 8 * 4096ns * (1 << 19));
    endless.expect_no_completions();
    peer.join(endless.address());
    endless.expect_send(1);
    endless.expect_send(2);
}

} // namespace

Cases by_hand_cases()
{
    return {
        {"by-hand/either-side-first", either_side_first},
        {"by-hand/same-moment", same_moment},
        {"by-hand/on-one-device", on_one_device},
        {"by-hand/many-at-once", many_at_once},
        {"by-hand/reconnect", reconnect},
        {"by-hand/new-peer-after-error", new_peer_after_error},
        {"by-hand/bad-address-vectors", bad_address_vectors},
        {"by-hand/states", states},
        {"by-hand/first-states", first_states},
        {"by-hand/access-flags", access_flags},
        {"by-hand/served-in-rtr", served_in_rtr},
        {"by-hand/send-queue-drain", send_queue_drain},
        {"by-hand/peer-gone", peer_gone},
        {"by-hand/receiver-exits-at-once", receiver_exits_at_once},
        {"by-hand/receiver-destroys-at-once", receiver_destroys_at_once},
        {"by-hand/rnr-retries", rnr_retries},
        {"by-hand/receive-in-time", receive_in_time},
        {"usual-gids/rc", usual_gids},
        {"absent/peer", absent_peer},
    };
}

} // namespace verbs_test
