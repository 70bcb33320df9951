// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Takes rdma_cm's requests to one address, with a socket on each interface that serves it, so that
// even the handshake keeps to that. All calls need the lock.
#pragma once

#include "userspace/cm/passive.h"
#include "userspace/cm/port_mapper.h"
#include "userspace/sched/process.h"

namespace zwarp::user {

struct ListenAddress {
    Address address;
    std::optional<bool> one_family;
    uint8_t traffic_class = 0;
};

class CmListener final : public Task {
public:
    CmListener(const ListenAddress &where, Listener::Handler handler);
    ~CmListener() override;

    // Follows the interfaces, which may be made again with another index.
    void run() override;
    // Takes the mapper's port wherever another holder has left it. Returns whether it has them all.
    bool find_mappers();

private:
    struct OnInterface {
        OnInterface(Socket bound, const BindAddress &where, const Listener::Handler &handler);

        Socket socket;
        std::shared_ptr<PortMapper> mapper;
        Listener listener;
    };

    void open(int interface);

    ListenAddress where_;
    Listener::Handler handler_;
    unsigned generation_ = process::generation();
    std::map<int, OnInterface> sockets_; // by the index of their interface
    bool serves_all_ = false;            // the kernel would not bind its socket to an interface
};

} // namespace zwarp::user
