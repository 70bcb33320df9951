// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// MPA start-up on a socket: the calling side and the called side. All calls need the lock.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "userspace/cm/port_mapper.h"
#include "userspace/sock.h"

namespace zwarp::user {

constexpr auto startup_time = ZW_STARTUP_TIME * 1ms;

struct Route {
    Address local, remote;
    int interface = 0; // to leave by
    uint8_t traffic_class = 0;
    bool looped = false; // it leads back to the calling QP
    bool for_rdma_cm = false;
};

class Dial {
public:
    // The owner is woken whenever advance() should be called.
    Dial(Task &owner, const Route &route, const zw_mpa_params &mpa_params);
    Dial(const Dial &) = delete;
    Dial &operator=(const Dial &) = delete;

    // Returns EINPROGRESS, another errno value, or 0 once there is a result.
    int advance();
    [[nodiscard]] zw_negotiated negotiated() const;

    Route route; // a port mapper may change its remote port
    Socket socket;
    zw_startup peer{};
    zw_startup_result result = ZW_STARTUP_MORE;
    bool requested = false;

private:
    int start_connecting();
    int open();
    int send_request();
    int exchange();
    int exchange_or_redirect(PortQuery &query);
    int redial_later(int error);

    Task &owner_;
    zw_mpa_params wishes_;
    std::array<u8, ZW_PRIVATE_MAX> private_data_{};
    Time since_ = Clock::now();
    std::optional<Time> redial_;
    std::optional<PortQuery> query_;
    int outcome_ = EINPROGRESS; // of the exchange, while the query is awaited
};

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
