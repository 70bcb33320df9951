// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How a call waits: it polls the CQs for a short while, and then sleeps until it is woken.
#pragma once

#include <csignal>

#include "sockets/connection.h"

namespace zwarp::sockets {

// Signals are held back while a call spins, so that one cannot pass without ending the wait.
class Spin {
public:
    Spin() = default;
    ~Spin();
    Spin(const Spin &) = delete;
    Spin &operator=(const Spin &) = delete;

    // Gives other threads a turn, and returns true, unless it is time to sleep. Needs the lock.
    bool again(bool is_worthwhile, Time deadline);
    // The thread's own mask, or nothing if it is in force.
    [[nodiscard]] const sigset_t *held_mask() const { return holds_signals_ ? &mask_ : nullptr; }
    // Whether a signal that has been held back would interrupt a call, which SA_RESTART may prevent.
    [[nodiscard]] bool is_interrupted(bool may_restart) const;
    // Handlers run here, so it must be called without the lock.
    void release_signals();

private:
    Time since_ = 0;
    sigset_t mask_{};
    bool holds_signals_ = false;
};

// Keeps the CQs armed, without the lock.
class Asleep {
public:
    Asleep();
    ~Asleep();
    Asleep(const Asleep &) = delete;
    Asleep &operator=(const Asleep &) = delete;
};

// The pauses of a blocking call on one connection. It is made before the lock is taken.
class Wait {
public:
    // Returns 0 when it is worth looking again, or -EINTR or -EAGAIN as a socket call would.
    int pause(Connection &connection, uint32_t events, Time deadline);

private:
    Spin spin_;
};

} // namespace zwarp::sockets
