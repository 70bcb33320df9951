// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The way into the layer. Any number of threads may be inside, and only fork() needs it to itself.
// Every lock of the layer is taken inside, so a child finds none of them held.
#pragma once

#include "sockets/base/signals.h"
#include "sockets/base/system.h"

namespace zwarp::sockets {

// Meanwhile the thread cannot be cancelled, and its signals wait. It leaves errno as it was.
class Entered : NonCopyable {
public:
    Entered() { enter(); }
    ~Entered() { leave(); }

    // True in calls that come from the layer, from verbs below it, or from the handler of a fault.
    static bool by_this_thread();
    static void enter();
    static void leave();
    // Leaves without letting the thread be cancelled, and returns what come_back() needs.
    static int step_out();
    static void come_back(int cancel_state);

    // Waits until all other threads have left, and keeps them out.
    static void enter_alone();
    static void leave_alone(bool is_child);

private:
    const SignalsHeld signals_;
};

// No two threads of a process ever have the same, and none has 0.
using ThreadNumber = uint64_t;

// Only inside.
ThreadNumber this_thread();

} // namespace zwarp::sockets
