// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The active side of start-up, on sockets whose every answer the test gives.
#pragma once

#include <deque>

#include "tests/core/host/base.h"

namespace zwarp::model {

struct Socket {
    int send_error = 0;
    Bytes sent;
    Bytes input;
    int after_input = -EAGAIN; // 0 is the end of the stream
};

struct Active : zw_connect {
    Active() : zw_connect{} {}

    Socket socket;
    std::deque<int> connect_errors; // of the next sockets; then 0
    std::vector<u16> ports;         // that were connected to
    bool was_last = false;
    int mapper_error = -EAGAIN; // once there is no more input
    std::vector<Bytes> mapper_sent;
    std::deque<Bytes> mapper_input;
};

} // namespace zwarp::model
