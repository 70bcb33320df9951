// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Episodes of rdma_cm.
#include <cstring>
#include <optional>

#include "end.h"

namespace differential {
namespace {

// The private data that InfiniBand's messages have room for.
constexpr unsigned request_room = 56, reply_room = 196, reject_room = 148, ud_request_room = 180,
                   ud_reply_room = 136;
constexpr int connected_mask = IBV_QP_ACCESS_FLAGS | IBV_QP_PORT | IBV_QP_AV | IBV_QP_PATH_MTU |
                               IBV_QP_DEST_QPN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER |
                               IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;

// A socket address, in the family of the hosts'.
struct Address {
    Address(const ibv_gid &gid, uint16_t port)
    {
        if (server.gid.raw[0] == 0) {
            ipv4 = {AF_INET, htons(port), {}, {}};
            memcpy(&ipv4.sin_addr, &gid.raw[12], sizeof(in_addr));
        } else {
            ipv6 = {AF_INET6, htons(port), 0, {}, 0};
            memcpy(&ipv6.sin6_addr, gid.raw, sizeof(in6_addr));
        }
    }

    sockaddr *get() { return &any; }

    union {
        sockaddr any;
        sockaddr_in ipv4;
        sockaddr_in6 ipv6;
    };
};

ibv_gid changed(ibv_gid gid, unsigned byte, uint8_t value)
{
    gid.raw[byte] = value;
    return gid;
}

std::string port_name(__be16 port)
{
    const unsigned offset = ntohs(port) - first_port;

    return port == 0 ? "0" : offset < ports ? text("first+", offset) : "ephemeral";
}

// Whose QP number an id connects with: that of its own QP, of one that the program takes through its
// states, or of a UD QP that is never used, as UCX does.
enum class Kind { own, managed, dummy };

// An id, with a channel to itself unless it is synchronous.
struct Party {
    Party(const Host &host, rdma_port_space space, bool synchronous = false)
        : host(host),
          channel(synchronous ? nullptr : created(rdma_create_event_channel(), "rdma_create_event_channel"))
    {
        rdma_cm_id *made = nullptr;

        succeed(rdma_create_id(channel.get(), &made, this, space), "rdma_create_id");
        id.reset(made);
    }

    // Takes the next request of a listener.
    explicit Party(Party *listener) : host(listener->host)
    {
        rdma_cm_id *made = nullptr;

        if (listener->channel) {
            made = listener->next(RDMA_CM_EVENT_CONNECT_REQUEST).id;
        } else {
            succeed(rdma_get_request(listener->id.get(), &made), "rdma_get_request");
            show(*made->event);
        }
        id.reset(made);
        describe("of the request");
        if (listener->channel && one_in(3)) {
            channel.reset(created(rdma_create_event_channel(), "rdma_create_event_channel"));
            must("migrate_id", rdma_migrate_id(made, channel.get()));
        }
    }

    bool call(const std::string &name, int result) const { return called(host, name, result); }
    void must(const std::string &name, int result) const { require(call(name, result), name, " failed"); }

    template <typename T>
    void option(int name, T value) const
    {
        call(text("set_option ", name),
             rdma_set_option(id.get(), RDMA_OPTION_ID, name, &value, sizeof(value)));
    }

    void describe(const std::string &when) const
    {
        const rdma_ib_addr &gids = id->route.addr.addr.ibaddr;

        Line(host, "id " + when)("verbs", id->verbs != nullptr)("pd", id->pd != nullptr)(
            "port_num", id->port_num)("device", id->verbs == nullptr                          ? "-"
                                                : id->verbs->device == server.context->device ? "server"
                                                                                              : "client")(
            "qp_type", id->qp_type)("family", rdma_get_local_addr(id.get())->sa_family)(
            "port", port_name(rdma_get_src_port(id.get())))(
            "peer_port", port_name(rdma_get_dst_port(id.get())))("sgid", name_of(gids.sgid))(
            "dgid", name_of(gids.dgid))("pkey", gids.pkey)("paths", id->route.num_paths);
        const ibv_sa_path_rec path = id->route.num_paths > 0 ? *id->route.path_rec : ibv_sa_path_rec{};
        Line(host, "path " + when)("sgid", name_of(path.sgid))("dgid", name_of(path.dgid))(
            "hop_limit", path.hop_limit)("traffic_class", path.traffic_class)("reversible", path.reversible)(
            "pkey", path.pkey)("sl", path.sl)("mtu", path.mtu)("life", path.packet_life_time);
    }

