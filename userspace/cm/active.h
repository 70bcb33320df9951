// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The sockets of the active side of MPA start-up; core/mpa_connect.h takes the steps. All calls need
// the lock.
#pragma once

#include "userspace/device/device.h"

namespace zwarp::user {

struct Qp;

struct Active : zw_connect {
    // The QP is woken whenever advance() should be called.
    Active(Qp &owner, const Route &way, zw_connect_kind how, const zw_mpa_params &wanted);
    Active(const Active &) = delete;
    Active &operator=(const Active &) = delete;

    // Returns EINPROGRESS, another errno value, or 0 once the QP has its connection.
    int advance();

    Qp &owner;
    Route route;
    Socket socket, mapper;
};

} // namespace zwarp::user
