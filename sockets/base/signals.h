// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// No handler runs while its thread is inside the layer, so a handler can use any socket.
#pragma once

#include <csignal>

#include "sockets/base/system.h"

namespace zwarp::sockets {

// Blocks all but those of faults, and stores the mask that was in force unless `before` is null.
void hold_signals(sigset_t *before);

class SignalsHeld : NonCopyable {
public:
    SignalsHeld();
    ~SignalsHeld();

    // The mask that the thread had when it entered the layer.
    static const sigset_t &programs_mask();
    // Whether a signal that has been held back would interrupt a call, which SA_RESTART may prevent.
    static bool would_interrupt(bool may_restart);
    // The verbs libraries call malloc(), so such a thread leaves them to the layer's own.
    static bool may_be_in_handler();

private:
    sigset_t mask_{};
    const sigset_t *outer_;
    bool was_in_handler_;
};

// On the stack of each handler.
class InHandler : NonCopyable {
public:
    InHandler();
    ~InHandler();

private:
    const uintptr_t outer_;
};

// Handlers run meanwhile, so the thread must not have the lock.
class SignalsAllowed : NonCopyable {
public:
    SignalsAllowed() { pthread_sigmask(SIG_SETMASK, &SignalsHeld::programs_mask(), nullptr); }
    ~SignalsAllowed() { hold_signals(nullptr); }
};

} // namespace zwarp::sockets
