// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Connections in trouble. Whoever runs these acts at the cue "ready", and then closes the input.
#include "cases.h"
#include "child.h"
#include "event_log.h"
#include "talker.h"
#include "transfer.h"

namespace verbs_test {
namespace {

// The shortest that zwarp honours, which is 10 s.
constexpr Shape impatient{.timeout = 1};

void await_end_of_trouble()
{
    cue("ready");
    require(readable(STDIN_FILENO, patience / 1ms), "the input was not closed");
}

// Either end may speak first afterwards.
void idle_in_an_outage(const Rig &rig)
{
    std::deque<Link> links;

    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC}) {
        const Link &link =
            links.emplace_back(rig, Shape{.by_hand = true, .type = type, .timeout = impatient.timeout});

        settle(link.active, link.passive);
    }
    await_end_of_trouble();
    exercise(links[0].active, links[0].passive);
    exercise(links[1].passive, links[1].active);
    // UC has given its connection up meanwhile, and may lose a message while it makes another.
    links[2].passive.receive(1, {});
    await("a message on UC", [&] {
        links[2].active.post({1, IBV_WR_SEND});
        links[2].active.expect_send(1);
        return poll_completion(links[2].passive.recv_cq()).has_value();
    });
    for (const Link &link : links)
        link.active.expect_state(IBV_QPS_RTS);
}

// The active end's interface is set down, and the passive end's loses its carrier.
void managed_in_an_outage(const Rig &rig)
{
    const Link link(rig);

    settle(link.active, link.passive);
    cue("ready");
    for (const Endpoint *end : {&link.active, &link.passive}) {
        EventLog log(end->context());

        log.expect(IBV_EVENT_PORT_ERR);
        log.expect(IBV_EVENT_QP_FATAL, end->qp());
        expect_event(end->events(), RDMA_CM_EVENT_DISCONNECTED);
        end->expect_state(IBV_QPS_ERR);
    }
}

// Every end of an idle connection and of a busy one hears of the cut, and is then flushed.
void cut(const Rig &rig)
{
    const Link idle(rig), busy(rig);
    const auto ends = {&idle.active, &idle.passive, &busy.active, &busy.passive};

    for (const Link *link : {&idle, &busy})
        exercise(link->active, link->passive);
    for (const Endpoint *end : ends)
        end->receive(1, {});
    await_end_of_trouble();
    busy.active.post({2, IBV_WR_RDMA_WRITE});
    for (const Endpoint *end : ends)
        end->await_disconnection();
    cue("disconnected");
    require(next_completion(busy.active.send_cq()).status != IBV_WC_SUCCESS, "a Write crossed the cut");
    for (const Endpoint *end : ends) {
        end->expect_failed_receive(1);
        end->expect_no_completions();
    }
}

// However one end gives up its QP, and whichever it is, the other hears of it.
void partings(const Rig &rig)
{
    enum Way : std::uint8_t { disconnect, error, destroy, ways };
    std::deque<Link> links;

    while (links.size() < 2UL * ways) {
        const Link &link = links.emplace_back(rig);

        settle(link.active, link.passive);
    }
    await_end_of_trouble();
    for (std::size_t i = 0; i < links.size(); i++) {
        Endpoint &leaver = i < ways ? links[i].active : links[i].passive;
        const Endpoint &other = i < ways ? links[i].passive : links[i].active;

        other.receive(1, {});
        if (i % ways == disconnect)
            leaver.disconnect();
        else if (i % ways == error)
            leaver.move_to_error();
        else
            leaver.destroy_qp();
        other.await_disconnection();
        other.expect_failed_receive(1);
        if (i % ways == disconnect)
            expect_event(leaver.events(), RDMA_CM_EVENT_DISCONNECTED);
    }
    cue("disconnected");
}

// The passive host's interface gets a second IPv4 address.
void gid_change(const Rig &rig)
{
    const Device device(rig.options.passive);
    int second = is_roce(device.context()) ? 5 : 2;
    ibv_gid before{}, after{};

    // The kernel takes the first free slot.
    if (has_ib_cm(device.context())) {
        ibv_gid_entry entry{};

        for (second = 0; ibv_query_gid_ex(device.context(), 1, second, &entry, 0) == 0;)
            second++;
    }
    succeed(ibv_query_gid(device.context(), 1, second, &before), "ibv_query_gid");
    cue("ready");
    EventLog(device.context()).expect(IBV_EVENT_GID_CHANGE);
    succeed(ibv_query_gid(device.context(), 1, second, &after), "ibv_query_gid");
    require(!std::ranges::equal(before.raw, after.raw), "the event came before the change");
}

// More is sent than the stopped process's socket holds.
void stopped_peer(const Rig &rig, bool met)
{
    constexpr std::size_t count = 32;
    constexpr std::size_t size = 512 * kib;
    Child child([&](Line parent) {
        const Device device(rig.options.passive);
        const Endpoint end = rig.options.by_hand
                                 ? Endpoint(device)
                                 : Endpoint(rig.options.passive, rig.options.passive, rig.options.port, {});
        const Region target(end.pd(), size);

        if (end.by_hand()) {
            parent.tell(end.address());
            end.join(parent.hear<QpAddress>());
        } else {
            end.connect();
            expect_event(end.events(), RDMA_CM_EVENT_ESTABLISHED);
        }
        parent.tell(target.remote());
        parent.tell(getpid());
        target.expect(parent.hear<std::size_t>());
    });
    const Endpoint end =
        rig.options.by_hand ? rig.active_by_hand(impatient) : Endpoint(rig.listener.next_request().id, {});
    const Region source(end.pd(), size);
    QpAddress address{};

    if (end.by_hand()) {
        child.line.tell(end.address());
        address = child.line.hear<QpAddress>();
        if (met)
            end.join(address);
    } else {
        end.accept();
    }

    const auto target = child.line.hear<Remote>();
    const auto peer = child.line.hear<pid_t>();

    source.fill(9);
    if (met) {
        end.post({0, IBV_WR_RDMA_WRITE});
        end.expect_send(0);
    }
    succeed(kill(peer, SIGSTOP), "kill");
    if (!met)
        end.join(address);
    for (std::size_t i = 0; i < count; i++)
        end.post({i, IBV_WR_RDMA_WRITE, source.sges(), target});
    await_end_of_trouble();
    succeed(kill(peer, SIGCONT), "kill");
    for (std::size_t i = 0; i < count; i++)
        end.expect_send(i);
    child.line.tell(std::size_t{9});
    child.expect_success();
}

// Whoever runs this holds the active host's packets back at the first cue, and kills it at the second.
void congested(const Rig &rig)
{
    constexpr std::size_t count = 100;
    std::deque<Link> links;
    std::deque<Transfer> transfers;

    for (std::size_t i = 0; i < count; i++) {
        const Link &link = links.emplace_back(rig, Shape{.depth = 1});

        settle(link.active, link.passive);
        transfers.emplace_back(link.active, link.passive, by_reference);
    }
    await_end_of_trouble();
    for (Transfer &transfer : transfers)
        transfer.start(IBV_WR_RDMA_WRITE);
    cue("congested");
    pause();
}

} // namespace

Cases liveness_cases()
{
    return {
        {"outage/idle", idle_in_an_outage},
        {"outage/rdma-cm", managed_in_an_outage},
        {"outage/cut", cut},
        {"partings", partings},
        {"gid-change", gid_change},
        {"stopped/after-meeting", [](const Rig &rig) { stopped_peer(rig, true); }},
        {"stopped/before-meeting", [](const Rig &rig) { stopped_peer(rig, false); }},
        {"congested", congested},
    };
}

} // namespace verbs_test
