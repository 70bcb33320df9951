// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Moves one buffer from one end to the other, by any operation that can.
#pragma once

#include <array>

#include "link.h"

namespace verbs_test {

inline constexpr std::array operations{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND};
inline constexpr std::array immediate_operations{IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND_WITH_IMM};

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
    // The same in two steps, for a receive that comes late.
    [[nodiscard]] Request prepare_request(ibv_wr_opcode opcode, std::uint64_t id = 1);
    void post_receive() const;
    void start(ibv_wr_opcode opcode);
    // Overwrites the source the moment the completion allows it.
    void complete() const;
    void verify() const;
    // The part of that which sends nothing.
    void verify_arrival() const;
    void run(ibv_wr_opcode opcode);

    [[nodiscard]] const Endpoint &requester() const
    {
        return request_.opcode == IBV_WR_RDMA_READ ? to_ : from_;
    }

    Region source;
    Region target;
    // Of the data that should arrive.
    std::size_t phase = 0;

private:
    [[nodiscard]] bool takes_receive() const;

    const Endpoint &from_;
    const Endpoint &to_;
    Request request_{0, IBV_WR_SEND};
};

// Checks a Read, a Write and a Send in each direction.
void exercise(const Endpoint &one, const Endpoint &other, std::size_t size = 1001);

} // namespace verbs_test
