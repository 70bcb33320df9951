// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// One end of a connection: a QP with a protection domain and CQs of its own.
#pragma once

#include <deque>
#include <optional>

#include "cm.h"
#include "region.h"

namespace verbs_test {

struct Shape {
    std::uint32_t depth = 64;
    std::uint32_t inline_bytes = 0;
    std::uint8_t reads = 8; // outstanding, in each direction
};

struct Request {
    std::uint64_t id;
    ibv_wr_opcode opcode;
    Sges local{};
    Remote remote{};
    unsigned flags = IBV_SEND_SIGNALED;
};

const char *name_of(ibv_wr_opcode opcode);

class Endpoint {
public:
    // Ready to connect.
    Endpoint(const Host &self, const Host &peer, std::uint16_t port, const Shape &shape);
    // Ready to accept.
    Endpoint(CmId request, const Shape &shape);
    Endpoint(const Endpoint &) = delete;
    Endpoint &operator=(const Endpoint &) = delete;
    ~Endpoint() = default;

    [[nodiscard]] ibv_context *context() const { return id_->verbs; }
    [[nodiscard]] ibv_device_attr limits() const;
    [[nodiscard]] ibv_pd *pd() const { return pd_.get(); }
    [[nodiscard]] Pd other_pd() const;
    [[nodiscard]] ibv_cq *send_cq() const { return send_cq_.get(); }
    [[nodiscard]] ibv_cq *recv_cq() const { return recv_cq_.get(); }
    [[nodiscard]] rdma_event_channel *events() const { return channel_.get(); }
    [[nodiscard]] ibv_qp *qp() const { return id_->qp; }
    [[nodiscard]] ibv_qp_attr attributes() const;

    void connect(const std::string &private_data = "") const;
    void accept(const std::string &private_data = "") const;
    void disconnect() const;
    void move_to_error() const;
    void destroy_qp() { qp_.reset(); }

    // The requests go in one call. The try_ forms return the error number.
    void post(std::vector<Request> requests) const;
    void post(Request request) const { post(std::vector{std::move(request)}); }
    void receive(std::uint64_t id, Sges sges) const;
    [[nodiscard]] int try_post(std::vector<Request> requests) const;
    [[nodiscard]] int try_receive(std::uint64_t id, Sges sges) const;

    // Each takes the next completion of its queue, and returns it.
    ibv_wc expect_send(std::uint64_t id, ibv_wc_status status = IBV_WC_SUCCESS) const;
    ibv_wc expect_receive(std::uint64_t id, std::size_t length) const;
    ibv_wc expect_failed_receive(std::uint64_t id, ibv_wc_status status = IBV_WC_WR_FLUSH_ERR) const;
    void expect_no_completions() const;

    ibv_event_type next_async_event();
    void expect_async_event(ibv_event_type type);
    // The connection has ended, and every completion has been taken.
    void expect_broken() const;

private:
    void create_qp(const Shape &shape);
    [[nodiscard]] rdma_conn_param parameters(const std::string &private_data) const;

    Host host_;
    std::uint8_t reads_;
    std::deque<ibv_event_type> async_events_;
    CmChannel channel_ = open_channel();
    CmId id_;
    Pd pd_;
    CqChannel cq_channel_;
    Cq send_cq_;
    Cq recv_cq_;
    CmQp qp_;
};

std::optional<ibv_wc> poll_completion(ibv_cq *cq);
ibv_wc next_completion(ibv_cq *cq);

} // namespace verbs_test
