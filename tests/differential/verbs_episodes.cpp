// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Episodes whose QPs are connected by hand.
#include <cstring>

#include "end.h"

namespace differential {
namespace {

// The attributes that a QP needs in order to enter a state.
int needed(ibv_qp_type type, ibv_qp_state state)
{
    const bool rc = type == IBV_QPT_RC, ud = type == IBV_QPT_UD;

    if (state == IBV_QPS_INIT)
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    if (state == IBV_QPS_RTR && !ud)
        return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               (rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    if (state == IBV_QPS_RTS)
        return IBV_QP_SQ_PSN |
               (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
    return 0;
}

// Two QPs, and the attributes that both will get. a is the requester, where an episode has only one.
struct Link {
    explicit Link(ibv_qp_type type, bool shared = false) : type(type)
    {
        a.create_qp(type);
        b.create_qp(type, shared);
        attr.port_num = 1;
        attr.qp_access_flags = remote_access;
        attr.qkey = between(1, ~0U >> 1);
        attr.path_mtu = one_of({IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024});
        attr.rq_psn = attr.sq_psn = one_of({between(0, 0xffffff), 0xfffff0U});
        // rxe rounds these up to a power of two.
        attr.max_rd_atomic = attr.max_dest_rd_atomic = 1 << between(0, 4);
        attr.min_rnr_timer = between(1, 14);
        attr.timeout = between(18, 20);
        attr.retry_cnt = between(3, 7);
        attr.rnr_retry = 7;
        attr.ah_attr = {{{}, 0, 0, uint8_t(between(2, 255)), uint8_t(between(0, 63) << 2)}, 0, 0, 0, 0, 1, 1};
        for (End *end : {&a, &b})
            end->address(path(*end), peer(*end).qp->qp_num, attr.qkey);
    }

    End &peer(const End &end) { return &end == &a ? b : a; }

    ibv_ah_attr path(const End &from)
    {
        ibv_ah_attr path = attr.ah_attr;

        path.grh.sgid_index = from.host.gid_index;
        path.grh.dgid = peer(from).host.gid;
        return path;
    }

    int modify(End &end, ibv_qp_state state, int omitted = 0)
    {
        ibv_qp_attr own = attr;

        own.qp_state = state;
        own.ah_attr = path(end);
        own.dest_qp_num = end.peer_qp;
        return ibv_modify_qp(end.qp, &own, IBV_QP_STATE | (needed(type, state) & ~omitted));
    }

    void connect()
    {
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
            for (End *end : {&a, &b})
                succeed(modify(*end, state), "ibv_modify_qp");
    }

    void leftovers(const std::string &when)
    {
        std::this_thread::sleep_for(optional);
        a.leftovers(when);
        b.leftovers(when);
    }

    ibv_qp_type type;
    End a{client}, b{server};
    ibv_qp_attr attr{};
};

void device()
{
    ibv_context *const context = server.context;
    ibv_port_attr port{};
    __be16 pkey = 0;

    Line(server, "device")("node", context->device->node_type)("transport", context->device->transport_type);
    called(server, "query_port 2", ibv_query_port(context, 2, &port));
    called(server, "query_port", ibv_query_port(context, 1, &port));
    Line(server, "port")("state", port.state)("phys_state", port.phys_state)("link_layer", port.link_layer)(
        "active_mtu", port.active_mtu)("max_mtu", port.max_mtu)("lid", port.lid)("flags", port.flags)(
        "max_msg_sz", port.max_msg_sz)("pkeys",
                                       port.pkey_tbl_len)("cm", (port.port_cap_flags & IBV_PORT_CM_SUP) != 0);
    called(server, "query_pkey", ibv_query_pkey(context, 1, 0, &pkey));
    Line(server, "pkey")("value", pkey)("index", ibv_get_pkey_index(context, 1, pkey));
    for (const int index : {0, 1, 2, 3, 20}) {
        ibv_gid_entry entry{};
        ibv_gid gid{};

        called(server, text("query_gid ", index), ibv_query_gid(context, 1, index, &gid));
        if (called(server, text("query_gid_ex ", index), ibv_query_gid_ex(context, 1, index, &entry, 0)))
            require(memcmp(gid.raw, entry.gid.raw, sizeof(gid)) == 0, "the two calls give different GIDs");
        Line(server, text("GID ", index))("gid", name_of(gid))("type", entry.gid_type)("ifindex",
                                                                                       entry.ndev_ifindex);
    }
}

// Takes both QPs up to a state, with a forbidden step before each, and returns the attributes that they have.
int climb(Link &link, ibv_qp_state top)
{
    int mask = 0;

    for (int next = IBV_QPS_INIT; next <= top; next++) {
        const auto state = ibv_qp_state(next);
        const int wanted = needed(link.type, state);

        if (state != IBV_QPS_RTS && (wanted == 0 || one_in(2)))
            called(client, "modify_qp past " + name_of(state), link.modify(link.a, ibv_qp_state(next + 1)));
        else
            called(client, "modify_qp with too little", link.modify(link.a, state, wanted & -wanted));
        mask |= wanted;
        for (End *end : {&link.a, &link.b})
            called(end->host, "modify_qp to " + name_of(state), link.modify(*end, state));
        link.a.query("in " + name_of(state), mask);
    }
    return mask;
}

void states(ibv_qp_type type, ibv_qp_state top)
{
    Link link(type);
    End &a = link.a;

    // What a new QP does is for new_qp() to show, without upsetting the rest.
    called(client, "modify_qp to RESET", link.modify(a, IBV_QPS_RESET));
    for (const bool through_error : {one_in(2), true, false}) {
        const int mask = climb(link, top);
        const unsigned receives = between(1, batch);

        if (top == IBV_QPS_RTS)
            converse(a, link.b, 2);
        for (unsigned i = 0; i < receives; i++)
            a.receive(i, 100);
        if (through_error && top != IBV_QPS_RESET) {
            called(client, "modify_qp to ERR", link.modify(a, IBV_QPS_ERR));
            a.received(receives);
            a.query("in ERR", mask);
            a.post(a.request(IBV_WR_SEND, link.b, 0, 10));
            a.sent(1);
        } else if (top != IBV_QPS_RTS) {
            // Only just before a reset, because rxe keeps the request that it refuses.
            a.post(a.request(IBV_WR_SEND, link.b, 0, 10));
        }
        for (End *end : {&a, &link.b})
            called(end->host, "modify_qp to RESET", link.modify(*end, IBV_QPS_RESET));
        a.leftovers("after the reset");
    }
}

void new_qp(ibv_qp_type type)
{
    Link link(type);

    link.a.query("when new", 0);
    link.a.receive(0, 100);
    called(client, "modify_qp past INIT", link.modify(link.a, IBV_QPS_RTR));
}

void receive_in_error()
{
    Link link(one_of({IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}));

    link.connect();
    called(client, "modify_qp to ERR", link.modify(link.a, IBV_QPS_ERR));
    std::this_thread::sleep_for(optional);
    link.a.receive(0, 100);
    link.a.leftovers("afterwards", optional);
}

void traffic(ibv_qp_type type, bool shared)
{
    Link link(type, shared);

    link.connect();
    converse(link.a, link.b, 12);
    link.leftovers("afterwards");
}

void srq_limit()
{
    Link link(IBV_QPT_RC, true);
    End &a = link.a, &b = link.b;
    const unsigned posted = between(2, 8), limit = between(1, posted);
    ibv_srq_attr attr{0, 0, limit};

    link.connect();
    for (unsigned i = 0; i < posted; i++)
        b.receive(i % batch, 100);
    called(server, "modify_srq", ibv_modify_srq(b.srq.get(), &attr, IBV_SRQ_LIMIT));
    for (unsigned left = posted; left-- > 0;) {
        a.post(a.request(IBV_WR_SEND, b, 0, 100));
        a.sent(1);
        b.received(1);
        b.events("after a receive", left == limit - 1);
        called(server, "query_srq", ibv_query_srq(b.srq.get(), &attr));
        Line(server, "SRQ")("left", left)("limit", attr.srq_limit);
    }
    b.receive(0, 100);
    called(server, "modify_qp to ERR", link.modify(b, IBV_QPS_ERR));

    link.leftovers("afterwards");
}

void refusals()
{
    Link link(IBV_QPT_RC);
    End &a = link.a;
    Request request = a.request(IBV_WR_SEND, link.b, 0, 2000);
    ibv_qp_attr attr{};
    ibv_qp_init_attr initial{};
    ibv_recv_wr empty{}, *refused = nullptr;

    link.connect();
    succeed(ibv_query_qp(a.qp, &attr, IBV_QP_CAP, &initial), "ibv_query_qp");
    called(client, "dealloc_pd in use", ibv_dealloc_pd(a.pd));
    called(client, "destroy_cq in use", ibv_destroy_cq(a.send_cq.get()));
    called(client, "destroy_comp_channel in use", ibv_destroy_comp_channel(a.channel.get()));
    called(client, "reg_mr without local write",
           Mr(ibv_reg_mr(a.pd, a.slot(0), 8, IBV_ACCESS_REMOTE_WRITE)) ? 0 : -1);
    called(client, "create_cq of none", Cq(ibv_create_cq(client.context, 0, nullptr, nullptr, 0)) ? 0 : -1);
    link.attr.ah_attr.is_global = 0;
    ibv_ah_attr local = link.path(a);
    called(client, "create_ah without GRH", Ah(ibv_create_ah(a.pd, &local)) ? 0 : -1);
    request.wr.send_flags |= IBV_SEND_INLINE;
    a.post(request);
    request = a.request(IBV_WR_SEND, link.b, 0, 1);
    request.pieces.resize(attr.cap.max_send_sge + 1, request.pieces[0]);
    a.post(request);
    a.receive(0, std::vector(attr.cap.max_recv_sge + 1, request.pieces[0]));
    for (unsigned i = 0; i < attr.cap.max_recv_wr; i++)
        succeed(ibv_post_recv(a.qp, &empty, &refused), "ibv_post_recv");
    a.receive(0, 0);
    link.leftovers("afterwards");
}

// Posts a request that will fail and one behind it, with two more receives at each end to be flushed.
void provoke(Link &link, const Request &request, bool responder_fails)
{
    End &a = link.a, &b = link.b;

    for (unsigned i = 2; i < 4; i++)
        a.receive(i, 100);
    a.post(request);
    a.post(a.request(IBV_WR_RDMA_WRITE, b, 1, 10));
    a.sent(2);
    a.received(2);
    if (responder_fails)
        happens_within(due, [&] { return b.state() == IBV_QPS_ERR; });
    link.leftovers("after the fault");
    a.contents();
}

// An unaligned atomic is not among them, as rxe refuses to post one.
enum class Fault { rkey, range, mr_access, qp_access, other_pd, lkey };

void access_fault(Fault fault, ibv_wr_opcode opcode)
{
    Link link(IBV_QPT_RC);
    End &a = link.a, &b = link.b;
    const bool atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    const unsigned right = atomic                       ? IBV_ACCESS_REMOTE_ATOMIC
                           : opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
                                                        : IBV_ACCESS_REMOTE_WRITE;
    const Pd other = make_pd(server.context);
    const Mr mr(created(
        ibv_reg_mr(fault == Fault::other_pd ? other.get() : b.pd, b.memory.data(), b.memory.size(),
                   IBV_ACCESS_LOCAL_WRITE | (remote_access & ~(fault == Fault::mr_access ? right : 0))),
        "ibv_reg_mr"));
    Request request = a.request(opcode, b, 0, between(9, 5000));
    uint64_t &address = atomic ? request.wr.wr.atomic.remote_addr : request.wr.wr.rdma.remote_addr;

    (atomic ? request.wr.wr.atomic.rkey : request.wr.wr.rdma.rkey) =
        mr->rkey ^ (fault == Fault::rkey ? 0x55 : 0);
    if (fault == Fault::range)
        address = reinterpret_cast<uintptr_t>(b.memory.data()) + b.memory.size() - (atomic ? 0 : 8);
    if (fault == Fault::lkey)
        request.pieces[0].lkey ^= 0x55;
    if (fault == Fault::qp_access)
        link.attr.qp_access_flags &= ~right;
    link.connect();
    b.receive(0, 100);
    provoke(link, request, fault != Fault::lkey);
    if (fault != Fault::lkey)
        b.contents();
}

void bad_receive(bool too_short)
{
    Link link(IBV_QPT_RC);
    const unsigned length = between(2, 5000);
    std::vector<ibv_sge> pieces = link.b.scatter(0, too_short ? between(1, length - 1) : length);

    link.connect();
    pieces[0].lkey ^= too_short ? 0 : 0x55;
    link.b.receive(0, pieces);
    link.b.receive(1, 100);
    provoke(link, link.a.request(IBV_WR_SEND, link.b, 0, length), true);
}

void receiver_not_ready(bool for_ever)
{
    Link link(IBV_QPT_RC, one_in(2));
    End &a = link.a, &b = link.b;
    const Request request =
        a.request(one_of({IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}), b, 0, between(0, 200));

    link.attr.rnr_retry = for_ever ? 7 : between(0, 6);
    link.connect();
    if (!for_ever)
        return provoke(link, request, false);
    a.post(request);
    link.leftovers("while it waits");
    b.receive(0, 200);
    a.sent(1);
    b.received(1);
    b.contents();
}

void peer_gone()
{
    Link link(IBV_QPT_RC);

    link.attr.timeout = 16;
    link.attr.retry_cnt = 3;
    link.connect();
    exchange(link.a, link.b);
    called(server, "modify_qp", link.modify(link.b, one_of({IBV_QPS_ERR, IBV_QPS_RESET})));
    link.leftovers("while idle");
    provoke(link, link.a.request(IBV_WR_RDMA_WRITE, link.b, 0, 100), false);
}

// A message that the receiver must drop, and then others that it must take.
void dropped(ibv_qp_type type, bool bad_key)
{
    Link link(type);
    End &a = link.a, &b = link.b;

    link.connect();
    exchange(a, b);
    Request request =
        a.request(bad_key && type == IBV_QPT_UC ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, b, 0, between(1, 200));
    if (bad_key) {
        (type == IBV_QPT_UD ? request.wr.wr.ud.remote_qkey : request.wr.wr.rdma.rkey) ^= 0x55;
        b.receive(0, 300);
    }
    a.post(request);
    a.sent(1);
    link.leftovers("after the drop");
    if (bad_key) {
        a.post(a.request(IBV_WR_SEND, b, 0, 201));
        a.sent(1);
        b.received(1);
    }
}

void short_receive(ibv_qp_type type)
{
    Link link(type);

    link.connect();
    link.b.receive(0, between(grh_size, 99));
    link.a.post(link.a.request(IBV_WR_SEND, link.b, 0, between(100, 200)));
    link.a.sent(1);
    if (type == IBV_QPT_UC)
        happens_within(due, [&] { return link.b.state() == IBV_QPS_ERR; });
    link.leftovers("afterwards");
}

enum class Revocation { rebind, local, remote };

void window(Revocation revocation)
{
    Link link(IBV_QPT_RC);
    End &a = link.a, &b = link.b;
    const bool type_1 = revocation == Revocation::rebind;
    const Mw mw(created(ibv_alloc_mw(b.pd, type_1 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2), "ibv_alloc_mw"));
    ibv_mw_bind bind{7,
                     IBV_SEND_SIGNALED,
                     {b.mr.get(), reinterpret_cast<uintptr_t>(b.slot(0)), 6000, IBV_ACCESS_REMOTE_WRITE}};
    Request write = a.request(IBV_WR_RDMA_WRITE, b, 0, between(1, 5000)),
            request = b.request(IBV_WR_BIND_MW, a, 1, 0);
    const uint32_t rkey = write.wr.wr.rdma.rkey = ibv_inc_rkey(mw->rkey);

    link.connect();
    request.wr.bind_mw = {mw.get(), rkey, bind.bind_info};
    if (type_1)
        called(server, "bind_mw", ibv_bind_mw(b.qp, mw.get(), &bind));
    else
        b.post(request);
    b.sent(1);
    a.post(write);
    a.sent(1);
    b.contents();

    End &revoker = revocation == Revocation::remote ? a : b;
    request =
        revoker.request(&revoker == &a ? IBV_WR_SEND_WITH_INV : IBV_WR_LOCAL_INV, link.peer(revoker), 1, 0);
    request.wr.invalidate_rkey = rkey;
    b.receive(1, 100);
    if (type_1)
        called(server, "bind_mw", ibv_bind_mw(b.qp, mw.get(), &bind));
    else
        revoker.post(request);
    revoker.sent(1);
    if (&revoker == &a)
        Line(server, "invalidation")("of_window", b.received(1).invalidated_rkey == rkey);
    provoke(link, write, true);
}

} // namespace

void verbs_episodes()
{
    const std::pair<std::string, ibv_qp_type> types[] = {
        {"rc", IBV_QPT_RC}, {"uc", IBV_QPT_UC}, {"ud", IBV_QPT_UD}};
    const std::pair<std::string, Fault> faults[] = {
        {"rkey", Fault::rkey},           {"range", Fault::range},       {"mr_access", Fault::mr_access},
        {"qp_access", Fault::qp_access}, {"other_pd", Fault::other_pd}, {"lkey", Fault::lkey}};

    episode("device", device);
    episode("refusals", refusals);
    for (const auto &type : types) {
        episode("states/" + type.first + "/new", [&] { new_qp(type.second); });
        for (const ibv_qp_state top : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
            episode("states/" + type.first + "/" + name_of(top), [&] { states(type.second, top); });
        episode("traffic/" + type.first, [&] { traffic(type.second, false); });
        episode("traffic/" + type.first + "/srq", [&] { traffic(type.second, true); });
        if (type.second == IBV_QPT_RC)
            continue;
        episode("drop/" + type.first + "/key", [&] { dropped(type.second, true); });
        episode("drop/" + type.first + "/no_receive", [&] { dropped(type.second, false); });
        episode("drop/" + type.first + "/short_receive", [&] { short_receive(type.second); });
    }
    episode("states/receive_in_error", receive_in_error);
    episode("srq_limit", srq_limit);
    for (const auto &fault : faults) {
        episode("fault/" + fault.first + "/write", [&] { access_fault(fault.second, IBV_WR_RDMA_WRITE); });
        episode("fault/" + fault.first + "/read", [&] { access_fault(fault.second, IBV_WR_RDMA_READ); });
        episode("fault/" + fault.first + "/atomic",
                [&] { access_fault(fault.second, IBV_WR_ATOMIC_FETCH_AND_ADD); });
    }
    episode("fault/short_receive", [] { bad_receive(true); });
    episode("fault/receive_lkey", [] { bad_receive(false); });
    episode("fault/rnr", [] { receiver_not_ready(false); });
    episode("fault/rnr_for_ever", [] { receiver_not_ready(true); });
    episode("fault/peer_gone", peer_gone);
    episode("window/rebind", [] { window(Revocation::rebind); });
    episode("window/local_invalidate", [] { window(Revocation::local); });
    episode("window/send_with_invalidate", [] { window(Revocation::remote); });
}

} // namespace differential
