// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include "lib/ring/work_ring.h"

namespace zwarp {

// The ibv_wr_* calls, for a Qp that derives from ibv_qp_ex and has a SendRing
// named send_ring and a ring_doorbell().
template <typename Qp>
class ExtendedQp {
public:
    // Sets nothing past wr_abort unasked: in some releases libibverbs keeps its own data there.
    static void install(ibv_qp_ex &qp, uint64_t send_ops_flags)
    {
        if ((send_ops_flags & IBV_QP_EX_WITH_ATOMIC_WRITE) != 0)
            qp.wr_atomic_write = add_atomic_write;
        qp.wr_start = [](ibv_qp_ex *qp) { ring(qp).start(); };
        qp.wr_abort = [](ibv_qp_ex *qp) { ring(qp).abort(); };
        qp.wr_complete = [](ibv_qp_ex *qp) {
            return ring(qp).complete([qp] { static_cast<Qp *>(qp)->ring_doorbell(); });
        };
        install_operations(qp);
        install_setters(qp);
    }

private:
    static SendRing &ring(ibv_qp_ex *qp) { return static_cast<Qp *>(qp)->send_ring; }

    // The request exists only for the compiler, which stores its fields straight into the entry.
    template <typename Operands>
    [[gnu::flatten]] static void add(ibv_qp_ex *qp, ibv_wr_opcode opcode, Operands set_operands)
    {
        ibv_send_wr request{};

        request.wr_id = qp->wr_id;
        request.opcode = opcode;
        request.send_flags = qp->wr_flags;
        set_operands(request);
        ring(qp).add(request);
    }

    template <ibv_wr_opcode Opcode>
    static void add_rdma(ibv_qp_ex *qp, uint32_t rkey, uint64_t address, __be32 immediate)
    {
        add(qp, Opcode, [=](ibv_send_wr &request) {
            request.wr.rdma = {.remote_addr = address, .rkey = rkey};
            request.imm_data = immediate;
        });
    }

    template <ibv_wr_opcode Opcode>
    static void add_atomic(ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t operand, uint64_t swap)
    {
        add(qp, Opcode, [=](ibv_send_wr &request) {
            request.wr.atomic = {.remote_addr = address, .compare_add = operand, .swap = swap, .rkey = rkey};
        });
    }

    static void add_atomic_write(ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *word)
    {
        const ibv_data_buf piece{.addr = const_cast<void *>(word), .length = sizeof(uint64_t)};

        add_rdma<IBV_WR_ATOMIC_WRITE>(qp, rkey, address, 0);
        ring(qp).set_inline({&piece, 1});
    }

    template <ibv_wr_opcode Opcode>
    static void add_invalidating(ibv_qp_ex *qp, uint32_t rkey)
    {
        add(qp, Opcode, [=](ibv_send_wr &request) { request.invalidate_rkey = rkey; });
    }

    static void install_operations(ibv_qp_ex &qp)
    {
        qp.wr_send = [](ibv_qp_ex *qp) { add(qp, IBV_WR_SEND, [](ibv_send_wr &) {}); };
        qp.wr_send_imm = [](ibv_qp_ex *qp, __be32 immediate) {
            add(qp, IBV_WR_SEND_WITH_IMM, [=](ibv_send_wr &request) { request.imm_data = immediate; });
        };
        qp.wr_send_inv = add_invalidating<IBV_WR_SEND_WITH_INV>;
        qp.wr_local_inv = add_invalidating<IBV_WR_LOCAL_INV>;
        qp.wr_rdma_read = [](ibv_qp_ex *qp, uint32_t rkey, uint64_t address) {
            add_rdma<IBV_WR_RDMA_READ>(qp, rkey, address, 0);
        };
        qp.wr_rdma_write = [](ibv_qp_ex *qp, uint32_t rkey, uint64_t address) {
            add_rdma<IBV_WR_RDMA_WRITE>(qp, rkey, address, 0);
        };
        qp.wr_rdma_write_imm = add_rdma<IBV_WR_RDMA_WRITE_WITH_IMM>;
        qp.wr_atomic_cmp_swp = add_atomic<IBV_WR_ATOMIC_CMP_AND_SWP>;
        qp.wr_atomic_fetch_add = [](ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t addend) {
            add_atomic<IBV_WR_ATOMIC_FETCH_AND_ADD>(qp, rkey, address, addend, 0);
        };
        qp.wr_bind_mw = [](ibv_qp_ex *qp, ibv_mw *mw, uint32_t rkey, const ibv_mw_bind_info *range) {
            add(qp, IBV_WR_BIND_MW, [=](ibv_send_wr &request) {
                request.bind_mw = {.mw = mw, .rkey = rkey, .bind_info = *range};
            });
        };
        qp.wr_send_tso = [](ibv_qp_ex *qp, void *, uint16_t, uint16_t) { ring(qp).fail(EOPNOTSUPP); };
    }

    static void install_setters(ibv_qp_ex &qp)
    {
        qp.wr_set_sge = [](ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length) {
            const ibv_sge sge{.addr = address, .length = length, .lkey = lkey};

            ring(qp).set_list({&sge, 1});
        };
        qp.wr_set_sge_list = [](ibv_qp_ex *qp, size_t count, const ibv_sge *sges) {
            ring(qp).set_list({sges, count});
        };
        qp.wr_set_inline_data = [](ibv_qp_ex *qp, void *address, size_t length) {
            const ibv_data_buf piece{.addr = address, .length = length};

            ring(qp).set_inline({&piece, 1});
        };
        qp.wr_set_inline_data_list = [](ibv_qp_ex *qp, size_t count, const ibv_data_buf *pieces) {
            ring(qp).set_inline({pieces, count});
        };
        qp.wr_set_ud_addr = [](ibv_qp_ex *qp, ibv_ah *handle, uint32_t qp_num, uint32_t qkey) {
            ring(qp).set_destination(handle, qp_num, qkey);
        };
        qp.wr_set_xrc_srqn = [](ibv_qp_ex *qp, uint32_t number) { ring(qp).set_srq(number); };
    }
};

} // namespace zwarp
