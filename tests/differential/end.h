// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A QP with its queues and memory, and traffic between two of them.
#pragma once

#include "trace.h"

namespace differential {

constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
// Each request of a batch has a slot of memory at each end. One more slot holds the data that is sent.
constexpr unsigned batch = 4, source_slot = batch, slot_size = 72 << 10, longest = 70000;
constexpr unsigned queue_depth = 15, max_sge = 3, max_inline = 64, mtu = 1024, grh_size = sizeof(ibv_grh);

struct Request {
    ibv_send_wr wr{};
    std::vector<ibv_sge> pieces;
};

struct End {
    // Without a PD, it makes one.
    explicit End(const Host &host, ibv_pd *given = nullptr);

    // Makes CQs, and an SRQ if asked to, for a QP.
    ibv_qp_init_attr queues(ibv_qp_type type, bool shared = false);
    void create_qp(ibv_qp_type type, bool shared = false);
    void address(ibv_ah_attr path, uint32_t qp_num, uint32_t qkey);

    uint8_t *slot(unsigned index) { return &memory[size_t{index} * slot_size]; }
    std::vector<ibv_sge> scatter(unsigned index, unsigned length);
    Request request(ibv_wr_opcode opcode, End &peer, unsigned index, unsigned length);
    bool post(Request request);
    void receive(unsigned index, std::vector<ibv_sge> pieces);
    void receive(unsigned index, unsigned length) { receive(index, scatter(index, length)); }

    // These print. A count is the number to wait for.
    void sent(unsigned count);
    ibv_wc received(unsigned count);
    void grh(ibv_wc completion, unsigned index);
    void query(const std::string &when, int mask) const;
    void events(const std::string &when, bool expected = false);
    void contents() const;
    // Its state, and the completions and events that are left. In ERR, it waits for the flush.
    void leftovers(const std::string &when, std::chrono::milliseconds limit = due);

    [[nodiscard]] ibv_qp_state state() const;

    const Host &host;
    Pd own_pd;
    ibv_pd *pd;
    std::vector<uint8_t> memory;
    Mr mr;
    CqChannel channel;
    Cq send_cq, recv_cq;
    Srq srq;
    Qp own_qp;
    Ah ah;
    ibv_qp *qp = nullptr;
    uint32_t peer_qp = 0, peer_qkey = 0;
    unsigned receives = 0; // that have not completed
    bool saw_last_wqe = false, signals_all = false, may_read = true;
};

// Runs a batch of random requests to their end.
void exchange(End &from, End &to);
void converse(End &one, End &other, unsigned batches);

} // namespace differential
