// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The sockets of the active side of MPA start-up; core/mpa_connect.h takes the steps. All calls need
// the lock.
#pragma once

#include "userspace/device/device.h"

namespace zwarp::user {

// What an end that looks like RoCE asks the other host's port mapper for, before it connects.
struct Lookup {
    zw_port_space space;
    bool roce_only;  // no iWARP listener will do
    bool frees_port; // the source port need be TCP's only for such a listener
};

inline bool has_reply(const zw_connect &active)
{
    return active.result == ZW_STARTUP_DONE || active.result == ZW_STARTUP_REJECTED;
}

struct Active : zw_connect {
    // The owner is woken whenever advance() should be called.
    Active(Task &owner, Device &device, const Route &way, Socket port_holder = {});
    Active(const Active &) = delete;
    Active &operator=(const Active &) = delete;

    // It ends with the QP, if it has one.
    void start(const zw_qp *for_qp, zw_connect_kind how, const zw_mpa_params &wanted,
               std::optional<Lookup> lookup = {});
    // Returns EINPROGRESS, another errno value, or 0 once the socket is a connection.
    int advance();
    [[nodiscard]] zw_negotiated negotiated() const;

    Task &owner;
    Route route;
    Socket socket;
    std::array<Socket, 2> mappers; // of the latest request, and of the one before
    bool frees_port = false;
    bool asks_here = false; // the listener is on this host, so no datagram need be sent
    std::vector<u8> answer;
};

} // namespace zwarp::user
