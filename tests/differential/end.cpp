// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "end.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <netinet/ip.h>

namespace differential {
namespace {

bool is_atomic(ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

bool fetches(ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

ibv_wc complete(const End &end, ibv_cq *cq, const char *label)
{
    ibv_wc wc{};

    require(happens_within(due, [&] { return ibv_poll_cq(cq, 1, &wc) == 1; }), end.host.name, " got no ",
            label);
    Line line(end.host, label);
    line("status", ibv_wc_status_str(wc.status))("wr_id", wc.wr_id)("own_qp", wc.qp_num == end.qp->qp_num);
    if (wc.status != IBV_WC_SUCCESS)
        return wc;
    line("opcode", wc.opcode);
    if (wc.opcode != IBV_WC_SEND && wc.opcode != IBV_WC_RDMA_WRITE && wc.opcode != IBV_WC_BIND_MW &&
        wc.opcode != IBV_WC_LOCAL_INV)
        line("byte_len", wc.byte_len);
    if ((wc.opcode & IBV_WC_RECV) == 0)
        return wc;
    line("imm", (wc.wc_flags & IBV_WC_WITH_IMM) != 0 ? std::to_string(wc.imm_data) : "-");
    line("invalidated", (wc.wc_flags & IBV_WC_WITH_INV) != 0);
    if (end.qp->qp_type == IBV_QPT_UD)
        line("grh", (wc.wc_flags & IBV_WC_GRH) != 0)("from_peer", wc.src_qp == end.peer_qp)("sl", wc.sl);
    return wc;
}

ibv_wr_opcode any_opcode(const End &end, bool last)
{
    const ibv_wr_opcode opcodes[] = {
        IBV_WR_SEND,      IBV_WR_SEND_WITH_IMM,        IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_WRITE,
        IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP};

    if (end.qp->qp_type == IBV_QPT_RC)
        return opcodes[between(0, end.may_read ? 6 : 3)];
    // Without acknowledgements, only a receive shows that a batch has arrived.
    return opcodes[between(0, end.qp->qp_type == IBV_QPT_UD ? 1 : last ? 2 : 3)];
}

unsigned any_length(const End &end)
{
    const unsigned most = end.qp->qp_type == IBV_QPT_UD ? mtu : longest;

    if (one_in(4))
        return std::min(most, one_of({0U, 1U, max_inline, mtu - 1, mtu, mtu + 1, 4 * mtu, 1U << 16}));
    return between(1, std::min(most, one_of({max_inline, mtu, 8 * mtu, longest})));
}

void notified(const End &end, bool expected)
{
    ibv_comp_channel *const channel = end.qp->recv_cq->channel;
    ibv_cq *cq = nullptr;
    void *context = nullptr;

    if (readable(channel->fd, expected ? due : 0ms)) {
        succeed(ibv_get_cq_event(channel, &cq, &context), "ibv_get_cq_event");
        ibv_ack_cq_events(cq, 1);
    }
    Line(end.host, "channel")("event", cq == end.qp->recv_cq && context == cq->cq_context);
}

} // namespace

End::End(const Host &host, ibv_pd *given)
    : host(host), own_pd(given == nullptr ? make_pd(host.context) : nullptr),
      pd(given == nullptr ? own_pd.get() : given), memory(size_t{batch + 1} * slot_size),
      mr(created(ibv_reg_mr(pd, memory.data(), memory.size(),
                            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | remote_access),
                 "ibv_reg_mr"))
{
    uint64_t word = between(0, ~0U);

    for (unsigned offset = 0; offset < slot_size; offset += sizeof(word)) {
        word = word * 6364136223846793005 + 1;
        memcpy(slot(source_slot) + offset, &word, sizeof(word));
    }
}

ibv_qp_init_attr End::queues(ibv_qp_type type, bool shared)
{
    ibv_srq_init_attr srq_attr{nullptr, {queue_depth, max_sge, 0}};

    channel.reset(created(ibv_create_comp_channel(pd->context), "ibv_create_comp_channel"));
    send_cq = make_cq(pd->context, 2 * queue_depth);
    recv_cq.reset(
        created(ibv_create_cq(pd->context, 2 * queue_depth, this, channel.get(), 0), "ibv_create_cq"));
    if (shared)
        srq.reset(created(ibv_create_srq(pd, &srq_attr), "ibv_create_srq"));
    signals_all = one_in(4);
    return {nullptr,
            send_cq.get(),
            recv_cq.get(),
            srq.get(),
            {queue_depth, queue_depth, max_sge, max_sge, max_inline},
            type,
            signals_all};
}

void End::create_qp(ibv_qp_type type, bool shared)
{
    ibv_qp_init_attr attr = queues(type, shared);

    own_qp.reset(qp = created(ibv_create_qp(pd, &attr), "ibv_create_qp"));
}

void End::address(ibv_ah_attr path, uint32_t qp_num, uint32_t qkey)
{
    ah.reset(created(ibv_create_ah(pd, &path), "ibv_create_ah"));
    peer_qp = qp_num;
    peer_qkey = qkey;
}

std::vector<ibv_sge> End::scatter(unsigned index, unsigned length)
{
    std::vector<ibv_sge> pieces;
    auto next = reinterpret_cast<uintptr_t>(slot(index));

    for (unsigned left = between(1, max_sge); length > 0; left--) {
        const unsigned size = left == 1 ? length : between(1, length);

        next += between(0, 100);
        pieces.push_back({next, size, mr->lkey});
        next += size;
        length -= size;
    }
    return pieces;
}

Request End::request(ibv_wr_opcode opcode, End &peer, unsigned index, unsigned length)
{
    Request request{{}, scatter(fetches(opcode) ? index : source_slot, length)};
    ibv_send_wr &wr = request.wr;
    const auto target =
        reinterpret_cast<uintptr_t>(peer.slot(opcode == IBV_WR_RDMA_READ ? source_slot : index));

    wr.wr_id = index;
    wr.opcode = opcode;
    wr.send_flags = IBV_SEND_SIGNALED;
    if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        wr.imm_data = between(0, ~0U);
    if (qp->qp_type == IBV_QPT_UD) {
        wr.wr.ud = {ah.get(), peer_qp, peer_qkey};
    } else if (is_atomic(opcode)) {
        const size_t offset = between(0, 30) * sizeof(uint64_t);

        request.pieces = {{reinterpret_cast<uintptr_t>(slot(index)), sizeof(uint64_t), mr->lkey}};
        wr.wr.atomic = {target + offset, between(0, ~0U) * 0x10001001ULL, between(0, ~0U), peer.mr->rkey};
        if (one_in(2))
            memcpy(&wr.wr.atomic.compare_add, peer.slot(index) + offset, sizeof(uint64_t));
    } else {
        wr.wr.rdma = {target + between(0, 100), peer.mr->rkey};
    }
    return request;
}

bool End::post(Request request)
{
    ibv_send_wr *refused = nullptr;

    request.wr.sg_list = request.pieces.data();
    request.wr.num_sge = request.pieces.size();
    return called(host, "post_send", ibv_post_send(qp, &request.wr, &refused));
}

void End::receive(unsigned index, std::vector<ibv_sge> pieces)
{
    ibv_recv_wr wr{index, nullptr, pieces.data(), int(pieces.size())}, *refused = nullptr;

    receives += called(host, "post_recv",
                       srq ? ibv_post_srq_recv(srq.get(), &wr, &refused) : ibv_post_recv(qp, &wr, &refused));
}

void End::sent(unsigned count)
{
    while (count-- > 0)
        complete(*this, qp->send_cq, "send completion");
}

ibv_wc End::received(unsigned count)
{
    ibv_wc last{};

    receives -= count;
    while (count-- > 0)
        last = complete(*this, qp->recv_cq, "receive completion");
    return last;
}

// Prints the GRH at the start of a slot, and wipes it, as parts of it may be anything.
void End::grh(ibv_wc completion, unsigned index)
{
    ibv_grh header{};
    ibv_ah_attr path{};
    iphdr ipv4{};

    memcpy(&header, slot(index), grh_size);
    memcpy(&ipv4, slot(index) + grh_size - sizeof(ipv4), sizeof(ipv4));
    memset(slot(index), 0, grh_size);
    if (host.gid.raw[0] == 0) {
        Line(host, "GRH")("version", ipv4.version)("ihl", ipv4.ihl)("tos", ipv4.tos)(
            "length", ntohs(ipv4.tot_len))("hop_limit", ipv4.ttl)("protocol", ipv4.protocol)(
            "from", ntohl(ipv4.saddr))("to", ntohl(ipv4.daddr));
    } else {
        Line(host, "GRH")("version", ntohl(header.version_tclass_flow) >> 28)(
            "tos", ntohl(header.version_tclass_flow) >> 20 &
                       0xff)("length", ntohs(header.paylen))("hop_limit", header.hop_limit)(
            "protocol", header.next_hdr)("from", name_of(header.sgid))("to", name_of(header.dgid));
    }
    const int result = ibv_init_ah_from_wc(pd->context, 1, &completion, &header, &path);
    Line(host, "init_ah_from_wc")("result", result).path(pd->context, result == 0 ? path : ibv_ah_attr{});
}

ibv_qp_state End::state() const
{
    ibv_qp_attr attr{};
    ibv_qp_init_attr initial{};

    succeed(ibv_query_qp(qp, &attr, IBV_QP_STATE, &initial), "ibv_query_qp");
    return attr.qp_state;
}

void End::query(const std::string &when, int mask) const
{
    ibv_qp_attr attr{};
    ibv_qp_init_attr initial{};

    succeed(ibv_query_qp(qp, &attr, mask | IBV_QP_STATE | IBV_QP_CAP, &initial), "ibv_query_qp");
    Line(host, "query_qp " + when)("type", initial.qp_type)("sig_all", initial.sq_sig_all)(
        "srq", initial.srq != nullptr)("room", attr.cap.max_send_wr >= queue_depth &&
                                                   attr.cap.max_inline_data >= max_inline)
        .attributes(pd->context, attr, mask, peer_qp);
}

void End::events(const std::string &when, bool expected)
{
    std::string names;

    while (readable(pd->context->async_fd, expected && names.empty() ? due : 0ms)) {
        ibv_async_event event{};

        succeed(ibv_get_async_event(pd->context, &event), "ibv_get_async_event");
        const bool own =
            event.element.qp == qp || event.element.srq == srq.get() || event.element.cq == qp->recv_cq;
        // rxe repeats that event any number of times.
        if (event.event_type != IBV_EVENT_QP_LAST_WQE_REACHED || !std::exchange(saw_last_wqe, true))
            names += text(names.empty() ? "" : ",", ibv_event_type_str(event.event_type),
                          own ? "" : " of another");
        ibv_ack_async_event(&event);
    }
    Line(host, when)("events", names.empty() ? "none" : names);
}

void End::contents() const
{
    Line(host, "memory")("digest", digest(memory.data(), memory.size()));
}

void End::leftovers(const std::string &when, std::chrono::milliseconds limit)
{
    const ibv_qp_state now = state();
    const bool flushes = now == IBV_QPS_ERR;
    std::string statuses;
    ibv_wc wc{};

    happens_within(limit, [&] {
        for (; ibv_poll_cq(qp->recv_cq, 1, &wc) == 1; receives--)
            statuses += text(statuses.empty() ? "" : ",", ibv_wc_status_str(wc.status));
        return !flushes || srq || receives == 0;
    });
    Line(host, when)("state", name_of(now))("sends", ibv_poll_cq(qp->send_cq, 1, &wc))(
        "receives", statuses.empty() ? "none" : statuses);
    events(when, flushes && srq && !saw_last_wqe);
}

void exchange(End &from, End &to)
{
    const bool datagrams = from.qp->qp_type == IBV_QPT_UD, solicited_only = one_in(2);
    const unsigned count = between(1, batch);
    std::vector<Request> requests;
    unsigned signalled = 0, receives = 0;
    bool solicited = false;

    for (unsigned i = 0; i < count; i++) {
        const ibv_wr_opcode opcode = any_opcode(from, i == count - 1);
        const unsigned length = any_length(from), room = length + one_of({0U, 1U, 500U});
        unsigned &flags = requests.emplace_back(from.request(opcode, to, i, length)).wr.send_flags;

        if (i < count - 1 && one_in(2))
            flags = 0;
        signalled += flags != 0 || from.signals_all;
        if (!fetches(opcode) && length <= max_inline && one_in(2))
            flags |= IBV_SEND_INLINE;
        if (from.qp->qp_type == IBV_QPT_RC && one_in(6))
            flags |= IBV_SEND_FENCE;
        if (!fetches(opcode) && opcode != IBV_WR_RDMA_WRITE) {
            if (one_in(3))
                flags |= IBV_SEND_SOLICITED;
            solicited |= (flags & IBV_SEND_SOLICITED) != 0;
            receives++;
            if (datagrams)
                to.receive(i, {{reinterpret_cast<uintptr_t>(to.slot(i)), grh_size + room, to.mr->lkey}});
            else
                to.receive(i, opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? 0 : room);
        }
        Line(from.host, "request")("opcode", opcode)("length", length)("sges", requests[i].pieces.size())(
            "flags", flags);
    }
    const bool arms = receives > 0 && one_in(2);
    if (arms)
        called(to.host, text("req_notify_cq ", solicited_only),
               ibv_req_notify_cq(to.qp->recv_cq, solicited_only));
    for (const Request &request : requests)
        require(from.post(request), "a legal request was refused");
    from.sent(signalled);
    for (unsigned i = 0; i < receives; i++) {
        const ibv_wc completion = to.received(1);

        if (datagrams)
            to.grh(completion, i);
    }
    if (arms) {
        notified(to, solicited || !solicited_only);
        if (solicited_only && !solicited) { // disarm it
            Request request = from.request(IBV_WR_SEND, to, 0, 0);

            request.wr.send_flags |= IBV_SEND_SOLICITED;
            to.receive(0, {{reinterpret_cast<uintptr_t>(to.slot(0)), grh_size, to.mr->lkey}});
            from.post(request);
            from.sent(1);
            to.received(1);
            memset(to.slot(0), 0, grh_size);
            notified(to, true);
        }
    }
    from.contents();
    to.contents();
}

void converse(End &one, End &other, unsigned batches)
{
    while (batches-- > 0) {
        if (one_in(2))
            exchange(one, other);
        else
            exchange(other, one);
    }
}

} // namespace differential
