// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A work request, and the two interfaces that can post it.
#pragma once

#include "region.h"

namespace verbs_test {

struct Request {
    std::uint64_t id;
    ibv_wr_opcode opcode;
    Sges local{};
    // Its key is also the one to invalidate, a window's new key, or a datagram's Q_Key.
    Remote remote{};
    unsigned flags = IBV_SEND_SIGNALED;
    std::uint32_t immediate = 0;
    // An atomic adds this, or compares with it.
    std::uint64_t operand = 0;
    std::uint64_t swap = 0;
    ibv_mw *window = nullptr;
    ibv_mw_bind_info binding{};
    ibv_ah *route = nullptr;
    std::uint32_t qp_num = 0;
    std::uint32_t srq_num = 0;
};

using Requests = std::vector<Request>;

const char *name_of(ibv_wr_opcode opcode);
bool is_write(ibv_wr_opcode opcode);
bool has_immediate(ibv_wr_opcode opcode);

// Each posts all the requests at once, and returns the error number.
int post_as_list(ibv_qp *qp, Requests requests);
int post_by_wr_calls(ibv_qp *qp, const Requests &requests);

// The ibv_wr_* calls that a QP of this type can have.
std::uint64_t wr_calls_of(ibv_qp_type type);

} // namespace verbs_test
