// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Gives a stream's frames to TCP. All calls need the QP's poll group locked.
#pragma once

#include <vector>

#include "userspace/net/sock.h"

namespace zwarp::user {

class Batch;

class Output {
public:
    // Sends one batch, after what is left of the last. Returns whether the core has more at once.
    // If it is corked, TCP keeps it until the next batch or uncork(), or until the socket is closed.
    bool transmit(const Socket &socket, zw_qp &core, bool cork = false);
    void uncork(const Socket &socket);
    [[nodiscard]] bool is_corked() const { return corked_; }
    // Queues the last frames of a closing stream.
    void finish(const Socket &socket, zw_qp &core);
    // Returns whether all that was left has gone.
    bool push(const Socket &socket);

    [[nodiscard]] size_t unsent() const { return rest_.size() - rest_sent_; }
    // The position up to which the peer's TCP has had the stream.
    [[nodiscard]] uint64_t acknowledged(const Socket &socket) const;

    // Once this is set, frames are dropped.
    int error = 0;

private:
    void send_batch(Batch &filled, bool cork = false);
    size_t note(ssize_t result);

    std::vector<u8> rest_; // what TCP had no room for
    size_t rest_sent_ = 0;
    uint64_t given_ = 0; // to TCP, in all
    bool corked_ = false;
};

} // namespace zwarp::user
