// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The calls that install signal handlers. A handler need leave no trace in the signal mask, so each is
// entered through a function that tells the layer.
#include "sockets/calls/calls.h"

namespace zwarp::sockets {
namespace {

// The kernel passes all three arguments with or without SA_SIGINFO.
using Handler = void (*)(int, siginfo_t *, void *);

constinit std::array<std::atomic<Handler>, NSIG> handlers{};

void enter(int number, siginfo_t *info, void *context)
{
    const InHandler in_handler;

    handlers[number].load()(number, info, context);
}

// For the program to see its own handler.
void unwrap(struct sigaction &action, Handler wrapped)
{
    if (action.sa_sigaction == enter)
        action.sa_sigaction = wrapped;
}

bool is_function(sighandler_t handler)
{
    return handler != SIG_DFL && handler != SIG_IGN && handler != SIG_ERR && handler != SIG_HOLD;
}

// The C library chooses the flags and the mask, and does not go through sigaction().
sighandler_t install(sighandler_t (*original)(int, sighandler_t), int number, sighandler_t handler)
{
    if (number <= 0 || number >= NSIG)
        return original(number, handler);

    Handler wrapped = handlers[number];
    struct sigaction action {};

    action.sa_handler = handler;
    if (is_function(handler) && action.sa_sigaction != enter)
        wrapped = handlers[number].exchange(std::exchange(action.sa_sigaction, enter));
    action.sa_handler = original(number, action.sa_handler);
    unwrap(action, wrapped);
    return action.sa_handler;
}

// Handlers may call these two, but not dlsym().
[[gnu::constructor]] void find_originals()
{
    const int error = errno;

    sigaction(SIGKILL, nullptr, nullptr);
    signal(0, SIG_DFL);
    errno = error;
}

} // namespace

EXPORTED int sigaction(int number, const struct sigaction *action, struct sigaction *before) noexcept
{
    if (number <= 0 || number >= NSIG)
        return as_libc(-EINVAL);

    Handler wrapped = handlers[number];
    struct sigaction ours {};

    if (action != nullptr && is_function(action->sa_handler) && action->sa_sigaction != enter) {
        ours = *action;
        wrapped = handlers[number].exchange(std::exchange(ours.sa_sigaction, enter));
        action = &ours;
    }

    const int result = ORIGINAL(sigaction)(number, action, before);

    if (result == 0 && before != nullptr)
        unwrap(*before, wrapped);
    return result;
}

EXPORTED sighandler_t signal(int number, sighandler_t handler) noexcept
{
    return install(ORIGINAL(signal), number, handler);
}

EXPORTED [[gnu::alias("signal")]] sighandler_t bsd_signal(int number, sighandler_t handler) noexcept;
EXPORTED [[gnu::alias("signal")]] sighandler_t ssignal(int number, sighandler_t handler) noexcept;

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
EXPORTED sighandler_t sigset(int number, sighandler_t handler) noexcept
{
    return install(ORIGINAL(sigset), number, handler);
}

// This is signal() in a program that is compiled as strict ISO C.
EXPORTED sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept
{
    struct sigaction action {};

    action.sa_handler = handler;
    action.sa_flags = static_cast<int>(SA_NODEFER | SA_RESETHAND);
    if ((handler == SIG_ERR ? as_libc(-EINVAL) : sigaction(number, &action, &action)) != 0)
        return SIG_ERR;
    return action.sa_handler;
}

EXPORTED [[gnu::alias("__sysv_signal")]] sighandler_t sysv_signal(int number, sighandler_t handler) noexcept;

} // namespace zwarp::sockets
