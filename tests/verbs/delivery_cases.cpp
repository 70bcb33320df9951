// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A success means that the data arrived, whatever its sender does next or did meanwhile.
#include <atomic>
#include <fstream>

#include "cases.h"
#include "child.h"
#include "transfer.h"

namespace verbs_test {
namespace {

// Nothing else tells the target: no later message, and no completion of its own.
void placed_before_success(const Rig &rig)
{
    const Link link(rig);

    for (const std::size_t size : {std::size_t{8}, page, by_reference}) {
        Transfer transfer(link.active, link.passive, size);

        for (int round = 0; round < 20; round++) {
            for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_SEND}) {
                transfer.start(opcode);
                transfer.complete();
                transfer.target.expect(transfer.phase);
                transfer.verify_arrival();
            }
        }
    }
}

using Ending = void (*)(Endpoint &);

constexpr std::array<std::pair<const char *, Ending>, 6> endings{{
    {"disconnect", [](Endpoint &end) { end.disconnect(); }},
    {"destroy", [](Endpoint &end) { end.destroy_qp(); }},
    {"exit", [](Endpoint &) { std::exit(EXIT_SUCCESS); }},
    {"_exit", [](Endpoint &) { std::_Exit(EXIT_SUCCESS); }},
    {"exec", [](Endpoint &) { execl("/bin/true", "true", nullptr); }},
    {"kill", [](Endpoint &) { kill(getpid(), SIGKILL); }},
}};

// Large Writes are under way in both directions, so the end is a reset.
void last_sends(const Rig &rig, Ending ending)
{
    constexpr std::size_t count = 60;
    Child child([&](Line parent) {
        Endpoint end(rig.options.active, rig.options.passive, rig.options.port, {});
        const Region source(end.pd(), count * page);
        const Region bulk(end.pd(), mib);

        for (std::size_t i = 0; i < count; i++)
            source.fill({{i * page, page}}, i);
        end.connect();
        expect_event(end.events(), RDMA_CM_EVENT_ESTABLISHED);
        parent.tell(bulk.remote());

        const auto far = parent.hear<Remote>();

        for (std::size_t i = 0; i < count; i++)
            end.post({i, IBV_WR_SEND, source.sges({{i * page, page}})});
        end.post({count, IBV_WR_RDMA_WRITE, bulk.sges({{0, mib / 2}}), far});
        for (std::size_t i = 0; i < count; i++)
            end.expect_send(i);
        ending(end);
    });
    const Endpoint end(rig.listener.next_request().id, {});
    const Region target(end.pd(), count * page);
    const Region bulk(end.pd(), mib);

    for (std::size_t i = 0; i < count; i++)
        end.receive(i, target.sges({{i * page, page}}));
    end.accept();
    expect_event(end.events(), RDMA_CM_EVENT_ESTABLISHED);

    Remote far = child.line.hear<Remote>();

    far.address += mib / 2;
    for (std::size_t i = 0; i < 8; i++)
        end.post({i, IBV_WR_RDMA_WRITE, bulk.sges({{mib / 2, mib / 2}}), far});
    child.line.tell(bulk.remote());
    expect_event(end.events(), RDMA_CM_EVENT_DISCONNECTED);
    for (std::size_t i = 0; i < count; i++) {
        end.expect_receive(i, page);
        require(match_pattern(target.bytes().subspan(i * page, page), i) == page, "Send ", i, " is wrong");
    }
}

