// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Making, refusing and ending connections.
#include "cases.h"
#include "check.h"
#include "transfer.h"

namespace verbs_test {
namespace {

// siw has room for no more than the first of these, and rdma_cm for the second.
constexpr std::size_t long_data = 251;
constexpr std::size_t longest_data = 255;

std::string private_bytes(std::size_t length, std::size_t phase)
{
    std::vector<std::uint8_t> bytes(length);

    write_pattern(bytes, phase);
    return {bytes.begin(), bytes.end()};
}

void expect_private_data(const std::string &got, const std::string &sent)
{
    require(got == sent, "private data of ", sent.size(), " bytes arrived changed, as ", got.size());
}

void private_data(const Rig &rig, std::size_t most)
{
    for (const std::size_t length : {std::size_t{0}, std::size_t{1}, most}) {
        const std::string question = private_bytes(length, 1);
        const std::string answer = private_bytes(most - length, 2);
        const Endpoint active = rig.initiator();

        active.connect(question);

        ConnectRequest request = rig.listener.next_request();
        const Endpoint passive(std::move(request.id), {});

        expect_private_data(request.private_data, question);
        passive.accept(answer);
        expect_private_data(expect_event(active.events(), RDMA_CM_EVENT_ESTABLISHED).private_data, answer);
        Transfer(active, passive, 100).run(IBV_WR_SEND);
        expect_event(passive.events(), RDMA_CM_EVENT_ESTABLISHED);
    }
}

void rejection(const Rig &rig, std::size_t most)
{
    for (const std::size_t length : {std::size_t{0}, std::size_t{1}, most}) {
        const std::string reason = private_bytes(length, 3);
        const Endpoint active = rig.initiator();

        active.connect();

        const CmId request = rig.listener.next_request().id;

        succeed(rdma_reject(request.get(), reason.data(), static_cast<std::uint8_t>(length)), "rdma_reject");
        expect_private_data(expect_event(active.events(), RDMA_CM_EVENT_REJECTED).private_data, reason);
    }
}

void nobody_listens(const Rig &rig)
{
    const Endpoint active(rig.options.active, rig.options.passive,
                          static_cast<std::uint16_t>(rig.options.port + 1), {});

    active.connect();
    expect_event(active.events(), RDMA_CM_EVENT_REJECTED);
}

void listener_comes_late(const Rig &rig)
{
    const auto port = static_cast<std::uint16_t>(rig.options.port + 2);
    const Endpoint active(rig.options.active, rig.options.passive, port, {});

    active.connect();
    std::this_thread::sleep_for(20ms);

    const Listener listener(rig.options.passive, port);
    const Endpoint passive(listener.next_request().id, {});

    passive.accept();
    expect_event(active.events(), RDMA_CM_EVENT_ESTABLISHED);
    Transfer(active, passive, 100).run(IBV_WR_SEND);
}

void responder_speaks_first(const Rig &rig)
{
    const Link link(rig);

    Transfer(link.passive, link.active, 100).run(IBV_WR_SEND);
}

// What has completed is delivered, however soon the sender hangs up.
void run_disconnect(const Endpoint &leaver, const Endpoint &other)
{
    constexpr std::size_t count = 24;
    std::deque<Transfer> transfers;
    std::vector<Request> requests;

    for (std::size_t id = 0; id < count; id++) {
        Transfer &transfer = transfers.emplace_back(leaver, other, id == 1 ? 200 * kib : 20 * kib + id);

        requests.push_back(transfer.prepare(id % 2 == 0 ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, id));
    }
    other.receive(count, {});
    leaver.receive(count, {});
    leaver.post(requests);
    for (const Transfer &transfer : transfers)
        transfer.complete();
    leaver.disconnect();

    for (std::size_t id = 1; id < count; id += 2)
        other.expect_receive(id, transfers[id].source.size());
    for (const Transfer &transfer : transfers)
        transfer.target.expect(transfer.phase);
    for (const Endpoint *end : {&other, &leaver}) {
        expect_event(end->events(), RDMA_CM_EVENT_DISCONNECTED);
        end->expect_failed_receive(count);
        end->expect_no_completions();
    }
}

void initiator_disconnects(const Rig &rig)
{
    const Link link(rig);

    run_disconnect(link.active, link.passive);
}

void responder_disconnects(const Rig &rig)
{
    const Link link(rig);

    run_disconnect(link.passive, link.active);
}

// However its predecessor ended, a connection starts with nothing left over.
void hundred_connections(const Rig &rig)
{
    for (std::size_t round = 0; round < 100; round++) {
        const Link link(rig, {.depth = 4});
        Transfer transfer(link.active, link.passive, round % 2 == 0 ? round : by_reference + round);

        link.active.expect_no_completions();
        link.passive.expect_no_completions();
        transfer.run(operations.at(round % 3));
        transfer.start(IBV_WR_SEND);
        if (round % 5 == 0)
            link.active.disconnect();
        else if (round % 5 == 1)
            link.passive.disconnect();
        else if (round % 5 == 2)
            link.passive.move_to_error();
    }
}

} // namespace

Cases connection_cases()
{
    return {
        {"connections/private-data", [](const Rig &rig) { private_data(rig, long_data); }},
        {"connections/longest-private-data", [](const Rig &rig) { private_data(rig, longest_data); }},
        {"connections/rejection", [](const Rig &rig) { rejection(rig, long_data); }},
        {"connections/longest-rejection", [](const Rig &rig) { rejection(rig, longest_data); }},
        {"connections/nobody-listens", nobody_listens},
        {"connections/listener-comes-late", listener_comes_late},
        {"connections/responder-speaks-first", responder_speaks_first},
        {"disconnect/by-initiator", initiator_disconnects},
        {"disconnect/by-responder", responder_disconnects},
        {"churn/hundred-connections", hundred_connections},
    };
}

} // namespace verbs_test
