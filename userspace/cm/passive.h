// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The passive side of MPA start-up. All calls need the lock.
#pragma once

#include <functional>
#include <memory>

#include "userspace/sock.h"

namespace zwarp::user {

constexpr auto startup_time = ZW_STARTUP_TIME * 1ms;

// A connection that has come in. Unless it is answered, it is rejected when it goes.
struct Caller {
    Caller(Socket accepted, const Address &from);
    ~Caller();
    Caller(const Caller &) = delete;
    Caller &operator=(const Caller &) = delete;

    zw_negotiated accept(const zw_mpa_params &mpa_params);
    void reject(const zw_mpa_params &mpa_params);

    Socket socket;
    Address remote;
    Time since = Clock::now();
    zw_startup peer{};
    zw_startup_result result = ZW_STARTUP_MORE;
};

// Reads the requests that come to a listening socket.
class Acceptor final : public Task {
public:
    using Handler = std::function<void(std::unique_ptr<Caller>)>;

    // Makes the socket listen. The handler must not destroy the acceptor.
    Acceptor(const Socket &socket, Handler handler);
    ~Acceptor() override;
    Acceptor(const Acceptor &) = delete;
    Acceptor &operator=(const Acceptor &) = delete;

    void run() override;

private:
    void admit(Time now);
    bool make_room(Time now);

    const Socket &socket_;
    Handler handler_;
    std::list<std::unique_ptr<Caller>> line_; // oldest first
};

} // namespace zwarp::user