    void show(const rdma_cm_event &event) const
    {
        const rdma_conn_param &conn = event.param.conn;
        const rdma_ud_param &ud = event.param.ud;
        const auto whose = [&](uint32_t qp) { return qp == 0 ? "0" : qp == peer_qp ? "peer" : "other"; };
        Line line(host, rdma_event_str(event.event) + strlen("RDMA_CM_EVENT_"));

        line("status", event.status)("own_id", event.id == id.get())("listen_id", event.listen_id != nullptr);
        line("length", conn.private_data_len);
        line("data",
             conn.private_data == nullptr ? "null" : digest(conn.private_data, conn.private_data_len));
        if (event.id->ps == RDMA_PS_UDP) {
            line("qp_num", whose(ud.qp_num))("qkey", ud.qkey).path(event.id->verbs, ud.ah_attr);
        } else {
            line("qp_num", whose(conn.qp_num))("responder_resources", conn.responder_resources);
            line("initiator_depth", conn.initiator_depth)("flow_control", conn.flow_control)("srq", conn.srq);
            line("retry_count", conn.retry_count)("rnr_retry_count", conn.rnr_retry_count);
        }
    }

    rdma_cm_event next(rdma_cm_event_type expected) const
    {
        rdma_cm_event *event = nullptr;

        require(readable(id->channel->fd, due), host.name, " got no ", rdma_event_str(expected));
        succeed(rdma_get_cm_event(id->channel, &event), "rdma_get_cm_event");
        const rdma_cm_event copy = *event;
        show(*event);
        rdma_ack_cm_event(event);
        require(copy.event == expected, host.name, " expected ", rdma_event_str(expected));
        return copy;
    }

    // Leaves the event for next(), so that an early one does not put the traces out of step.
    void peek(const std::string &when, std::chrono::milliseconds limit = optional) const
    {
        Line(host, when)("event_waits", readable(id->channel->fd, limit));
    }

    void listen(uint16_t port = first_port)
    {
        must("bind_addr", rdma_bind_addr(id.get(), Address(one_in(2) ? host.gid : ibv_gid{}, port).get()));
        must("listen", rdma_listen(id.get(), 4));
    }

    void resolve(uint16_t port = first_port)
    {
        must("resolve_addr", rdma_resolve_addr(id.get(), one_in(2) ? Address(host.gid, 0).get() : nullptr,
                                               Address(server.gid, port).get(), due.count()));
        channel ? void(next(RDMA_CM_EVENT_ADDR_RESOLVED)) : show(*id->event);
        describe("with an address");
        if (one_in(3))
            option(RDMA_OPTION_ID_TOS, uint8_t(between(1, 63) << 2));
        if (id->ps == RDMA_PS_TCP && one_in(3))
            option(RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{18});
        must("resolve_route", rdma_resolve_route(id.get(), due.count()));
        channel ? void(next(RDMA_CM_EVENT_ROUTE_RESOLVED)) : show(*id->event);
        describe("with a route");
    }

