// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The passive side of MPA start-up. All calls need the lock.
#pragma once

#include <functional>
#include <memory>

#include "userspace/net/sock.h"

namespace zwarp::user {

constexpr auto startup_time = ZW_STARTUP_TIME * 1ms;

// A connection that has come in. Unless it is answered, it is rejected when it goes.
struct Passive {
    Passive(Socket accepted, const Address &from);
    ~Passive();

    zw_negotiated accept(const zw_mpa_params &mpa_params);
    void reject(const zw_mpa_params &mpa_params);

    Socket socket;
    Address remote;
    Time since = Clock::now();
    zw_startup peer{};
    zw_startup_result result = ZW_STARTUP_MORE;
};

// Reads the requests that come to a listening socket.
class Listener final : public Task {
public:
    using Handler = std::function<void(std::unique_ptr<Passive>)>;

    // Makes the socket listen. The handler must not destroy the listener.
    Listener(const Socket &socket, Handler handler);
    ~Listener() override;

    void run() override;

private:
    void admit(Time now);
    bool make_room(Time now);

    const Socket &socket_;
    Handler handler_;
    std::list<std::unique_ptr<Passive>> line_; // oldest first
};

} // namespace zwarp::user
