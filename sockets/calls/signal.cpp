// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The calls that install signal handlers. A handler need leave no trace in the signal mask, so each is
// entered through a function that tells the layer.
#include <algorithm>
#include <utility>

#include "sockets/calls/calls.h"

namespace zwarp::sockets {
namespace {

// One that takes only the number ignores the other arguments.
using Handler = void (*)(int, siginfo_t *, void *);

// A handler keeps its slot for good. The kernel's action then names it, so it cannot run with the flags
// or the mask of another that it is replacing.
constexpr size_t slots = 128;
constinit std::array<std::atomic<Handler>, slots> handlers{};

template <size_t slot>
void enter(int number, siginfo_t *info, void *context)
{
    const InHandler in_handler;

    handlers[slot].load()(number, info, context);
}

constexpr auto entries = []<size_t... slot>(std::index_sequence<slot...>)
{
    return std::array<Handler, slots>{enter<slot>...};
}
(std::make_index_sequence<slots>());

// For the program to see its own handler.
void unwrap(struct sigaction &action)
{
    if (const auto *entry = std::ranges::find(entries, action.sa_sigaction); entry != entries.end())
        action.sa_sigaction = handlers[entry - entries.begin()];
}

// With no slot left, a handler is known only by the signal mask.
void wrap(struct sigaction &action)
{
    for (const sighandler_t disposition : {SIG_DFL, SIG_IGN, SIG_ERR, SIG_HOLD})
        if (action.sa_handler == disposition)
            return;
    unwrap(action);
    for (size_t slot = 0; slot < slots; slot++) {
        Handler owner = nullptr;

        if (handlers[slot].compare_exchange_strong(owner, action.sa_sigaction) ||
            owner == action.sa_sigaction) {
            action.sa_sigaction = entries[slot];
            return;
        }
    }
}

// The C library chooses the flags and the mask, and does not go through sigaction().
sighandler_t install(sighandler_t (*original)(int, sighandler_t), int number, sighandler_t handler)
{
    struct sigaction action {};

    action.sa_handler = handler;
    wrap(action);
    action.sa_handler = original(number, action.sa_handler);
    unwrap(action);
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
    struct sigaction ours {};

    if (action != nullptr) {
        ours = *action;
        wrap(ours);
        action = &ours;
    }

    const int result = ORIGINAL(sigaction)(number, action, before);

    if (result == 0 && before != nullptr)
        unwrap(*before);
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
