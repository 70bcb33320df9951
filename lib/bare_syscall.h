// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A system call that goes past the C library, and so past every hook on it, ours included.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace zwarp {

#ifdef SYS_mmap2
constexpr long mmap_call = SYS_mmap2;
#else
constexpr long mmap_call = SYS_mmap;
#endif

using SyscallArguments = std::array<long, 6>;

// Returns as the kernel does: a failure is a negated errno value.
inline long enter_kernel(long number, const SyscallArguments &given)
{
    long result = number;

#if defined(__x86_64__)
    asm volatile("mov 24(%4), %%r10; mov 32(%4), %%r8; mov 40(%4), %%r9; syscall"
                 : "+a"(result)
                 : "D"(given[0]), "S"(given[1]), "d"(given[2]), "r"(given.data())
                 : "r8", "r9", "r10", "rcx", "r11", "memory");
#elif defined(__aarch64__)
    asm volatile("mov x8, %0; ldp x0, x1, [%1]; ldp x2, x3, [%1, 16]; ldp x4, x5, [%1, 32]; svc 0; mov %0, x0"
                 : "+r"(result)
                 : "r"(given.data())
                 : "x0", "x1", "x2", "x3", "x4", "x5", "x8", "memory");
#else
    // Nothing is hooked on other processors.
    result = syscall(number, given[0], given[1], given[2], given[3], given[4], given[5]);
    result = result == -1 ? -errno : result;
#endif
    return result;
}

template <typename... Arguments>
long bare_syscall(long number, Arguments... arguments)
{
    return enter_kernel(number, {(long)arguments...});
}

inline bool has_failed(long result)
{
    constexpr long highest_error = 4095;

    return result < 0 && result >= -highest_error;
}

} // namespace zwarp
