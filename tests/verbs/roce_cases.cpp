// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// rdma_cm as it is on RoCE and not on iWARP.
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <sys/resource.h>

#include <future>
#include <utility>

#include "cases.h"
#include "check.h"
#include "child.h"
#include "transfer.h"

namespace verbs_test {
namespace {

sockaddr *plain(sockaddr_storage &address)
{
    return reinterpret_cast<sockaddr *>(&address);
}

// Unless it is to listen late, it asks for no SO_REUSEADDR.
struct TcpService : Descriptor {
    TcpService(const Host &host, std::uint16_t port, int late = 0)
        : Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0))
    {
        sockaddr_storage address = host.socket_address(port);

        succeed(setsockopt(get(), SOL_SOCKET, SO_REUSEADDR, &late, sizeof(late)), "setsockopt");
        succeed(bind(get(), plain(address), sizeof(address)), "bind");
        if (late == 0)
            succeed(listen(get(), 8), "listen");
    }
};

struct Connection {
    Connection(const Rig &rig, const Listener &listener, const Shape &shape = {})
        : active(rig.options.active, rig.options.passive, listener.port(), shape),
          passive((active.connect(), listener.next_request().id), shape)
    {
        passive.accept();
        expect_event(active.events(), RDMA_CM_EVENT_ESTABLISHED);
        expect_event(passive.events(), RDMA_CM_EVENT_ESTABLISHED);
    }

    Endpoint active, passive;
};

// Each kind of caller reaches its own kind of listener, and no other.
void expect_both_served(const Rig &rig, const Listener &listener, const Descriptor &service)
{
    const Connection connection(rig, listener);
    sockaddr_storage address = rig.options.passive.socket_address(listener.port());
    const Descriptor caller(socket(address.ss_family, SOCK_STREAM, 0));

    exercise(connection.active, connection.passive);
    require(!readable(service.get(), 0), "rdma_cm called the TCP service");
    succeed(connect(caller.get(), plain(address), sizeof(address)), "connect");
    require(readable(service.get(), patience / 1ms), "the TCP service got no call");
}

void tcp_first(const Rig &rig, const Host &where, std::uint16_t port)
{
    const TcpService service(where, port);

    expect_both_served(rig, Listener(rig.options.passive, port), service);
}

void tcp_second(const Rig &rig, const Host &where, std::uint16_t port)
{
    const Listener listener(rig.options.passive, port);
    const Connection earlier(rig, listener);

    expect_both_served(rig, listener, TcpService(where, listener.port()));
    exercise(earlier.active, earlier.passive);
}

void ports_in_either_order(const Rig &rig)
{
    const Host anywhere = Host::parse("0.0.0.0");
    const auto port = [&](int offset) { return static_cast<std::uint16_t>(rig.options.port + offset); };

    tcp_first(rig, rig.options.passive, port(1));
    tcp_first(rig, anywhere, port(2));
    tcp_second(rig, rig.options.passive, port(3));
    tcp_second(rig, anywhere, port(4));
    tcp_second(rig, anywhere, 0);

    const TcpService bound(anywhere, port(5), 1);
    const Listener between(rig.options.passive, port(5));

    succeed(listen(bound.get(), 8), "listen");
    expect_both_served(rig, between, bound);
}

void ports_among_processes(const Rig &rig)
{
    Child child([&](Line parent) {
        const CmChannel channel = open_channel();
        const CmId id = create_id(channel.get(), 0);
        sockaddr_storage same = rig.options.passive.socket_address(rig.options.port);
        sockaddr_storage anywhere = Host::parse("0.0.0.0").socket_address(rig.options.port);

        expect_error(rdma_bind_addr(id.get(), plain(same)), EADDRINUSE, "a listener's address");
        expect_error(rdma_bind_addr(id.get(), plain(anywhere)), EADDRNOTAVAIL, "the wildcard over it");

        const TcpService service(rig.options.passive, rig.options.port);

        parent.tell(true);
        (void)parent.hear<bool>();
        require(!readable(service.get(), 0), "rdma_cm called the TCP service");
    });

    require(child.line.hear<bool>(), "the child does not listen");

    const Connection connection(rig, rig.listener);

    exercise(connection.active, connection.passive);
    child.line.tell(true);
    child.expect_success();
}

// Its program makes the QP, and moves it as rdma_cm says.
struct OwnQp {
    OwnQp(const Host &host, CmId given) : end(Device::of(host), {}), id(std::move(given)) {}