// The other way round: the end comes once the Send has been received, with its report behind large Writes.
void last_receive(const Rig &rig, Ending ending)
{
    Child child([&](Line parent) {
        Endpoint end(rig.options.active, rig.options.passive, rig.options.port, {});
        const Region bulk(end.pd(), 128 * kib);

        end.receive(1, {});
        end.connect();
        expect_event(end.events(), RDMA_CM_EVENT_ESTABLISHED);
        end.post(Requests(rig.options.rounds != 0 ? rig.options.rounds : 1,
                          {2, IBV_WR_RDMA_WRITE, bulk.sges(), parent.hear<Remote>()}));
        parent.tell(true);
        end.expect_receive(1, 0);
        ending(end);
    });
    const Endpoint end(rig.listener.next_request().id, {});
    const Region bulk(end.pd(), 128 * kib);

    end.accept();
    expect_event(end.events(), RDMA_CM_EVENT_ESTABLISHED);
    child.line.tell(bulk.remote());
    require(child.line.hear<bool>(), "the child did not post");
    end.post({1, IBV_WR_SEND});
    end.expect_send(1);
}

// The child answers each Send, until one that is empty.
void echo(const Rig &rig, const std::function<void(Endpoint &)> &ending)
{
    Endpoint end(rig.options.active, rig.options.passive, rig.options.port, {});
    const Region buffer(end.pd(), 1);

    end.receive(0, buffer.sges());
    end.receive(0, buffer.sges());
    end.connect();
    expect_event(end.events(), RDMA_CM_EVENT_ESTABLISHED);
    for (bool is_first = true; next_completion(end.recv_cq()).byte_len != 0; is_first = false) {
        if (!is_first)
            end.expect_send(0);
        end.receive(0, buffer.sges());
        end.post({0, IBV_WR_SEND, buffer.sges()});
    }
    ending(end);
}

struct Pinger {
    explicit Pinger(const Rig &rig) : end(rig.listener.next_request().id, {})
    {
        end.accept();
        expect_event(end.events(), RDMA_CM_EVENT_ESTABLISHED);
    }

    void ping(int rounds) const
    {
        for (int round = 0; round < rounds; round++) {
            source.fill(round);
            end.receive(0, target.sges());
            end.post({0, IBV_WR_SEND, source.sges()});
            end.expect_send(0);
            end.expect_receive(0, 1);
            target.expect(round);
        }
    }

    const Endpoint end;
    const Region source{end.pd(), 1}, target{end.pd(), 1};
};

// The ack is waiting for an answer that never comes, and another Send may be on its way.
void unanswered(const Rig &rig, Ending ending)
{
    for (int round = 0; round < 12; round++) {
        const Child child([&](Line /*parent*/) {
            echo(rig, [&](Endpoint &end) {
                for (const auto until = Clock::now() + 60us; Clock::now() < until;) {
                }
                ending(end);
            });
        });
        const Pinger pinger(rig);
        Region unrelated(pinger.end.pd(), 1);

        pinger.ping(8);
        pinger.end.post({1, IBV_WR_SEND});
        for (const auto until = Clock::now() + round * 4us; Clock::now() < until;) {
        }
        if (round != 0)
            pinger.end.post({2, IBV_WR_SEND, pinger.source.sges()});
        unrelated.deregister();
        pinger.end.expect_send(1);
    }
}

// The second Send may be held back when its memory is deregistered, or its QP destroyed.
void posted_in_time(const Rig &rig)
{
    for (int round = 0; round < 10; round++) {
        Link link(rig);
        Region source(link.active.pd(), 1);
        const Region target(link.passive.pd(), 1);

        source.fill(round);
        link.active.receive(0, {});
        link.passive.receive(1, {});
        link.passive.receive(2, target.sges());
        link.passive.post({0, IBV_WR_SEND});
        link.active.expect_receive(0, 0);
        link.active.post({1, IBV_WR_SEND});
        link.active.post({2, IBV_WR_SEND, source.sges()});
        if (round % 2 == 0)
            source.deregister();
        else
            link.active.destroy_qp();
        link.passive.expect_receive(1, 0);
        link.passive.expect_receive(2, 1);
        target.expect(round);
    }
}

long count_segments_sent()
{
    std::ifstream statistics("/proc/net/snmp");
    std::string line, word;

    for (int found = 0; found < 2 && std::getline(statistics, line);)
        found += line.starts_with("Tcp:") ? 1 : 0;

    std::istringstream words(line);

    for (int column = 0; column <= 11; column++)
        words >> word;
    return std::stol(word);
}

