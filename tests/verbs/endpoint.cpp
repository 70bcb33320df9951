// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "endpoint.h"

#include <algorithm>

#include "check.h"

namespace verbs_test {
namespace {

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

const char *name_of(ibv_wr_opcode opcode)
{
    if (opcode == IBV_WR_RDMA_WRITE)
        return "write";
    return opcode == IBV_WR_RDMA_READ ? "read" : "send";
}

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

Endpoint::Endpoint(const Host &self, const Host &peer, std::uint16_t port, const Shape &shape)
    : host_(self), reads_(shape.reads)
{
    const Visit visit(self);
    sockaddr_storage from = self.socket_address(0);
    sockaddr_storage to = peer.socket_address(port);

    id_ = create_id(events());
    succeed(rdma_resolve_addr(id_.get(), reinterpret_cast<sockaddr *>(&from),
                              reinterpret_cast<sockaddr *>(&to), patience / 1ms),
            "rdma_resolve_addr");
    expect_event(events(), RDMA_CM_EVENT_ADDR_RESOLVED);
    succeed(rdma_resolve_route(id_.get(), patience / 1ms), "rdma_resolve_route");
    expect_event(events(), RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_qp(shape);
}

Endpoint::Endpoint(CmId request, const Shape &shape) : reads_(shape.reads), id_(std::move(request))
{
    succeed(rdma_migrate_id(id_.get(), events()), "rdma_migrate_id");
    create_qp(shape);
}

void Endpoint::create_qp(const Shape &shape)
{
    const auto sges = static_cast<std::uint32_t>(limits().max_sge);
    const auto create_cq = [&] {
        return Cq(
            created(ibv_create_cq(context(), static_cast<int>(2 * shape.depth), this, cq_channel_.get(), 0),
                    "ibv_create_cq"));
    };
    ibv_qp_init_attr wanted{};

    pd_ = other_pd();
    cq_channel_.reset(created(ibv_create_comp_channel(context()), "ibv_create_comp_channel"));
    send_cq_ = create_cq();
    recv_cq_ = create_cq();
    wanted.qp_context = this;
    wanted.send_cq = send_cq();
    wanted.recv_cq = recv_cq();
    wanted.cap = {shape.depth, shape.depth, sges, sges, shape.inline_bytes};
    wanted.qp_type = IBV_QPT_RC;
    succeed(rdma_create_qp(id_.get(), pd(), &wanted), "rdma_create_qp");
    qp_.reset(id_.get());
}

ibv_device_attr Endpoint::limits() const
{
    ibv_device_attr device{};

    succeed(ibv_query_device(context(), &device), "ibv_query_device");
    return device;
}

Pd Endpoint::other_pd() const
{
    return Pd(created(ibv_alloc_pd(context()), "ibv_alloc_pd"));
}

ibv_qp_attr Endpoint::attributes() const
{
    ibv_qp_attr now{};
    ibv_qp_init_attr initial{};

    succeed(ibv_query_qp(qp(), &now, IBV_QP_STATE | IBV_QP_CAP, &initial), "ibv_query_qp");
    return now;
}

rdma_conn_param Endpoint::parameters(const std::string &private_data) const
{
    rdma_conn_param offer{};

    offer.private_data = private_data.data();
    offer.private_data_len = static_cast<std::uint8_t>(private_data.size());
    offer.responder_resources = reads_;
    offer.initiator_depth = reads_;
    return offer;
}

void Endpoint::connect(const std::string &private_data) const
{
    // siw makes its socket in the caller's namespace.
    const Visit visit(host_);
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

void Endpoint::move_to_error() const
{
    ibv_qp_attr change{};

    change.qp_state = IBV_QPS_ERR;
    succeed(ibv_modify_qp(qp(), &change, IBV_QP_STATE), "ibv_modify_qp");
}

int Endpoint::try_post(std::vector<Request> requests) const
{
    std::vector<ibv_send_wr> chain(requests.size());
    ibv_send_wr *refused = nullptr;

    for (std::size_t i = 0; i < chain.size(); i++) {
        Request &request = requests[i];

        chain[i].wr_id = request.id;
        chain[i].next = i + 1 < chain.size() ? &chain[i + 1] : nullptr;
        chain[i].sg_list = request.local.data();
        chain[i].num_sge = static_cast<int>(request.local.size());
        chain[i].opcode = request.opcode;
        chain[i].send_flags = request.flags;
        chain[i].invalidate_rkey = request.remote.key;
        chain[i].wr.rdma = {request.remote.address, request.remote.key};
    }
    return ibv_post_send(qp(), chain.data(), &refused);
}

int Endpoint::try_receive(std::uint64_t id, Sges sges) const
{
    ibv_recv_wr request{id, nullptr, sges.data(), static_cast<int>(sges.size())};
    ibv_recv_wr *refused = nullptr;

    return ibv_post_recv(qp(), &request, &refused);
}

void Endpoint::post(std::vector<Request> requests) const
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
    const ibv_wc done = expect_completion(qp(), recv_cq(), id, IBV_WC_SUCCESS);

    require(done.opcode == IBV_WC_RECV, "a receive completed with opcode ", done.opcode);
    require(done.byte_len == length, "received ", done.byte_len, " bytes, not ", length);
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

// Endpoints on one device share its events, so each is filed with its owner.
ibv_event_type Endpoint::next_async_event()
{
    while (async_events_.empty()) {
        ibv_async_event event{};

        require(readable(context()->async_fd, patience / 1ms), "gave up waiting for an asynchronous event");
        succeed(ibv_get_async_event(context(), &event), "ibv_get_async_event");
        ibv_ack_async_event(&event);
        if (event.event_type >= IBV_EVENT_QP_FATAL && event.event_type <= IBV_EVENT_QP_ACCESS_ERR)
            static_cast<Endpoint *>(event.element.qp->qp_context)->async_events_.push_back(event.event_type);
    }

    const ibv_event_type type = async_events_.front();

    async_events_.pop_front();
    return type;
}

void Endpoint::expect_async_event(ibv_event_type type)
{
    const ibv_event_type got = next_async_event();

    require(got == type, "expected the event '", ibv_event_type_str(type), "', got '",
            ibv_event_type_str(got), "'");
}

void Endpoint::expect_broken() const
{
    expect_event(events(), RDMA_CM_EVENT_DISCONNECTED);
    await("the QP to be in error", [&] { return attributes().qp_state == IBV_QPS_ERR; });
    expect_no_completions();
}

} // namespace verbs_test
