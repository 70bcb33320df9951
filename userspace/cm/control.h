// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What is left of rdma_cm's TCP connection when the QPs connect by hand: it carries the active side's
// last word, and each side's disconnect as the end of its stream. All calls need the lock.
#pragma once

#include <span>

#include "userspace/net/sock.h"

namespace zwarp::user {

class Control {
public:
    enum Message : u8 { none, ready_to_use, rejection, end };

    // The owner is woken whenever read() should be called.
    Control(Task &owner, Socket socket, unsigned peer_timeout);

    void send(Message message, std::span<const u8> private_data = {}) const;
    Message read();
    // That of the rejection that has been read.
    [[nodiscard]] std::span<const u8> private_data() const { return {&input_[header_size], input_[1]}; }

private:
    static constexpr size_t header_size = 2; // the message, and the length of its data

    Socket socket_;
    std::array<u8, header_size + UINT8_MAX> input_{};
    size_t received_ = 0;
};

} // namespace zwarp::user
