// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Takes rdma_cm's calls to one address, on one interface. All calls need the lock.
#pragma once

#include "userspace/startup.h"

namespace zwarp::user {

class Listener {
public:
    Listener(const BindAddress &where, uint8_t traffic_class, Acceptor::Handler handler);

    // False if it takes the calls of every interface, since the kernel would not bind it to one.
    [[nodiscard]] bool keeps_to_interface() const { return keeps_to_interface_; }

private:
    Socket socket_;
    bool keeps_to_interface_;
    std::shared_ptr<PortMapper> mapper_;
    std::optional<Acceptor> acceptor_;
};

} // namespace zwarp::user