    void create_qp(Kind chosen)
    {
        const bool defaults = one_in(2), shared = !defaults && one_in(3);

        kind = chosen;
        end = std::make_unique<End>(host, created(id->pd, "the default PD"));
        if (kind != Kind::own)
            return end->create_qp(kind == Kind::dummy ? IBV_QPT_UD : IBV_QPT_RC, shared);
        ibv_qp_init_attr attr = end->queues(id->qp_type, shared);
        if (defaults)
            attr.send_cq = attr.recv_cq = nullptr;
        must("create_qp", rdma_create_qp(id.get(), defaults ? nullptr : id->pd, &attr));
        own_qp.reset(id.get());
        end->qp = id->qp;
        end->query("when created", IBV_QP_PORT | (id->ps == RDMA_PS_UDP ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
    }

    void introduce(Party &peer) const { peer.peer_qp = end->qp->qp_num; }

    // Prints what rdma_init_qp_attr gives for each state, and takes a managed QP there if asked to.
    void qp_attributes(const std::string &when, bool apply = false)
    {
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            const std::string label = "init_qp_attr " + name_of(state) + " " + when;
            ibv_qp_attr attr{};
            int mask = 0;

            attr.qp_state = state;
            if (!call(label, rdma_init_qp_attr(id.get(), &attr, &mask)))
                mask = 0;
            Line(host, label)("mask", mask).attributes(id->verbs, attr, mask, peer_qp);
            if (apply && kind == Kind::managed)
                must("modify_qp", ibv_modify_qp(end->qp, &attr, mask));
        }
    }

    rdma_conn_param *offer(unsigned room, bool may_be_null = true)
    {
        data.resize(one_of({0U, room, between(1, room)}));
        for (uint8_t &byte : data)
            byte = between(0, 255);
        // rxe rounds a QP's depths up to a power of two.
        const auto depth = [] { return one_of<uint8_t>({0, 4, 4, 8, 8, 16}); };
        param = {data.empty() ? nullptr : data.data(),
                 uint8_t(data.size()),
                 depth(),
                 depth(),
                 one_in(2),
                 uint8_t(between(3, 9)),
                 uint8_t(between(0, 9)),
                 one_in(2),
                 end ? end->qp->qp_num : 0};
        if (may_be_null && kind == Kind::own && id->ps == RDMA_PS_TCP && one_in(6)) {
            param.responder_resources = param.initiator_depth = RDMA_MAX_RESP_RES;
            return nullptr;
        }
        return &param;
    }

    void reject(unsigned room)
    {
        offer(room, false);
        call("reject", rdma_reject(id.get(), param.private_data, param.private_data_len));
    }

    void destroy()
    {
        own_qp.reset();
        end.reset();
        id.reset();
    }

    const Host &host;
    CmChannel channel;
    CmId id;
    std::unique_ptr<End> end;
    CmQp own_qp;
    Kind kind = Kind::own;
    uint32_t peer_qp = 0;
    std::vector<uint8_t> data;
    rdma_conn_param param{};
};

// A listener, a caller, and the id of its request.
struct Call {
    explicit Call(Kind kind = Kind::own, rdma_port_space space = RDMA_PS_TCP)
        : listener(server, space), caller(client, space)
    {
        caller.kind = kind;
    }

    void dial()
    {
        caller.resolve();
        caller.create_qp(caller.kind);
        caller.introduce(listener);
        caller.must("connect",
                    rdma_connect(caller.id.get(), caller.offer(caller.id->ps == RDMA_PS_UDP ? ud_request_room
                                                                                            : request_room)));
    }

    Party &request()
    {
        callee = std::make_unique<Party>(&listener);
        callee->peer_qp = listener.peer_qp;
        return *callee;
    }

    Party &ring()
    {
        listener.listen();
        dial();
        return request();
    }

    void accept(Kind kind)
    {
        Party &party = *callee;

        party.create_qp(kind);
        party.introduce(caller);
        party.qp_attributes("of the request", true);
        rdma_conn_param *const param = party.offer(reply_room);
        if (param != nullptr) { // as many Reads as the caller has asked for and offered, or fewer
            param->initiator_depth = std::min(param->initiator_depth, caller.param.responder_resources);
            param->responder_resources = std::min(param->responder_resources, caller.param.initiator_depth);
        }
        party.must("accept", rdma_accept(party.id.get(), param));
        party.end->may_read = caller.end->may_read =
            std::min({party.param.initiator_depth, party.param.responder_resources,
                      caller.param.initiator_depth, caller.param.responder_resources}) > 0;
    }

