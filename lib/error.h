// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A refusal is thrown, and becomes an error code where it leaves the library.
#pragma once

#include <cerrno>
#include <new>

#include "lib/text.h"

namespace zwarp {

struct Refusal {
    int error;
    std::string why; // empty if the code says it all
};

// One line on standard error, unless there have been many just now.
void notice(const std::string &message) noexcept;

[[noreturn]] void refuse(int error, std::string why = {});

inline void require(bool condition, int error, const char *why = "")
{
    if (!condition)
        refuse(error, why);
}

// For the result of a system call.
inline int checked(int result)
{
    if (result < 0)
        refuse(errno);
    return result;
}

// These three return as the verbs, rdma_cm and the verbs that make objects do.
template <typename Action>
int error_of(Action action)
{
    try {
        action();
        return 0;
    } catch (const Refusal &refusal) {
        if (!refusal.why.empty())
            notice(refusal.why);
        return errno = refusal.error;
    } catch (const std::bad_alloc &) {
        return errno = ENOMEM;
    }
}

template <typename Action>
int minus_one_unless(Action action)
{
    const int error = error_of(action);

    if (error == 0)
        return 0;
    errno = error;
    return -1;
}

template <typename Action>
auto made_by(Action action)
{
    decltype(action()) made = nullptr;

    minus_one_unless([&] { made = action(); });
    return made;
}

} // namespace zwarp
