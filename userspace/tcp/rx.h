// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Takes a stream's bytes from TCP, and offers them to the core. All calls need the QP's poll group locked.
#pragma once

#include <array>

#include "userspace/base/spare.h"
#include "userspace/net/sock.h"

namespace zwarp::user {

class Input {
public:
    // Reads until the socket is empty or a budget is spent.
    void receive(const Socket &socket, zw_qp &core);
    // Offers again the frame that had to wait for a receive.
    void resume(zw_qp &core);

    bool ended = false;
    int error = 0; // why, unless the peer closed

private:
    using Buffer = std::array<u8, 144 << 10>;

    [[nodiscard]] size_t worth_reading(const zw_qp &core, uint32_t direct) const;
    size_t read_once(const Socket &socket, zw_qp &core);
    void offer(zw_qp &core, uint32_t placed);

    Spare<Buffer>::Pointer buffer_; // only while it holds something
    size_t start_ = 0, end_ = 0;
    bool in_bulk_ = false; // the latest frame was a large one
};

} // namespace zwarp::user