    void make_ready() const
    {
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            Change change{};

            change.values.qp_state = state;
            succeed(rdma_init_qp_attr(id.get(), &change.values, &change.mask), "rdma_init_qp_attr");
            end.modify(change);
        }
    }

    void offer(int (*call)(rdma_cm_id *, rdma_conn_param *)) const
    {
        rdma_conn_param offer{nullptr, 0, 4, 4, 0, 7, 7, 0, end.qp()->qp_num};

        succeed(call(id.get(), &offer), "an offer");
    }

    Endpoint end;
    CmId id;
};

CmId resolved(const Rig &rig, rdma_event_channel *channel, std::uint16_t source_port = 0)
{
    const InNamespace inside(rig.options.active);
    CmId id = create_id(channel, 0);
    sockaddr_storage from = rig.options.active.socket_address(source_port);
    sockaddr_storage to = rig.options.passive.socket_address(rig.options.port);

    succeed(rdma_resolve_addr(id.get(), plain(from), plain(to), 10s / 1ms), "rdma_resolve_addr");
    expect_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    succeed(rdma_resolve_route(id.get(), 10s / 1ms), "rdma_resolve_route");
    expect_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
}

void own_qps(const Rig &rig)
{
    const CmChannel here = open_channel(), there = open_channel();
    const OwnQp active(rig.options.active, resolved(rig, here.get()));

    active.offer(rdma_connect);

    const OwnQp passive(rig.options.passive, rig.listener.next_request().id);

    succeed(rdma_migrate_id(passive.id.get(), there.get()), "rdma_migrate_id");
    passive.make_ready();
    passive.offer(rdma_accept);
    expect_event(here.get(), RDMA_CM_EVENT_CONNECT_RESPONSE);
    active.make_ready();
    require(!readable(there->fd, moment / 1ms), "an event came before rdma_establish");
    succeed(rdma_establish(active.id.get()), "rdma_establish");
    expect_event(there.get(), RDMA_CM_EVENT_ESTABLISHED);
    exercise(active.end, passive.end);

    succeed(rdma_disconnect(active.id.get()), "rdma_disconnect");
    expect_event(there.get(), RDMA_CM_EVENT_DISCONNECTED);
    require(!readable(here->fd, moment / 1ms), "a disconnect ended before the peer's");
    succeed(rdma_disconnect(passive.id.get()), "rdma_disconnect");
    expect_event(here.get(), RDMA_CM_EVENT_DISCONNECTED);
    // The QPs are the programs' own affair.
    exercise(passive.end, active.end);
    for (const CmChannel *channel : {&here, &there})
        expect_event(channel->get(), RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

// The active QP finds no peer at first, and its Read has to wait for one.
void read_before_the_peer_is_ready(const Rig &rig)
{
    const CmChannel here = open_channel(), there = open_channel();
    const OwnQp active(rig.options.active, resolved(rig, here.get()));

    active.offer(rdma_connect);

    const OwnQp passive(rig.options.passive, rig.listener.next_request().id);
    Transfer transfer(passive.end, active.end, 1001);

    succeed(rdma_migrate_id(passive.id.get(), there.get()), "rdma_migrate_id");
    passive.offer(rdma_accept);
    expect_event(here.get(), RDMA_CM_EVENT_CONNECT_RESPONSE);
    active.make_ready();
    succeed(rdma_establish(active.id.get()), "rdma_establish");
    active.end.expect_quiet();
    transfer.start(IBV_WR_RDMA_READ);
    active.end.expect_quiet();
    passive.make_ready();
    transfer.complete();
    transfer.verify();
}

void qp_outlives_its_peers_disconnect(const Rig &rig)
{
    const Link link(rig);

    link.passive.receive(1, {});
    link.active.disconnect();
    expect_event(link.passive.events(), RDMA_CM_EVENT_DISCONNECTED);
    link.passive.expect_quiet();
    link.passive.expect_state(IBV_QPS_RTS);
    link.passive.post({2, IBV_WR_SEND});
    link.passive.expect_send(2, IBV_WC_RETRY_EXC_ERR);
    link.passive.expect_failed_receive(1);
}

// With no retries, a Send that came early would fail.
void peer_waits_until_the_reply_is_read(const Rig &rig)
{
    const Endpoint active = rig.initiator({.rnr_retry = 0});

    active.connect();

    const Endpoint passive(rig.listener.next_request().id, {});

    passive.accept();
    passive.post({1, IBV_WR_SEND});
    require(readable(active.events()->fd, patience / 1ms), "no reply came");
    passive.expect_quiet();
    active.receive(1, {});
    expect_event(active.events(), RDMA_CM_EVENT_ESTABLISHED);
    passive.expect_send(1);
    active.expect_receive(1, 0);
    passive.post({2, IBV_WR_SEND});
    passive.expect_send(2, IBV_WC_RNR_RETRY_EXC_ERR);
}

void read_as_a_fence(const Rig &rig)
{
    const Link link(rig);
    Transfer transfer(link.active, link.passive, by_reference);
    const Region sink(link.active.pd(), 8);

    link.active.post({transfer.prepare(IBV_WR_RDMA_WRITE, 1), {2, IBV_WR_RDMA_READ, sink.sges(), {0, 0xff}}});
    transfer.complete();
    link.active.expect_send(2);
    link.expect_refusal({3, IBV_WR_RDMA_READ, sink.sges(), {8, 0xff}});
    sink.expect_blank();
}

void reject_codes(const Rig &rig)
{
    const Endpoint refused = rig.initiator();
    const Endpoint unheard(rig.options.active, rig.options.passive, rig.options.port + 9, {});

    unheard.connect();
    refused.connect();
    succeed(rdma_reject(rig.listener.next_request().id.get(), nullptr, 0), "rdma_reject");
    require(expect_event(refused.events(), RDMA_CM_EVENT_REJECTED).status == 28,
            "a program's code is not 28");
    require(expect_event(unheard.events(), RDMA_CM_EVENT_REJECTED).status == 8, "nobody's code is not 8");
    refused.expect_state(IBV_QPS_ERR);
}

// The program hears of a connection's end once, however early that is.
void passive_end_goes_after_accepting(const Rig &rig)
{
    const Endpoint active = rig.initiator();

    active.connect();
    Endpoint(rig.listener.next_request().id, {}).accept();
    std::this_thread::sleep_for(moment);
    if (next_event(active.events()).type == RDMA_CM_EVENT_ESTABLISHED) {
        const rdma_cm_event_type last = next_event(active.events()).type;

        require(last == RDMA_CM_EVENT_DISCONNECTED ||
                    (last == RDMA_CM_EVENT_REJECTED && has_ib_cm(active.context())),
                "the connection ended with ", rdma_event_str(last));
    }
    if (!readable(active.events()->fd, moment / 1ms))
        return;

    rdma_cm_event *event = nullptr;

    // librdmacm drops a rejection that follows its own CONNECT_ERROR, once the program asks for it.
    require(has_ib_cm(active.context()), "there is another event");
    succeed(fcntl(active.events()->fd, F_SETFL, O_NONBLOCK), "fcntl");
    expect_error(rdma_get_cm_event(active.events(), &event), EAGAIN, "a look for another event");
}

// Only the user-level engine waits for a listener that is missing.
void fork_while_connecting(const Rig &rig)
{
    const auto port = static_cast<std::uint16_t>(rig.options.port + 6);
    const Endpoint active(rig.options.active, rig.options.passive, port, {});

    active.connect();

    Child child([&](Line parent) {
        const Listener its_own(rig.options.passive, 0);

        parent.tell(true);
        (void)parent.hear<bool>();
    });

    require(child.line.hear<bool>(), "the child does not listen");

    const Listener listener(rig.options.passive, port);
    const Endpoint passive(listener.next_request().id, {});

    passive.accept();
    expect_event(active.events(), RDMA_CM_EVENT_ESTABLISHED);
    std::this_thread::sleep_for(moment);
    require(!listener.has_request(), "the child called too");
    child.line.tell(true);
    child.expect_success();
}

// A handler disconnects while another thread is destroying the id, and is slow to acknowledge.
void disconnect_during_destruction(const Rig &rig)
{
    const CmChannel here = open_channel();
    OwnQp active(rig.options.active, resolved(rig, here.get()));
    rdma_cm_event *event = nullptr;

    active.offer(rdma_connect);

    const Endpoint passive(rig.listener.next_request().id, {});

    passive.accept();
    expect_event(here.get(), RDMA_CM_EVENT_CONNECT_RESPONSE);
    succeed(rdma_establish(active.id.get()), "rdma_establish");
    expect_event(passive.events(), RDMA_CM_EVENT_ESTABLISHED);
    passive.disconnect();
    succeed(rdma_get_cm_event(here.get(), &event), "rdma_get_cm_event");

    auto destruction = std::async(std::launch::async, rdma_destroy_id, active.id.release());

    std::this_thread::sleep_for(moment);
    rdma_disconnect(event->id);
    std::this_thread::sleep_for(700ms);
    rdma_ack_cm_event(event);
    succeed(destruction.get(), "rdma_destroy_id");
    require(!readable(here->fd, 0), "an event has outlived its id");
}

void workers_bind_at_once(const Rig &rig)
{
    for (int round = 0; round < 10; round++) {
        const Listener listener(rig.options.passive, 0);
        std::array<std::future<void>, 4> workers;

        for (auto &worker : workers)
            worker =
                std::async(std::launch::async, [&] { TcpService(rig.options.passive, listener.port(), 1); });
        for (auto &worker : workers)
            worker.get();
    }
}

void source_port_is_apart_from_tcps(const Rig &rig)
{
    const auto port = static_cast<std::uint16_t>(rig.options.port + 7);
    const CmChannel channel = open_channel();
    const OwnQp active(rig.options.active, resolved(rig, channel.get(), port));

    active.offer(rdma_connect);

    const CmId request = rig.listener.next_request().id;
    const TcpService service(rig.options.active, port);

    require(ntohs(rdma_get_dst_port(request.get())) == port, "the call came from another port");
}

void reply_that_is_never_read(const Rig &rig)
{
    const Endpoint active = rig.initiator();

    active.connect();

    const Endpoint passive(rig.listener.next_request().id, {});

    passive.accept();
    expect_event(passive.events(), RDMA_CM_EVENT_UNREACHABLE);
}

// Destroying the listener waits for the request's event, which accepting has to acknowledge.
void synchronous_datagram_service(const Rig &rig)
{
    sockaddr_storage address = rig.options.passive.socket_address(rig.options.port);
    rdma_cm_id *listener = nullptr, *caller = nullptr, *request = nullptr;
    rdma_conn_param offer{};

    succeed(rdma_create_id(nullptr, &listener, nullptr, RDMA_PS_UDP), "rdma_create_id");
    succeed(rdma_create_id(nullptr, &caller, nullptr, RDMA_PS_UDP), "rdma_create_id");
    succeed(rdma_bind_addr(listener, plain(address)), "rdma_bind_addr");
    succeed(rdma_listen(listener, 1), "rdma_listen");
    succeed(rdma_resolve_addr(caller, nullptr, plain(address), 1000), "rdma_resolve_addr");
    succeed(rdma_resolve_route(caller, 1000), "rdma_resolve_route");

    auto answered = std::async(std::launch::async, rdma_connect, caller, nullptr);

    succeed(rdma_get_request(listener, &request), "rdma_get_request");
    offer.qp_num = 77;
    succeed(rdma_accept(request, &offer), "rdma_accept");
    succeed(answered.get(), "rdma_connect");
    // librdmacm 44 leaves that to the program.
    if (has_ib_cm(request->verbs) && request->event != nullptr)
        rdma_ack_cm_event(std::exchange(request->event, nullptr));
    require(request->event == nullptr, "the request's event is still held");
    require(caller->event->param.ud.qp_num == 77 && caller->event->param.ud.qkey == RDMA_UDP_QKEY,
            "the answer names another QP");
    for (rdma_cm_id *id : {listener, request, caller})
        succeed(rdma_destroy_id(id), "rdma_destroy_id");
}

void more_ids_than_descriptors(const Rig &rig)
{
    const CmChannel channel = open_channel();
    std::vector<CmId> ids(600);
    rlimit files{};

    succeed(getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
    files.rlim_cur = ids.size() / 2;
    succeed(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
    for (CmId &id : ids)
        id = resolved(rig, channel.get());
}

void default_pd_and_cqs(const Rig &rig)
{
    const CmChannel channel = open_channel();
    const CmId id = resolved(rig, channel.get());
    ibv_qp_init_attr attr{nullptr, nullptr, nullptr, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};

    require(id->pd != nullptr && id->pd->context == id->verbs, "an id with a device has no PD");
    succeed(rdma_create_qp(id.get(), nullptr, &attr), "rdma_create_qp");

    const CmQp qp(id.get());

    require(id->qp->pd == id->pd && attr.send_cq == id->send_cq && attr.recv_cq == id->recv_cq &&
                attr.send_cq != nullptr,
            "the QP's PD or CQs are not the id's");
}

} // namespace

Cases roce_cases()
{
    return {
        {"roce/ports-in-either-order", ports_in_either_order},
        {"roce/ports-among-processes", ports_among_processes},
        {"roce/own-qps", own_qps},
        {"roce/read-before-ready", read_before_the_peer_is_ready},
        {"roce/qp-outlives-disconnect", qp_outlives_its_peers_disconnect},
        {"roce/late-receives", peer_waits_until_the_reply_is_read},
        {"roce/read-as-a-fence", read_as_a_fence},
        {"roce/reject-codes", reject_codes},
        {"roce/gone-after-accepting", passive_end_goes_after_accepting},
        {"roce/disconnect-during-destruction", disconnect_during_destruction},
        {"roce/workers-bind-at-once", workers_bind_at_once},
        {"roce/source-port", source_port_is_apart_from_tcps},
        {"roce/synchronous-datagrams", synchronous_datagram_service},
        {"fork-while-connecting", fork_while_connecting},
        {"unread-reply", reply_that_is_never_read},
        {"roce/many-ids", more_ids_than_descriptors},
        {"connections/default-pd", default_pd_and_cqs},
    };
}

} // namespace verbs_test
