// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/signals.h"

#include <pthread.h>

#include <initializer_list>
#include <utility>

namespace zwarp::sockets {
namespace {

[[gnu::tls_model("initial-exec")]] thread_local const sigset_t *innermost;

} // namespace

void hold_signals(sigset_t *before)
{
    sigset_t held;

    sigfillset(&held);
    // A fault cannot wait, and a program may handle those in its own buffers.
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS})
        sigdelset(&held, fault);
    pthread_sigmask(SIG_BLOCK, &held, before);
}

SignalsHeld::SignalsHeld()
{
    hold_signals(&mask_);
    outer_ = std::exchange(innermost, &mask_);
}

SignalsHeld::~SignalsHeld()
{
    innermost = outer_;
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
}

const sigset_t &SignalsHeld::programs_mask()
{
    return *innermost;
}

bool SignalsHeld::would_interrupt(bool may_restart)
{
    sigset_t pending{};

    if (sigpending(&pending) != 0 || sigisemptyset(&pending) != 0)
        return false;
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action {};

        if (sigismember(&pending, number) == 1 && sigismember(innermost, number) == 0 &&
            sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN && !(may_restart && (action.sa_flags & SA_RESTART) != 0))
            return true;
    }
    return false;
}

SignalsAllowed::SignalsAllowed()
{
    pthread_sigmask(SIG_SETMASK, innermost, nullptr);
}

SignalsAllowed::~SignalsAllowed()
{
    hold_signals(nullptr);
}

} // namespace zwarp::sockets
