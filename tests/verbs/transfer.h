// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Moves one buffer from one end to the other, by any of the three operations.
#pragma once

#include <array>

#include "link.h"

namespace verbs_test {

inline constexpr std::array operations{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND};

// Two zwarp ends send this much or more by reference.
constexpr std::size_t by_reference = 32 * kib;

// Where in their pages the two buffers start.
struct Offsets {
    std::size_t source = 0;
    std::size_t target = 0;
};

class Transfer {
public:
    Transfer(const Endpoint &from, const Endpoint &to, std::size_t size, Offsets offsets = {});

    // Fills the source anew, and posts the receive if the operation needs one.
    [[nodiscard]] Request prepare(ibv_wr_opcode opcode, std::uint64_t id = 1);
    void start(ibv_wr_opcode opcode);
    // Overwrites the source the moment the completion allows it.
    void complete() const;
    void verify() const;
    void run(ibv_wr_opcode opcode);

    [[nodiscard]] const Endpoint &requester() const { return opcode_ == IBV_WR_RDMA_READ ? to_ : from_; }

    Region source;
    Region target;
    // Of the data that should arrive.
    std::size_t phase = 0;

private:
    const Endpoint &from_;
    const Endpoint &to_;
    ibv_wr_opcode opcode_ = IBV_WR_SEND;
    std::uint64_t id_ = 0;
};

} // namespace verbs_test
