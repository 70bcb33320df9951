// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How a call waits: it polls the CQs for a short while, and then sleeps until it is woken.
#pragma once

#include "sockets/stream/connection.h"

namespace zwarp::sockets {

// Signals stay held back while a call spins, so that one cannot pass without ending the wait.
class Spin : NonCopyable {
public:
    ~Spin();

    // Gives other threads a turn, and returns true, unless it is time to sleep. Needs the lock.
    bool again(bool is_worthwhile, Time deadline);

private:
    Time since_ = 0;
};

// Keeps the CQs armed, without the lock.
class Asleep : NonCopyable {
public:
    Asleep();
    ~Asleep();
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
