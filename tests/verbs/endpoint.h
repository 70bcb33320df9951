// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// One end of a connection: a QP with a protection domain and CQs of its own.
#pragma once

#include <optional>

#include "cm.h"
#include "device.h"
#include "request.h"

namespace verbs_test {

constexpr std::uint32_t default_qkey = 0x1234'5678;

struct Shape {
    std::uint32_t depth = 64;
    std::uint32_t inline_bytes = 0;
    std::uint8_t reads = 8; // outstanding, in each direction
    std::uint8_t traffic_class = 0;
    bool wr_calls = false;     // post with ibv_wr_*
    bool atomic_write = false; // among those calls

    // To use in place of the QP's own.
    ibv_pd *pd = nullptr;
    ibv_cq *cq = nullptr;
    ibv_srq *srq = nullptr;
    ibv_xrcd *xrcd = nullptr; // of an XRC target

    // rdma_cm has no say in the rest.
    bool by_hand = false;
    ibv_qp_type type = IBV_QPT_RC;
    unsigned rights = atomic_rights;
    std::uint8_t timeout = 21; // 69 s with all the retries
    std::uint8_t rnr_retry = 7;
    std::uint8_t min_rnr_timer = 12;
    ibv_rate static_rate = IBV_RATE_MAX;
};

// What two programs tell each other in order to connect by hand.
struct QpAddress {
    ibv_gid gid;
    std::uint32_t number;
};

// The arguments of ibv_modify_qp().
struct Change {
    ibv_qp_attr values;
    int mask;
};

class Endpoint {
public:
    // Ready to connect.
    Endpoint(const Host &self, const Host &peer, std::uint16_t port, const Shape &shape);
    // Ready to accept.
    Endpoint(CmId request, const Shape &shape);
    // In INIT, ready to join a peer by hand. A UD QP is in RTS.
    explicit Endpoint(const Device &device, const Shape &shape = {});
    Endpoint(const Endpoint &) = delete;
    Endpoint &operator=(const Endpoint &) = delete;
    ~Endpoint() = default;

    [[nodiscard]] ibv_context *context() const { return by_hand() ? device_->context() : id_->verbs; }
    [[nodiscard]] ibv_device_attr limits() const;
    [[nodiscard]] ibv_pd *pd() const { return pd_ ? pd_.get() : shape_.pd; }
    [[nodiscard]] Pd other_pd() const;
    [[nodiscard]] ibv_cq *send_cq() const { return send_cq_ ? send_cq_.get() : shape_.cq; }
    [[nodiscard]] ibv_cq *recv_cq() const { return recv_cq_ ? recv_cq_.get() : shape_.cq; }
    [[nodiscard]] ibv_qp *qp() const { return by_hand() ? own_qp_.get() : id_->qp; }
    [[nodiscard]] ibv_qp_attr attributes() const;
    [[nodiscard]] bool by_hand() const { return device_ != nullptr; }
    // Whether the QP follows InfiniBand's rules, by which it outlives its peer's.
    [[nodiscard]] bool is_like_infiniband() const { return by_hand() || is_roce(context()); }
    // Whether success means that the peer has placed the data.
    [[nodiscard]] bool confirms_placement() const
    {
        return shape_.type == IBV_QPT_RC && (by_hand() || has_ib_cm(context()));
    }

    // Through rdma_cm.
    [[nodiscard]] rdma_event_channel *events() const { return channel_.get(); }
    void connect(const std::string &private_data = "") const;
    void accept(const std::string &private_data = "") const;
    void disconnect() const;
    // On RoCE, the QP is flushed only if the program answers that event by disconnecting.
    void await_disconnection() const;

    // By hand.
    [[nodiscard]] const Device &device() const { return *device_; }
    [[nodiscard]] QpAddress address() const { return {device_->gid(), qp()->qp_num}; }
    [[nodiscard]] Change to_init() const;
    [[nodiscard]] Change to_rtr(const QpAddress &peer) const;
    [[nodiscard]] Change to_rts() const;
    void join(const QpAddress &peer) const;

    [[nodiscard]] int try_modify(Change change) const;
    void modify(const Change &change) const;
    void move_to(ibv_qp_state state) const;
    void move_to_error() const { move_to(IBV_QPS_ERR); }
    void destroy_qp();

    // The requests go in one call. The try_ forms return the error number.
    void post(Requests requests) const;
    void post(Request request) const { post(std::vector{std::move(request)}); }
    void receive(std::uint64_t id, Sges sges) const;
    [[nodiscard]] int try_post(Requests requests) const;
    [[nodiscard]] int try_receive(std::uint64_t id, Sges sges) const;

    // Each takes the next completion of its queue, and returns it.
    ibv_wc expect_send(std::uint64_t id, ibv_wc_status status = IBV_WC_SUCCESS) const;
    ibv_wc expect_receive(std::uint64_t id, std::size_t length) const;
    // Of the receive that this request of the peer's took, and which has the same id.
    ibv_wc expect_arrival(const Request &request, std::size_t length) const;
    ibv_wc expect_failed_receive(std::uint64_t id, ibv_wc_status status = IBV_WC_WR_FLUSH_ERR) const;
    void expect_no_completions() const;
    // The same, once they have had time to come.
    void expect_quiet() const;

    ibv_event_type next_async_event() const { return mailbox_.next(context()); }
    void expect_async_event(ibv_event_type type) const { mailbox_.expect(context(), type); }
    void expect_no_async_event() const { mailbox_.expect_empty(context()); }
    void expect_state(ibv_qp_state state) const;
    void await_error() const;
    // The connection has ended, and every completion has been taken.
    void expect_broken() const;
    // Finds out that the peer's QP is gone: from rdma_cm, or else from a request, which fails.
    void notice_peer_gone() const;

private:
    void create_qp();
    [[nodiscard]] rdma_conn_param parameters(const std::string &private_data) const;

    Host host_;
    Shape shape_;
    const Device *device_ = nullptr;
    mutable Mailbox mailbox_;
    CmChannel channel_;
    CmId id_;
    Pd pd_;
    CqChannel cq_channel_;
    Cq send_cq_;
    Cq recv_cq_;
    CmQp cm_qp_;
    Qp own_qp_;
};

std::optional<ibv_wc> poll_completion(ibv_cq *cq);
ibv_wc next_completion(ibv_cq *cq);
void expect_cq_event(const Endpoint &end, ibv_cq *cq);

} // namespace verbs_test
