// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// rdma_cm's ports as on RoCE, where they are apart from TCP's. They are names of abstract sockets,
// which last as long as their process, and which every process of the namespace can look up
// without the holder's help. Unless it says otherwise, a function here needs the lock.
#pragma once

#include <functional>

#include "userspace/net/sock.h"

namespace zwarp::user {

class PortClaim final : public Task {
public:
    // With `both_families`, IPv6's wildcard stands for IPv4's too. Refuses a port that is taken.
    PortClaim(zw_port_space space, const Address &address, bool both_families);

    // Tells callers of the TCP port at which the holder listens.
    void publish(uint16_t tcp_port);
    void run() override;

    // A TCP socket wants the port of the same number.
    std::function<void()> give_way;

private:
    std::vector<std::string> names_;
    std::vector<Socket> sockets_, digits_;
    uint16_t published_ = 0;
};

// The TCP port of the listener for that address, or 0.
uint16_t find_listener(zw_port_space space, const Address &address);

// Has this user's listeners let go of a TCP address, and returns whether any has. Not under the lock.
bool ask_to_give_way(const Address &address);

} // namespace zwarp::user
