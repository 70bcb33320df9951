// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// syscall(), by which libuv and others close descriptors. Were that missed, the next file to get
// the number would be taken for the connection.
#include <dlfcn.h>

#include <cstdarg>

#include "sockets/calls.h"
#include "userspace/bare_syscall.h"

#if defined(__x86_64__) || defined(__aarch64__)

namespace zwarp::sockets {
namespace {

// Not through ORIGINAL: allocators and the guards of statics come here, and dlsym() needs both.
constinit decltype(&::syscall) original = nullptr;

[[gnu::constructor]] void find_original()
{
    original = reinterpret_cast<decltype(original)>(dlsym(RTLD_NEXT, "syscall"));
}

} // namespace

EXPORTED long syscall(long number, ...) noexcept
{
    user::SyscallArguments given{};
    va_list more;

    va_start(more, number);
    for (long &each : given)
        each = va_arg(more, long);
    va_end(more);

    const auto as_int = [&](size_t index) { return static_cast<int>(given[index]); };

    switch (number) {
    case SYS_close:
        if (const int outcome = forget(as_int(0)))
            return as_libc(outcome);
        break;
    case SYS_close_range:
        return close_range(as_int(0), as_int(1), as_int(2));
#ifdef SYS_dup2
    case SYS_dup2:
        return dup2(as_int(0), as_int(1));
#endif
    case SYS_dup3:
        return dup3(as_int(0), as_int(1), as_int(2));
    default:
        break;
    }
    // The user-level engine has patched the C library's, to hear of unmapped memory.
    if (original != nullptr)
        return original(number, given[0], given[1], given[2], given[3], given[4], given[5]);

    const long result = user::enter_kernel(number, given);

    return user::has_failed(result) ? as_libc(result) : result;
}

} // namespace zwarp::sockets

#endif
