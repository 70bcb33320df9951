// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Asking a peer's port mapper, and standing in for this host's. All calls need the lock.
#pragma once

#include <memory>
#include <optional>

#include "userspace/sock.h"

namespace zwarp::user {

// The listeners at one address and interface share it.
class PortMapper final : public Task {
public:
    PortMapper(Socket socket, const BindAddress &where);

    // Null if it cannot answer there, as when iwpmd or the module does.
    static std::shared_ptr<PortMapper> at(BindAddress where);

    void run() override;

private:
    Socket socket_;
    BindAddress where_;
};

class PortQuery {
public:
    // The owner is woken whenever advance() should be called.
    PortQuery(Task &owner, const Address &local, const Address &remote, int interface);

    // Returns the listener's port when it has just become known.
    std::optional<uint16_t> advance(bool call_failed);
    // Whether a call that has failed may yet be sent elsewhere.
    [[nodiscard]] bool is_awaited() const { return zw_query_is_awaited(&core_, elapsed()); }

private:
    [[nodiscard]] u32 elapsed() const { return (Clock::now() - since_) / 1ms; }
    void open();
    void ask();
    std::optional<uint16_t> take_answer();

    Task &owner_;
    Address local_, mapper_;
    int interface_;
    Socket socket_; // from the first request on
    Time since_ = Clock::now();
    zw_query core_{};
};

} // namespace zwarp::user
