// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Which operations a QP can post, as sets with one bit for each ibv_wr_opcode.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace zwarp {

// ibv_create_qp_ex takes such a set.
static_assert(IBV_QP_EX_WITH_RDMA_WRITE == 1U << IBV_WR_RDMA_WRITE &&
              IBV_QP_EX_WITH_SEND_WITH_INV == 1U << IBV_WR_SEND_WITH_INV);

constexpr uint32_t sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
constexpr uint32_t writes = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
constexpr uint32_t local_operations = IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
constexpr uint32_t inline_operations = sends | writes | IBV_QP_EX_WITH_SEND_WITH_INV;
constexpr uint32_t all_operations = inline_operations | local_operations | IBV_QP_EX_WITH_RDMA_READ |
                                    IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

constexpr bool includes(uint32_t operations, uint32_t opcode)
{
    return opcode < 32 && (operations >> opcode & 1U) != 0;
}

// As InfiniBand allows. Empty for a type that zwarp lacks.
constexpr uint32_t operations_of(ibv_qp_type type)
{
    switch (type) {
    case IBV_QPT_RC:
        return all_operations;
    case IBV_QPT_UC:
        return sends | writes | local_operations;
    case IBV_QPT_UD:
        return sends;
    default:
        return 0;
    }
}

} // namespace zwarp
