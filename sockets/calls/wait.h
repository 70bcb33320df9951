// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How a call waits: it polls the CQs for a short while, and then sleeps until it is woken.
#pragma once

#include "sockets/stream/connection.h"

namespace zwarp::sockets {

// Signals stay held back while a call spins, so that one cannot pass without ending the wait.
class Spin : NonCopyable {
public:
    ~Spin();

    // Polls until that finds work, or else gives other threads a turn. Returns false if it is time to sleep.
    template <typename Poll>
    bool again(bool is_worthwhile, Time deadline, Poll poll)
    {
        const Time start = now();

        if (!may_go_on(start, deadline) || !is_worthwhile)
            return false;
        do {
            if (poll())
                return true;
        } while (now() < start + turn);
        yield(start);
        return true;
    }

    // For one connection, whose lock the thread has.
    bool again(Connection &connection, Time deadline);

private:
    // How long a spinning thread keeps its lock and its CPU.
    static constexpr Time turn = 20;

    bool may_go_on(Time time, Time deadline);
    static void yield(Time turn_start);

    Time since_ = 0;
};

// Out of the layer, with the thread's CQs armed.
class Asleep : NonCopyable {
public:
    Asleep()
    {
        Cq::arm_listed();
        unlocked_.emplace(true);
    }

private:
    std::optional<Unlocked> unlocked_;
};

// The pauses of a blocking call on one connection.
class Wait {
public:
    // Returns 0 when it is worth looking again, or -EINTR or -EAGAIN as a socket call would.
    int pause(Connection &connection, uint32_t events, Time deadline);
    // Returns once what has been written is safe from the process's death, unless the flags or
    // TCP_CORK allow it to be held back. Nothing interrupts it, since the bytes cannot be taken back.
    void await_delivery(Connection &connection, int flags);

private:
    static int sleep(Connection &connection, uint32_t events, Time deadline, bool may_cancel);

    Spin spin_;
};

} // namespace zwarp::sockets
