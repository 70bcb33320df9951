// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A listener whose port is apart from TCP's. It takes the TCP port of its number while that is free,
// for iWARP's callers. Otherwise it takes another, which port mappers name. All calls need the lock.
#pragma once

#include "userspace/cm/listen.h"
#include "userspace/cm/port_space.h"

namespace zwarp::user {

class RoceListener final : public Task {
public:
    RoceListener(PortClaim &claim, zw_port_space space, const ListenAddress &where, zw_ports range,
                 Listener::Handler handler);
    ~RoceListener() override { claim_.give_way = nullptr; }

    // Tries again for the TCP port, and for the mapper's.
    void run() override;

private:
    int open(std::optional<CmListener> &listener, uint16_t port);
    void move_aside();

    PortClaim &claim_;
    bool wants_named_;
    ListenAddress where_;
    zw_ports range_;
    Listener::Handler handler_;
    unsigned generation_ = process::generation();
    std::optional<CmListener> named_, mapped_;
    uint16_t port_ = where_.address.port(); // that callers are told of
    Time next_try_;
};

} // namespace zwarp::user
