// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the layer takes from the C library, in front of which it stands.
#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <concepts>
#include <cstdint>
#include <ctime>

#include "lib/error.h"
#include "lib/fd.h"

// The function that ours of the same name hides. The static has no guard, which a handler could re-enter.
#define ORIGINAL(name)                                                                                       \
    ([] {                                                                                                    \
        static constinit std::atomic<void *> original;                                                       \
        if (original == nullptr)                                                                             \
            original = dlsym(RTLD_NEXT, #name);                                                              \
        return reinterpret_cast<decltype(&::name)>(original.load());                                         \
    }())

namespace zwarp::sockets {

// Microseconds.
using Time = int64_t;
constexpr Time millisecond = 1000;
constexpr Time second = 1000 * millisecond;
constexpr Time never = INT64_MAX;

inline Time time_of(const timespec &span)
{
    constexpr Time century = Time{100} * 365 * 24 * 3600;

    return (span.tv_sec < century ? span.tv_sec : century) * second + (span.tv_nsec + 999) / 1000;
}

inline timespec timespec_of(Time time)
{
    return {time / second, time % second * 1000};
}

inline Time now()
{
    timespec time{};

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time_of(time);
}

// For a time-out as poll() takes it.
inline Time deadline_in(int milliseconds)
{
    return milliseconds < 0 ? never : milliseconds == 0 ? 0 : now() + milliseconds * millisecond;
}

// The reverse, rounded up.
inline int milliseconds_until(Time deadline)
{
    if (deadline == never || deadline == 0)
        return deadline == never ? -1 : 0;
    return static_cast<int>(std::clamp<Time>((deadline - now() + millisecond - 1) / millisecond, 0, INT_MAX));
}

inline bool has_passed(Time deadline)
{
    return deadline != never && now() >= deadline;
}

inline bool is_valid(const timespec *timeout)
{
    return timeout == nullptr ||
           (timeout->tv_sec >= 0 && timeout->tv_nsec >= 0 && timeout->tv_nsec < 1000 * second);
}

inline Time deadline_after(const timespec *timeout)
{
    return timeout != nullptr ? now() + time_of(*timeout) : never;
}

// Inside the layer a failure is minus its errno value.
template <std::signed_integral Result>
Result outcome_of(Result result)
{
    return result < 0 ? -errno : result;
}

template <std::signed_integral Result>
Result as_libc(Result outcome)
{
    if (outcome >= 0)
        return outcome;
    errno = static_cast<int>(-outcome);
    return -1;
}

class NonCopyable {
public:
    NonCopyable() = default;
    NonCopyable(const NonCopyable &) = delete;
    NonCopyable &operator=(const NonCopyable &) = delete;
};

// For a call that is no cancellation point, though those that make it up are.
class Uncancellable : NonCopyable {
public:
    Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
    ~Uncancellable() { pthread_setcancelstate(before_, nullptr); }

private:
    int before_ = 0;
};

} // namespace zwarp::sockets