// One thread plays both ends. If it loses its CPU it is slow to answer, so any attempt will do.
// Now and then an end sends twice, as one does that goes on to another step of its protocol.
void ack_rides(const Rig &rig)
{
    constexpr int turns = 240, turns_between_pairs = 24;

    await("a ping-pong of about one segment for each Send", [&] {
        const Link link(rig);
        std::uint64_t id = 0, answered = 0;
        long before = 0;

        for (int turn = 0; turn < 2 * turns; turn++) {
            const Endpoint &from = turn % 2 == 0 ? link.active : link.passive;
            const Endpoint &to = turn % 2 == 0 ? link.passive : link.active;
            const std::uint64_t first = id;

            if (turn == turns)
                before = count_segments_sent();
            for (int left = turn % turns_between_pairs == 0 ? 2 : 1; left != 0; left--, id++) {
                to.receive(id, {});
                from.post({id, IBV_WR_SEND});
            }
            for (std::uint64_t each = first; each != id; each++)
                to.expect_receive(each, 0);
            for (; answered != first; answered++)
                to.expect_send(answered);
        }
        return count_segments_sent() - before < 4 * turns / 3;
    });
}

// One word in each page counts up meanwhile. The peer gets some value of each, and all the rest as it is.
void changing_source(const Rig &rig, ibv_wr_opcode opcode)
{
    constexpr std::size_t size = 256 * kib;
    constexpr std::size_t word = sizeof(std::uint64_t);
    const Link link(rig);
    const Region source(link.active.pd(), size);
    const Region target(link.passive.pd(), size);
    const Region expected(link.passive.pd(), size);
    const auto counter = [](const Region &region, std::size_t at) {
        return std::atomic_ref(*reinterpret_cast<std::uint64_t *>(&region.bytes()[at + word]));
    };

    source.fill(3);
    expected.fill(3);

    const std::jthread writer([&](const std::stop_token &stop) {
        for (std::uint64_t value = 0; !stop.stop_requested(); value++)
            counter(source, value * page % size).store(value, std::memory_order_relaxed);
    });

    for (std::size_t round = 0; round < (rig.options.rounds != 0 ? rig.options.rounds : 40); round++) {
        target.blank();
        link.passive.receive(round, opcode == IBV_WR_SEND ? target.sges() : Sges{});
        link.active.post({round, opcode, source.sges(), target.remote()});
        if (opcode != IBV_WR_SEND)
            link.active.post({round, IBV_WR_SEND, {}, {}, 0});
        link.active.expect_send(round);
        link.passive.expect_receive(round, opcode == IBV_WR_SEND ? size : 0);
        for (std::size_t at = 0; at < size; at += page)
            counter(target, at) = counter(expected, at).load();
        target.expect(3);
    }
}

} // namespace

Cases delivery_cases()
{
    Cases cases{
        {"arrived/before-success", placed_before_success},
        {"ack-rides", ack_rides},
        {"unanswered/posted-in-time", posted_in_time},
        {"unanswered/stop", [](const Rig &rig) { unanswered(rig, [](Endpoint &) { raise(SIGSTOP); }); }}};

    for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_SEND})
        cases.push_back({text("changing-source/", name_of(opcode)),
                         [=](const Rig &rig) { changing_source(rig, opcode); }});
    for (const auto &ending : endings) {
        cases.push_back(
            {text("last-sends/", ending.first), [=](const Rig &rig) { last_sends(rig, ending.second); }});
        cases.push_back(
            {text("last-receive/", ending.first), [=](const Rig &rig) { last_receive(rig, ending.second); }});
        cases.push_back(
            {text("unanswered/", ending.first), [=](const Rig &rig) { unanswered(rig, ending.second); }});
    }
    return cases;
}

} // namespace verbs_test