    void establish(Kind kind)
    {
        accept(kind);
        callee->peek("before the caller has its reply", 0ms);
        caller.next(caller.kind == Kind::own ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE);
        caller.qp_attributes("with the reply", true);
        if (caller.kind != Kind::own) {
            callee->peek("before rdma_establish");
            caller.must("establish", rdma_establish(caller.id.get()));
        }
        callee->next(RDMA_CM_EVENT_ESTABLISHED);
    }

    Party listener, caller;
    std::unique_ptr<Party> callee;
};

void binding()
{
    std::optional<Party> parties[4];

    for (int step = 0; step < 16; step++) {
        const rdma_port_space space = one_of({RDMA_PS_TCP, RDMA_PS_TCP, RDMA_PS_UDP});
        std::optional<Party> &party = parties[between(0, 3)];
        const uint16_t port = one_in(6) ? 0 : first_port + between(0, ports - 1);
        const auto [place, gid] =
            one_of<std::pair<const char *, ibv_gid>>({{"any", {}},
                                                      {"any", {}},
                                                      {"own", server.gid},
                                                      {"own", server.gid},
                                                      {"other", client.gid},
                                                      {"foreign", changed(server.gid, 15, 99)}});
        const bool reuse = one_in(3);

        Line(server, "address")("space", space)("port", port_name(htons(port)))("reuse", reuse);
        party.emplace(server, space).option(RDMA_OPTION_ID_REUSEADDR, int{reuse});
        if (!party->call(text("bind_addr to ", place),
                         rdma_bind_addr(party->id.get(), Address(gid, port).get())))
            party.emplace(server, space);
        party->describe("when bound");
        // reused_port() has the other case, where one difference would lead to more.
        if ((one_in(2) || reuse) && !party->call("listen", rdma_listen(party->id.get(), 1)))
            party.reset();
    }
}

void reused_port()
{
    Party holder(server, RDMA_PS_TCP), rival(server, RDMA_PS_TCP);
    Address address(server.gid, first_port);
    const int reuse = 1;

    holder.option(RDMA_OPTION_ID_REUSEADDR, reuse);
    holder.must("bind_addr", rdma_bind_addr(holder.id.get(), address.get()));
    rival.call("bind_addr without the option", rdma_bind_addr(rival.id.get(), address.get()));
}

// Calls that the id's stage does not allow, which must leave it as it was.
void untimely(Party &party, const std::string &when)
{
    rdma_cm_id *const id = party.id.get();
    rdma_conn_param param{};

    party.call("bind_addr " + when, rdma_bind_addr(id, Address(party.host.gid, 0).get()));
    party.call("listen " + when, rdma_listen(id, 1));
    party.call("resolve_addr " + when,
               rdma_resolve_addr(id, nullptr, Address(server.gid, first_port).get(), 100));
    party.call("resolve_route " + when, rdma_resolve_route(id, 100));
    party.call("accept " + when, rdma_accept(id, &param));
    party.call("reject " + when, rdma_reject(id, nullptr, 0));
    party.call("establish " + when, rdma_establish(id));
    party.call("notify " + when, rdma_notify(id, IBV_EVENT_COMM_EST));
}

void stages()
{
    Call call(Kind::dummy);
    Party &caller = call.caller;
    Party idle(client, RDMA_PS_TCP);

    idle.describe("when new");
    idle.qp_attributes("when new");
    idle.resolve();
    idle.qp_attributes("with a route");
    untimely(idle, "with a route");
    idle.call("disconnect with a route", rdma_disconnect(idle.id.get()));
    call.ring();
    caller.qp_attributes("while connecting");
    caller.call("connect while connecting", rdma_connect(caller.id.get(), &caller.param));
    call.establish(Kind::dummy);
    untimely(caller, "when established");
    caller.call("connect when established", rdma_connect(caller.id.get(), &caller.param));
    caller.call("disconnect", rdma_disconnect(caller.id.get()));
    caller.call("disconnect again", rdma_disconnect(caller.id.get()));
    caller.qp_attributes("when disconnected");
}

void too_much_data()
{
    Call call;
    const std::vector<uint8_t> data(between(request_room + 1, 255));
    rdma_conn_param param{data.data(), uint8_t(data.size()), 1, 1, 0, 7, 7, 0, 0};

    call.listener.listen();
    call.caller.resolve();
    call.caller.create_qp(Kind::own);
    call.caller.call("connect with too much data", rdma_connect(call.caller.id.get(), &param));
}

void beside_tcp(bool tcp_first)
{
    Call call;
    const Descriptor listener(socket(Address({}, 0).any.sa_family, SOCK_STREAM, 0));
    const Descriptor caller(socket(Address({}, 0).any.sa_family, SOCK_STREAM, 0));
    const int on = 1;

    if (!tcp_first)
        call.listener.listen();
    succeed(setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)), "setsockopt");
    call.listener.must(
        "TCP bind",
        bind(listener.get(), Address(one_in(2) ? server.gid : ibv_gid{}, first_port).get(), sizeof(Address)));
    call.listener.must("TCP listen", listen(listener.get(), 4));
    if (tcp_first)
        call.listener.listen();
    call.dial();
    call.request();
    call.establish(Kind::own);
    converse(*call.caller.end, *call.callee->end, 1);
    Line(server, "TCP listener after rdma_connect")("called", readable(listener.get(), 0ms));
    call.caller.must("TCP connect",
                     connect(caller.get(), Address(server.gid, first_port).get(), sizeof(Address)));
    Line(server, "TCP listener after connect")("called", readable(listener.get(), due));
}

enum class Ending { disconnect, timewait, destroy, destroy_qp, qp_error };

void part(Party &first, Party &second, Ending ending)
{
    const bool disconnects = ending == Ending::disconnect || ending == Ending::timewait;
    ibv_qp_attr error{};

    error.qp_state = IBV_QPS_ERR;
    for (Party *party : {&first, &second})
        if (party->kind != Kind::dummy)
            party->end->receive(0, 100);
    if (ending == Ending::qp_error)
        first.call("modify_qp to ERR", ibv_modify_qp(first.end->qp, &error, IBV_QP_STATE));
    if (ending == Ending::destroy_qp) {
        first.own_qp.reset();
        first.end.reset();
    }
    if (ending == Ending::qp_error || ending == Ending::destroy_qp)
        second.peek("after the peer's QP has gone", 10 * optional);
    if (disconnects)
        first.call("disconnect", rdma_disconnect(first.id.get()));
    else
        first.destroy();
    second.next(RDMA_CM_EVENT_DISCONNECTED);
    std::this_thread::sleep_for(optional);
    second.end->leftovers("after the peer has left");
    if (disconnects) {
        first.peek("before the peer disconnects", 0ms);
        first.end->leftovers("after disconnecting first");
    }
    second.call("disconnect", rdma_disconnect(second.id.get()));
    if (disconnects)
        first.next(RDMA_CM_EVENT_DISCONNECTED);
    second.end->leftovers("after disconnecting second");
    if (ending == Ending::timewait) {
        first.next(RDMA_CM_EVENT_TIMEWAIT_EXIT);
        second.next(RDMA_CM_EVENT_TIMEWAIT_EXIT);
    }
}

void connection(Kind active, Kind passive, Ending ending)
{
    Call call(active);
    Party &caller = call.caller, &callee = call.ring();

    call.establish(passive);
    callee.qp_attributes("when established");
    for (Party *party : {&caller, &callee}) {
        party->end->peer_qp = party->peer_qp;
        party->end->query("when established", party->kind == Kind::dummy ? 0 : connected_mask);
    }
    if (active != Kind::dummy && passive != Kind::dummy)
        converse(*caller.end, *callee.end, 3);
    if (one_in(2))
        part(caller, callee, ending);
    else
        part(callee, caller, ending);
}

enum class Refusal { reject, destroy, close_listener, no_listener };

void refused(rdma_port_space space, Refusal refusal)
{
    const bool udp = space == RDMA_PS_UDP;
    Call call(udp || one_in(2) ? Kind::own : Kind::managed, space);

    if (refusal != Refusal::no_listener)
        call.listener.listen();
    call.dial();
    if (refusal == Refusal::reject) {
        call.request().reject(udp ? ud_reply_room : reject_room);
    } else if (refusal == Refusal::destroy) {
        call.request().destroy();
    } else if (refusal == Refusal::close_listener) {
        call.listener.peek("with a request", due);
        call.listener.destroy();
    }
    call.caller.next(udp ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED);
    call.caller.end->leftovers("when refused");
    call.caller.call("disconnect when refused", rdma_disconnect(call.caller.id.get()));
}

// One end gives up between CONNECT_RESPONSE and rdma_establish.
void abandoned(bool by_caller, bool rejects)
{
    Call call(one_of({Kind::managed, Kind::dummy}));
    Party &callee = call.ring(), &quitter = by_caller ? call.caller : callee,
          &other = by_caller ? callee : call.caller;

    call.accept(Kind::own);
    call.caller.next(RDMA_CM_EVENT_CONNECT_RESPONSE);
    if (rejects)
        quitter.reject(reject_room);
    else
        quitter.destroy();
    other.next(RDMA_CM_EVENT_REJECTED);
    other.end->leftovers("when refused");
    if (!by_caller)
        other.call("establish when refused", rdma_establish(other.id.get()));
}

void synchronous(bool accepts)
{
    Party listener(server, RDMA_PS_TCP, true), caller(client, RDMA_PS_TCP, true);
    int result = 0, error = 0;

    listener.listen();
    caller.resolve();
    caller.create_qp(Kind::own);
    rdma_conn_param *const param = caller.offer(request_room);
    std::jthread connecting([&] {
        result = rdma_connect(caller.id.get(), param);
        error = errno;
    });
    Party callee(&listener);
    if (accepts) {
        callee.create_qp(Kind::own);
        callee.introduce(caller);
        callee.must("accept", rdma_accept(callee.id.get(), nullptr));
        callee.show(*callee.id->event);
    } else {
        callee.reject(reject_room);
    }
    connecting.join();
    errno = error;
    caller.call("connect", result);
    caller.show(*created(caller.id->event, "the caller's event"));
    if (!accepts)
        return;
    caller.end->may_read = callee.end->may_read = false;
    converse(*caller.end, *callee.end, 2);
    connecting = std::jthread([&] { result = rdma_disconnect(caller.id.get()); });
    callee.call("disconnect", rdma_disconnect(callee.id.get()));
    connecting.join();
    caller.call("disconnect", result);
    for (const Party *party : {&caller, &callee})
        party->show(*created(party->id->event, "the last event"));
}

void datagram_service()
{
    Call call(Kind::own, RDMA_PS_UDP);
    Party &caller = call.caller, &callee = call.ring();

    callee.create_qp(Kind::own);
    callee.introduce(caller);
    callee.qp_attributes("of the request");
    callee.must("accept", rdma_accept(callee.id.get(), callee.offer(ud_reply_room)));
    const rdma_ud_param reply = caller.next(RDMA_CM_EVENT_ESTABLISHED).param.ud;
    caller.end->address(reply.ah_attr, reply.qp_num, reply.qkey);
    callee.end->peer_qp = callee.peer_qp;
    for (int i = 0; i < 3; i++)
        exchange(*caller.end, *callee.end);
    caller.call("disconnect", rdma_disconnect(caller.id.get()));
    callee.peek("afterwards");
    caller.end->leftovers("afterwards");
}

void multicast()
{
    Party sender(client, RDMA_PS_UDP), member(server, RDMA_PS_UDP);
    Address group(changed(changed(server.gid, 12, 239), 15, between(1, 250)), 0);

    for (Party *party : {&sender, &member}) {
        rdma_cm_join_mc_attr_ex join{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                     RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, group.get()};

        party->must("bind_addr", rdma_bind_addr(party->id.get(), Address(party->host.gid, 0).get()));
        party->create_qp(Kind::own);
        party->peer_qp = 0xffffff;
        party->must("join_multicast", party == &sender && one_in(2)
                                          ? rdma_join_multicast_ex(party->id.get(), &join, party)
                                          : rdma_join_multicast(party->id.get(), group.get(), party));
        const rdma_ud_param joined = party->next(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
        Line(party->host, "group")("context", joined.private_data == party);
        party->end->address(joined.ah_attr, joined.qp_num, joined.qkey);
    }
    End &from = *sender.end, &to = *member.end;
    to.peer_qp = from.qp->qp_num;
    for (int i = 0; i < 3; i++)
        exchange(from, to);
    member.call("leave_multicast", rdma_leave_multicast(member.id.get(), group.get()));
    member.call("leave_multicast again", rdma_leave_multicast(member.id.get(), group.get()));
    to.receive(0, 200);
    from.post(from.request(IBV_WR_SEND, to, 0, 100));
    from.sent(1);
    std::this_thread::sleep_for(optional);
    to.leftovers("after leaving");
    sender.call("leave_multicast", rdma_leave_multicast(sender.id.get(), group.get()));
}

} // namespace

void cm_episodes()
{
    const std::pair<std::string, Kind> kinds[] = {
        {"own", Kind::own}, {"managed", Kind::managed}, {"dummy", Kind::dummy}};
    const std::pair<std::string, Ending> endings[] = {
        {"timewait", Ending::timewait}, {"destroy_qp", Ending::destroy_qp}, {"qp_error", Ending::qp_error}};
    const std::pair<std::string, Refusal> refusals[] = {{"reject", Refusal::reject},
                                                        {"destroy", Refusal::destroy},
                                                        {"close_listener", Refusal::close_listener},
                                                        {"no_listener", Refusal::no_listener}};

    episode("cm/binding", binding);
    episode("cm/reused_port", reused_port);
    episode("cm/stages", stages);
    episode("cm/too_much_data", too_much_data);
    episode("cm/tcp_first", [] { beside_tcp(true); });
    episode("cm/tcp_second", [] { beside_tcp(false); });
    for (const auto &active : kinds)
        for (const auto &passive : kinds)
            episode("cm/connection/" + active.first + "/" + passive.first, [&] {
                connection(active.second, passive.second, one_of({Ending::disconnect, Ending::destroy}));
            });
    for (const auto &ending : endings) {
        episode("cm/connection/" + ending.first, [&] { connection(Kind::own, Kind::own, ending.second); });
        episode("cm/connection/" + ending.first + "/managed", [&] {
            const Kind active = one_of({Kind::own, Kind::managed});

            connection(active, active == Kind::own || one_in(2) ? Kind::managed : Kind::own, ending.second);
        });
    }
    for (const auto &refusal : refusals) {
        episode("cm/refused/" + refusal.first, [&] { refused(RDMA_PS_TCP, refusal.second); });
        episode("cm/udp/" + refusal.first, [&] { refused(RDMA_PS_UDP, refusal.second); });
    }
    episode("cm/abandoned/caller_rejects", [] { abandoned(true, true); });
    episode("cm/abandoned/caller_leaves", [] { abandoned(true, false); });
    episode("cm/abandoned/callee_leaves", [] { abandoned(false, false); });
    episode("cm/synchronous/accept", [] { synchronous(true); });
    episode("cm/synchronous/reject", [] { synchronous(false); });
    episode("cm/udp/accept", datagram_service);
    // On RoCE v2, Linux joins no IPv6 group.
    if (server.gid.raw[0] == 0)
        episode("cm/multicast", multicast);
}

} // namespace differential
