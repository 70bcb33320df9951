// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/base/signals.h"

#include <pthread.h>
#include <unistd.h>

#include <cstring>
#include <initializer_list>
#include <utility>

namespace zwarp::sockets {
namespace {

[[gnu::tls_model("initial-exec")]] thread_local const sigset_t *innermost;
[[gnu::tls_model("initial-exec")]] thread_local bool is_in_handler, has_called;
// The last mask that was seen outside a handler. The first thread starts with an empty one.
[[gnu::tls_model("initial-exec")]] thread_local sigset_t usual_mask;
// The address of the innermost InHandler, or 0.
[[gnu::tls_model("initial-exec")]] thread_local volatile uintptr_t handler_frame;

bool has_handler(int number, struct sigaction &action)
{
    return sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_DFL &&
           action.sa_handler != SIG_IGN;
}

// For a handler that was installed by a bare system call. Most run with their signal blocked.
bool suggests_handler(const sigset_t &mask)
{
    if (!std::exchange(has_called, true) && gettid() != getpid())
        usual_mask = mask;
    if (memcmp(&mask, &usual_mask, sizeof(mask)) == 0)
        return false;
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action {};

        if (sigismember(&mask, number) == 1 && sigismember(&usual_mask, number) == 0 &&
            has_handler(number, action))
            return true;
    }
    usual_mask = mask;
    return false;
}

// A call from higher up the stack, or from off the alternate one, shows that longjmp() has left it.
bool is_below_handler(uintptr_t address)
{
    stack_t alternate{};

    if (address >= handler_frame)
        return false;
    sigaltstack(nullptr, &alternate);
    return (alternate.ss_flags & SS_ONSTACK) != 0 ||
           handler_frame - reinterpret_cast<uintptr_t>(alternate.ss_sp) >= alternate.ss_size;
}

// The stack comes first, or a handler's mask would be taken for the usual one.
bool is_called_by_handler(const sigset_t &mask)
{
    if (is_below_handler(reinterpret_cast<uintptr_t>(&mask)) || suggests_handler(mask))
        return true;
    handler_frame = 0;
    return false;
}

} // namespace

InHandler::InHandler() : outer_(handler_frame)
{
    handler_frame = reinterpret_cast<uintptr_t>(this);
}

InHandler::~InHandler()
{
    handler_frame = outer_;
}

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
    was_in_handler_ = std::exchange(is_in_handler, is_called_by_handler(mask_));
}

bool SignalsHeld::may_be_in_handler()
{
    return is_in_handler;
}

SignalsHeld::~SignalsHeld()
{
    is_in_handler = was_in_handler_;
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
            has_handler(number, action) && !(may_restart && (action.sa_flags & SA_RESTART) != 0))
            return true;
    }
    return false;
}

} // namespace zwarp::sockets
