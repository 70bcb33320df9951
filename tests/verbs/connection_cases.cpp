// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Making, refusing and ending connections.
#include <sys/resource.h>

#include <set>

#include "cases.h"
#include "check.h"
#include "transfer.h"

namespace verbs_test {
namespace {

// siw has room for no more than the first of these, and rdma_cm for the second.
constexpr std::size_t long_data = 251;
constexpr std::size_t longest_data = 255;
// InfiniBand's request, reply and rejection have room for less.
constexpr std::size_t request_room = 56, reply_room = 196, rejection_room = 148;

std::size_t within(const Rig &rig, std::size_t room, std::size_t length)
{
    return has_ib_cm(rig.listener.context()) ? std::min(room, length) : length;
}

std::string private_bytes(std::size_t length, std::size_t phase)
{
    std::vector<std::uint8_t> bytes(length);

    write_pattern(bytes, phase);
    return {bytes.begin(), bytes.end()};
}

void expect_private_data(const Endpoint &end, const std::string &got, const std::string &sent)
{
    const bool roce = is_roce(end.context());

    // InfiniBand's messages are padded with zeros.
    require(roce ? got.size() >= request_room &&
                       got == sent + std::string(got.size() - std::min(got.size(), sent.size()), 0)
                 : got == sent,
            "private data of ", sent.size(), " bytes arrived changed, as ", got.size());
}

void private_data(const Rig &rig, std::size_t most)
{
    for (const std::size_t length : {std::size_t{0}, std::size_t{1}, most}) {
        const std::string question = private_bytes(within(rig, request_room, length), 1);
        const std::string answer = private_bytes(within(rig, reply_room, most - length), 2);
        const Endpoint active = rig.initiator();

        active.connect(question);

        ConnectRequest request = rig.listener.next_request();
        const Endpoint passive(std::move(request.id), {});

        expect_private_data(passive, request.private_data, question);
        passive.accept(answer);
        expect_private_data(active, expect_event(active.events(), RDMA_CM_EVENT_ESTABLISHED).private_data,
                            answer);
        Transfer(active, passive, 100).run(IBV_WR_SEND);
        expect_event(passive.events(), RDMA_CM_EVENT_ESTABLISHED);
    }
}

void rejection(const Rig &rig, std::size_t most)
{
    for (const std::size_t length : {std::size_t{0}, std::size_t{1}, within(rig, rejection_room, most)}) {
        const std::string reason = private_bytes(length, 3);
        const Endpoint active = rig.initiator();

        active.connect();

        const CmId request = rig.listener.next_request().id;

        succeed(rdma_reject(request.get(), reason.data(), static_cast<std::uint8_t>(length)), "rdma_reject");
        expect_private_data(active, expect_event(active.events(), RDMA_CM_EVENT_REJECTED).private_data,
                            reason);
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
    // ib_cm answers at once, as on an adapter.
    if (has_ib_cm(active.context()))
        return void(expect_event(active.events(), RDMA_CM_EVENT_REJECTED));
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
        end->await_disconnection();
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

// The entries before it move, and so no longer are where the device put them.
void drop_a_completion_from(const Endpoint &end)
{
    ibv_qp_init_attr init{};
    ibv_qp_attr attr{};
    ibv_recv_wr receive{}, *bad = nullptr;

    init.send_cq = init.recv_cq = end.recv_cq();
    init.cap = {1, 1, 1, 1, 0};
    init.qp_type = IBV_QPT_RC;
    attr.qp_state = IBV_QPS_ERR;

    const Qp qp(ibv_create_qp(end.pd(), &init));
    Change first = end.to_init();

    require(qp && ibv_modify_qp(qp.get(), &first.values, first.mask) == 0 &&
                ibv_post_recv(qp.get(), &receive, &bad) == 0 &&
                ibv_modify_qp(qp.get(), &attr, IBV_QP_STATE) == 0,
            "cannot flush a second QP");
}

// A program that is held up between a poll and a look at its events finds its completion first.
// This one never polls, and so hears of the disconnect only when the time for that is over.
void disconnect_awaits_poll(const Rig &rig, bool leaver_sends, bool shares_cq = false)
{
    const Link link(rig, {.by_hand = false});
    const Endpoint &leaver = link.active;
    const Endpoint &other = link.passive;
    Transfer transfer(leaver_sends ? leaver : other, leaver_sends ? other : leaver, 100);

    transfer.start(IBV_WR_SEND);
    if (leaver_sends)
        transfer.complete();
    else
        leaver.expect_receive(1, 100);
    if (shares_cq)
        drop_a_completion_from(other);

    const auto start = std::chrono::steady_clock::now();

    leaver.disconnect();
    expect_event(other.events(), RDMA_CM_EVENT_DISCONNECTED);
    // ib_cm knows nothing of CQs.
    require(has_ib_cm(other.context()) || std::chrono::steady_clock::now() - start > 200ms,
            "the disconnect did not wait for a poll");
    if (leaver_sends)
        other.expect_receive(1, 100);
    else
        transfer.complete();
    transfer.target.expect(transfer.phase);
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

void depths(const Rig &rig)
{
    const Endpoint active = rig.initiator({.reads = 3});

    active.connect();

    const Endpoint passive(rig.listener.next_request().id, {.reads = 3});

    passive.accept();

    const CmEvent event = expect_event(active.events(), RDMA_CM_EVENT_ESTABLISHED);

    require(event.initiator_depth == 3 && event.responder_resources == 3, "the depths are ",
            +event.initiator_depth, " and ", +event.responder_resources);
}

void more_callers_than_backlog(const Rig &rig)
{
    constexpr std::size_t count = 12;
    const Listener listener(rig.options.passive, rig.options.port + 3, 0, 4);
    std::deque<Endpoint> callers;
    std::deque<Endpoint> accepted;
    std::set<std::string> names;

    for (std::size_t id = 0; id < count; id++)
        callers.emplace_back(rig.options.active, rig.options.passive, listener.port(), Shape{.depth = 4})
            .connect(text(id));
    std::this_thread::sleep_for(1s);
    for (const Endpoint &caller : callers)
        require(!readable(caller.events()->fd, 0), "a caller was answered while the server was busy");
    while (accepted.size() < count) {
        ConnectRequest request = listener.next_request();

        require(names.insert(request.private_data).second, "a request came twice");
        accepted.emplace_back(std::move(request.id), Shape{.depth = 4}).accept();
    }
    for (const Endpoint &caller : callers)
        expect_event(caller.events(), RDMA_CM_EVENT_ESTABLISHED);
}

// Plain TCP connections from a host to itself, each with an ephemeral port.
class TcpConnections {
public:
    TcpConnections(const Host &host, std::uint16_t port, int count)
    {
        const InNamespace inside(host);
        const sockaddr_storage storage = host.socket_address(port);
        const auto *address = reinterpret_cast<const sockaddr *>(&storage);
        const auto open = [&] {
            return sockets_.emplace_back(socket(storage.ss_family, SOCK_STREAM, 0)).get();
        };
        const int listener = open();

        succeed(bind(listener, address, sizeof(storage)), "bind");
        succeed(listen(listener, count), "listen");
        for (int made = 0; made < count; made++)
            succeed(connect(open(), address, sizeof(storage)), "connect");
    }

private:
    std::deque<Descriptor> sockets_;
};

void beside_tcp_connections(const Rig &rig)
{
    rlimit files{};

    succeed(getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
    files.rlim_cur = files.rlim_max;
    succeed(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");

    const TcpConnections here(rig.options.active, rig.options.port + 4, 500);
    const TcpConnections there(rig.options.passive, rig.options.port + 4, 500);

    for (std::size_t round = 0; round < std::max<std::size_t>(rig.options.rounds, 20); round++) {
        const Listener listener(rig.options.passive, 0);
        const Endpoint active(rig.options.active, rig.options.passive, listener.port(), {.depth = 4});

        active.connect();

        const CmId request = listener.next_request().id;

        succeed(rdma_reject(request.get(), nullptr, 0), "rdma_reject");

        rdma_cm_id *caller = expect_event(active.events(), RDMA_CM_EVENT_REJECTED).id;

        require(rdma_get_src_port(caller) == rdma_get_dst_port(request.get()), "a call from port ",
                ntohs(rdma_get_src_port(caller)), " came from ", ntohs(rdma_get_dst_port(request.get())));
    }
}

// A call to the rig's listener, whose id can go before its QP.
struct Call {
    explicit Call(const Rig &rig, std::uint16_t source_port = 0)
    {
        const InNamespace inside(rig.options.active);
        sockaddr_storage from = rig.options.active.socket_address(source_port);
        sockaddr_storage to = rig.options.passive.socket_address(rig.options.port);
        int reuse = 1;

        id = create_id(channel.get(), 0);
        succeed(rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &reuse, sizeof(reuse)),
                "rdma_set_option");
        succeed(rdma_resolve_addr(id.get(), reinterpret_cast<sockaddr *>(&from),
                                  reinterpret_cast<sockaddr *>(&to), 10s / 1ms),
                "rdma_resolve_addr");
        expect_event(channel.get(), RDMA_CM_EVENT_ADDR_RESOLVED);
        succeed(rdma_resolve_route(id.get(), patience / 1ms), "rdma_resolve_route");
        expect_event(channel.get(), RDMA_CM_EVENT_ROUTE_RESOLVED);
        pd = make_pd(id->verbs);
        cq = make_cq(id->verbs, 2);

        ibv_qp_init_attr wanted{};

        wanted.send_cq = wanted.recv_cq = cq.get();
        wanted.cap = {1, 1, 1, 1, 0};
        wanted.qp_type = IBV_QPT_RC;
        succeed(rdma_create_qp(id.get(), pd.get(), &wanted), "rdma_create_qp");
        qp.reset(id->qp);
        succeed(rdma_connect(id.get(), nullptr), "rdma_connect");
    }

    CmChannel channel = open_channel();
    Pd pd;
    Cq cq;
    Qp qp;
    CmId id;
};

void named_source_port(const Rig &rig)
{
    const auto port = static_cast<std::uint16_t>(rig.options.port + 5);

    for (const bool last : {false, false, true}) {
        const Call call(rig, port);
        CmId request = rig.listener.next_request().id;

        require(ntohs(rdma_get_dst_port(request.get())) == port, "the call came from another port");

        const Endpoint passive(std::move(request), {.depth = 4, .reads = 0});

        passive.accept();
        expect_event(call.channel.get(), RDMA_CM_EVENT_ESTABLISHED);
        // TCP could not tell this one from the first.
        if (last && !is_roce(passive.context()))
            expect_event(Call(rig, port).channel.get(), RDMA_CM_EVENT_CONNECT_ERROR);
    }
}

// The request is never answered, so the call would last for 30 s.
void cancel(const Rig &rig, void (*first)(Call &call))
{
    Call call(rig);
    const CmId request = rig.listener.next_request().id;
    const auto start = Clock::now();

    first(call);
    call.id.reset();
    require(Clock::now() - start < 20s, "the call went on until its time-out");
}

void leave_alone(Call & /*call*/) {}

void answer_own_call(Call &call)
{
    expect_error(rdma_reject(call.id.get(), nullptr, 0), EINVAL, "rejecting one's own call");
}

// On RoCE a call goes on without its QP.
void expect_end_of_call(const Call &call)
{
    if (!is_roce(call.id->verbs))
        expect_event(call.channel.get(), RDMA_CM_EVENT_CONNECT_ERROR);
}

void hang_up(Call &call)
{
    if (!has_ib_cm(call.id->verbs))
        answer_own_call(call);
    succeed(rdma_disconnect(call.id.get()), "rdma_disconnect");
    expect_end_of_call(call);
}

void destroy_qp(Call &call)
{
    (void)call.qp.release();
    rdma_destroy_qp(call.id.get());
    expect_end_of_call(call);
}

// The id goes just as the answer comes.
void cancel_while_answered(const Rig &rig)
{
    for (std::size_t round = 0; round < std::max<std::size_t>(rig.options.rounds, 10); round++) {
        Call call(rig);
        CmId request = rig.listener.next_request().id;

        if (round % 2 == 0) {
            succeed(rdma_reject(request.get(), "no", 2), "rdma_reject");
            call.id.reset();
            continue;
        }

        const Endpoint passive(std::move(request), {.depth = 4, .reads = 0});

        passive.accept();
        call.id.reset();
        if (is_roce(passive.context())) {
            expect_event(passive.events(), RDMA_CM_EVENT_REJECTED);
            continue;
        }
        expect_event(passive.events(), RDMA_CM_EVENT_ESTABLISHED);
        expect_event(passive.events(), RDMA_CM_EVENT_DISCONNECTED);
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
        {"connections/depths", depths},
        {"busy-host/backlog", more_callers_than_backlog},
        {"busy-host/tcp-connections", beside_tcp_connections},
        {"busy-host/named-source-port", named_source_port},
        {"cancel/destroy-id", [](const Rig &rig) { cancel(rig, leave_alone); }},
        {"cancel/destroy-qp", [](const Rig &rig) { cancel(rig, destroy_qp); }},
        {"cancel/after-rejecting", [](const Rig &rig) { cancel(rig, answer_own_call); }},
        {"cancel/disconnect", [](const Rig &rig) { cancel(rig, hang_up); }},
        {"cancel/while-answered", cancel_while_answered},
        {"disconnect/by-initiator", initiator_disconnects},
        {"disconnect/by-responder", responder_disconnects},
        {"unpolled/receive", [](const Rig &rig) { disconnect_awaits_poll(rig, true); }},
        {"unpolled/shared-cq", [](const Rig &rig) { disconnect_awaits_poll(rig, true, true); }},
        {"unpolled/send", [](const Rig &rig) { disconnect_awaits_poll(rig, false); }},
        {"churn/hundred-connections", hundred_connections},
    };
}

} // namespace verbs_test
