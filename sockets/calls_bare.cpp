// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// syscall(), by which libuv and others close descriptors. Were that missed, the next file to get
// the number would be taken for the connection.
#include <sys/syscall.h>

#include <array>
#include <cstdarg>

#include "sockets/calls.h"

#if defined(__x86_64__) || defined(__aarch64__)

namespace zwarp::sockets {
namespace {

using Arguments = std::array<long, 6>;

// Not through ORIGINAL: allocators and the guards of statics come here, and dlsym() needs both.
long enter_kernel(long number, const Arguments &given)
{
#ifdef __x86_64__
    register long fourth asm("r10") = given[3];
    register long fifth asm("r8") = given[4];
    register long sixth asm("r9") = given[5];
    long result = number;

    asm volatile("syscall"
                 : "+a"(result)
                 : "D"(given[0]), "S"(given[1]), "d"(given[2]), "r"(fourth), "r"(fifth), "r"(sixth)
                 : "rcx", "r11", "memory");
    return result;
#else
    const auto [a, b, c, d, e, f] = given;
    register long call asm("x8") = number;
    register long result asm("x0") = a;
    register long second asm("x1") = b;
    register long third asm("x2") = c;
    register long fourth asm("x3") = d;
    register long fifth asm("x4") = e;
    register long sixth asm("x5") = f;

    asm volatile("svc 0"
                 : "+r"(result)
                 : "r"(call), "r"(second), "r"(third), "r"(fourth), "r"(fifth), "r"(sixth)
                 : "memory");
    return result;
#endif
}

} // namespace

EXPORTED long syscall(long number, ...) noexcept
{
    constexpr long highest_error = 4095;
    Arguments given{};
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

    const long result = enter_kernel(number, given);

    return result < -highest_error ? result : as_libc(result);
}

} // namespace zwarp::sockets

#endif
