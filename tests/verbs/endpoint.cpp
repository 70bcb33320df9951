// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "endpoint.h"

#include "check.h"

namespace verbs_test {
namespace {

// rdma_resolve_addr() misses an ARP answer that comes as fast as it does on veth, and finds it only
// at its time-out. So that must be well within the time that a test waits.
constexpr auto resolving_time = 10s;

ibv_wc expect_completion(const ibv_qp *qp, ibv_cq *cq, std::uint64_t id, ibv_wc_status status)
{
    const ibv_wc done = next_completion(cq);

    require(done.wr_id == id && done.status == status, cq == qp->send_cq ? "request " : "receive ", id,
            " should end with '", ibv_wc_status_str(status), "', but ", done.wr_id, " ended with '",
            ibv_wc_status_str(done.status), "', vendor error 0x", std::hex, done.vendor_err);
    require(done.qp_num == qp->qp_num, "a completion names the wrong QP");
    return done;
}

} // namespace

std::optional<ibv_wc> poll_completion(ibv_cq *cq)
{
    ibv_wc done{};
    const int count = ibv_poll_cq(cq, 1, &done);

    require(count >= 0, "ibv_poll_cq failed");
    return count == 1 ? std::optional(done) : std::nullopt;
}

ibv_wc next_completion(ibv_cq *cq)
{
    std::optional<ibv_wc> done;

    await("a completion", [&] { return (done = poll_completion(cq)).has_value(); });
    return done.value();
}

void expect_cq_event(const Endpoint &end, ibv_cq *cq)
{
    ibv_cq *raised = nullptr;
    void *context = nullptr;

    require(readable(cq->channel->fd, patience / 1ms), "gave up waiting for a CQ event");
    succeed(ibv_get_cq_event(cq->channel, &raised, &context), "ibv_get_cq_event");
    ibv_ack_cq_events(raised, 1);
    require(raised == cq && context == &end, "an event names the wrong CQ");
}

Endpoint::Endpoint(const Host &self, const Host &peer, std::uint16_t port, const Shape &shape)
    : host_(self), shape_(shape), channel_(open_channel())
{
    const InNamespace inside(self);
    sockaddr_storage from = self.socket_address(0);
    sockaddr_storage to = peer.socket_address(port);

    id_ = create_id(events(), shape.traffic_class);
    succeed(rdma_resolve_addr(id_.get(), reinterpret_cast<sockaddr *>(&from),
                              reinterpret_cast<sockaddr *>(&to), resolving_time / 1ms),
            "rdma_resolve_addr");
    expect_event(events(), RDMA_CM_EVENT_ADDR_RESOLVED);
    succeed(rdma_resolve_route(id_.get(), patience / 1ms), "rdma_resolve_route");
    expect_event(events(), RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_qp();
}

Endpoint::Endpoint(CmId request, const Shape &shape)
    : shape_(shape), channel_(open_channel()), id_(std::move(request))
{
    succeed(rdma_migrate_id(id_.get(), events()), "rdma_migrate_id");
    create_qp();
}

Endpoint::Endpoint(const Device &device, const Shape &shape) : shape_(shape), device_(&device)
{
    create_qp();
    modify(to_init());
    if (shape.type == IBV_QPT_UD)
        join({});
}

void Endpoint::create_qp()
{
    const auto sges = static_cast<std::uint32_t>(limits().max_sge);
    const auto create_cq = [&] {
        return Cq(
            created(ibv_create_cq(context(), static_cast<int>(2 * shape_.depth), this, cq_channel_.get(), 0),
                    "ibv_create_cq"));
    };
    ibv_qp_init_attr_ex wanted{};

    if (shape_.pd == nullptr)
        pd_ = other_pd();
    if (shape_.cq == nullptr) {
        cq_channel_.reset(created(ibv_create_comp_channel(context()), "ibv_create_comp_channel"));
        send_cq_ = create_cq();
        recv_cq_ = create_cq();
    }
    wanted.qp_context = &mailbox_;
    wanted.send_cq = send_cq();
    wanted.recv_cq = recv_cq();
    wanted.srq = shape_.srq;
    wanted.cap = {shape_.depth, shape_.depth, sges, sges, shape_.inline_bytes};
    wanted.qp_type = shape_.type;
    wanted.pd = pd();
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
    if (shape_.xrcd != nullptr) {
        wanted.xrcd = shape_.xrcd;
        wanted.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    } else if (shape_.wr_calls) {
        wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        wanted.send_ops_flags =
            wr_calls_of(shape_.type) | (shape_.atomic_write ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
    }
    if (by_hand()) {
        own_qp_.reset(created(ibv_create_qp_ex(context(), &wanted), "ibv_create_qp_ex"));
    } else {
        succeed(rdma_create_qp_ex(id_.get(), &wanted), "rdma_create_qp_ex");
        cm_qp_.reset(id_.get());
    }
}

void Endpoint::destroy_qp()
{
    cm_qp_.reset();
    own_qp_.reset();
}

ibv_device_attr Endpoint::limits() const
{
    ibv_device_attr device{};

    succeed(ibv_query_device(context(), &device), "ibv_query_device");
    return device;
}

Pd Endpoint::other_pd() const
{
    return make_pd(context());
}

ibv_qp_attr Endpoint::attributes() const
{
    ibv_qp_attr now{};
    ibv_qp_init_attr initial{};

    succeed(ibv_query_qp(qp(), &now,
                         IBV_QP_STATE | IBV_QP_CAP | (by_hand() ? to_rtr({}).mask | to_rts().mask : 0),
                         &initial),
            "ibv_query_qp");
    return now;
}

rdma_conn_param Endpoint::parameters(const std::string &private_data) const
{
    rdma_conn_param offer{};

    offer.private_data = private_data.data();
    offer.private_data_len = static_cast<std::uint8_t>(private_data.size());
    offer.responder_resources = shape_.reads;
    offer.initiator_depth = shape_.reads;
    offer.retry_count = 7;
    offer.rnr_retry_count = shape_.rnr_retry;
    return offer;
}

void Endpoint::connect(const std::string &private_data) const
{
    // siw makes its socket in the caller's namespace.
    const InNamespace inside(host_);
    rdma_conn_param offer = parameters(private_data);

    succeed(rdma_connect(id_.get(), &offer), "rdma_connect");
}

void Endpoint::accept(const std::string &private_data) const
{
    rdma_conn_param offer = parameters(private_data);

    succeed(rdma_accept(id_.get(), &offer), "rdma_accept");
}

void Endpoint::disconnect() const
{
    succeed(rdma_disconnect(id_.get()), "rdma_disconnect");
}

void Endpoint::await_disconnection() const
{
    expect_event(events(), RDMA_CM_EVENT_DISCONNECTED);
    if (is_roce(context()))
        disconnect();
}

Change Endpoint::to_init() const
{
    Change change{{}, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT};

    change.mask |= shape_.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    change.values.qp_state = IBV_QPS_INIT;
    change.values.port_num = 1;
    change.values.qkey = default_qkey;
    change.values.qp_access_flags = shape_.rights;
    return change;
}

Change Endpoint::to_rtr(const QpAddress &peer) const
{
    Change change{{}, IBV_QP_STATE};

    if (shape_.type != IBV_QPT_UD)
        change.mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    if (shape_.type == IBV_QPT_RC || shape_.type == IBV_QPT_XRC_RECV)
        change.mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    change.values.qp_state = IBV_QPS_RTR;
    change.values.ah_attr = device_->address_vector(peer.gid);
    change.values.ah_attr.grh.traffic_class = shape_.traffic_class;
    change.values.ah_attr.static_rate = shape_.static_rate;
    change.values.path_mtu = IBV_MTU_1024;
    change.values.dest_qp_num = peer.number;
    change.values.max_dest_rd_atomic = shape_.reads;
    change.values.min_rnr_timer = shape_.min_rnr_timer;
    return change;
}

Change Endpoint::to_rts() const
{
    Change change{{}, IBV_QP_STATE | IBV_QP_SQ_PSN};

    if (shape_.type == IBV_QPT_XRC_RECV)
        change.mask |= IBV_QP_TIMEOUT;
    if (shape_.type == IBV_QPT_RC || shape_.type == IBV_QPT_XRC_SEND)
        change.mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    change.values.qp_state = IBV_QPS_RTS;
    change.values.timeout = shape_.timeout;
    change.values.retry_cnt = 7;
    change.values.rnr_retry = shape_.rnr_retry;
    change.values.max_rd_atomic = shape_.reads;
    return change;
}

void Endpoint::join(const QpAddress &peer) const
{
    modify(to_rtr(peer));
    modify(to_rts());
}

int Endpoint::try_modify(Change change) const
{
    return ibv_modify_qp(qp(), &change.values, change.mask);
}

void Endpoint::modify(const Change &change) const
{
    succeed(try_modify(change), "ibv_modify_qp");
}

void Endpoint::move_to(ibv_qp_state state) const
{
    Change change{{}, IBV_QP_STATE};

    change.values.qp_state = state;
    modify(change);
}

int Endpoint::try_post(Requests requests) const
{
    return shape_.wr_calls ? post_by_wr_calls(qp(), requests) : post_as_list(qp(), std::move(requests));
}

int Endpoint::try_receive(std::uint64_t id, Sges sges) const
{
    ibv_recv_wr request{id, nullptr, sges.data(), static_cast<int>(sges.size())};
    ibv_recv_wr *refused = nullptr;

    return ibv_post_recv(qp(), &request, &refused);
}

void Endpoint::post(Requests requests) const
{
    succeed(try_post(std::move(requests)), "ibv_post_send");
}

void Endpoint::receive(std::uint64_t id, Sges sges) const
{
    succeed(try_receive(id, std::move(sges)), "ibv_post_recv");
}

ibv_wc Endpoint::expect_send(std::uint64_t id, ibv_wc_status status) const
{
    return expect_completion(qp(), send_cq(), id, status);
}

ibv_wc Endpoint::expect_receive(std::uint64_t id, std::size_t length) const
{
    return expect_arrival({id, IBV_WR_SEND}, length);
}

ibv_wc Endpoint::expect_arrival(const Request &request, std::size_t length) const
{
    const ibv_wc done = expect_completion(qp(), recv_cq(), request.id, IBV_WC_SUCCESS);
    const unsigned flags = (has_immediate(request.opcode) ? IBV_WC_WITH_IMM : 0) |
                           (request.opcode == IBV_WR_SEND_WITH_INV ? IBV_WC_WITH_INV : 0) |
                           (shape_.type == IBV_QPT_UD ? IBV_WC_GRH : 0);

    require(done.opcode == (is_write(request.opcode) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV),
            "a receive completed with opcode ", done.opcode);
    require(done.byte_len == length, "received ", done.byte_len, " bytes, not ", length);
    require(done.wc_flags == flags, "a receive has the flags ", done.wc_flags, ", not ", flags);
    require(!has_immediate(request.opcode) || done.imm_data == request.immediate,
            "the immediate data changed");
    require(request.opcode != IBV_WR_SEND_WITH_INV || done.invalidated_rkey == request.remote.key,
            "a receive names the wrong key as invalidated");
    return done;
}

ibv_wc Endpoint::expect_failed_receive(std::uint64_t id, ibv_wc_status status) const
{
    return expect_completion(qp(), recv_cq(), id, status);
}

void Endpoint::expect_no_completions() const
{
    for (ibv_cq *cq : {send_cq(), recv_cq()}) {
        if (const auto done = poll_completion(cq))
            fail("unexpected completion of ", done->wr_id, ": ", ibv_wc_status_str(done->status));
    }
}

void Endpoint::expect_quiet() const
{
    std::this_thread::sleep_for(moment);
    expect_no_completions();
}

void Endpoint::expect_state(ibv_qp_state state) const
{
    const ibv_qp_state found = attributes().qp_state;

    require(found == state, "the QP is in state ", found, ", not ", state);
}

void Endpoint::await_error() const
{
    await("the QP to be in error", [&] { return attributes().qp_state == IBV_QPS_ERR; });
}

void Endpoint::expect_broken() const
{
    if (!by_hand())
        await_disconnection();
    await_error();
    expect_no_completions();
}

void Endpoint::notice_peer_gone() const
{
    constexpr std::uint64_t probe_id = 0xffff'0000'0000'0002;

    if (by_hand()) {
        const auto start = Clock::now();

        expect_state(IBV_QPS_RTS);
        post({probe_id, IBV_WR_RDMA_WRITE});
        expect_send(probe_id, IBV_WC_RETRY_EXC_ERR);

        const auto waited = Clock::now() - start;

        // A program that is ending needs the time to collect its other completions.
        require(waited >= 250ms, "given up after ", waited / 1ms, " ms");
    } else {
        await_disconnection();
    }
    await_error();
}

} // namespace verbs_test
