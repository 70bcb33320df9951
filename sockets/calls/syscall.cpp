// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// syscall(). The calls that concern a connection go to the functions of the same names.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include <cstdarg>

#include "lib/bare_syscall.h"
#include "sockets/calls/calls.h"

#if defined(__x86_64__) || defined(__aarch64__)

namespace zwarp::sockets {
namespace {

using Arguments = SyscallArguments;

constexpr const char *unusual_call = "the program uses it through syscall()";

// Not through ORIGINAL: allocators and the guards of statics come here, and dlsym() needs both.
constinit decltype(&::syscall) original = nullptr;

[[gnu::constructor]] void find_original()
{
    original = reinterpret_cast<decltype(original)>(dlsym(RTLD_NEXT, "syscall"));
}

template <typename Parameter>
Parameter as(long value)
{
    if constexpr (std::is_pointer_v<Parameter>)
        return reinterpret_cast<Parameter>(value);
    else
        return static_cast<Parameter>(value);
}

template <typename Result, typename... Parameters>
long pass_to(Result (*function)(Parameters...), const Arguments &given)
{
    const Uncancellable uncancellable;

    return [&]<size_t... Index>(std::index_sequence<Index...>)
    {
        return function(as<Parameters>(given[Index])...);
    }
    (std::index_sequence_for<Parameters...>());
}

#define PASS(call)                                                                                           \
    case SYS_##call:                                                                                         \
        return pass_to(call, given)

// For a call whose first argument is in the table. These return nothing if the call is the kernel's business.
std::optional<long> on_followed(long number, const Arguments &given)
{
    switch (number) {
        PASS(read);
        PASS(readv);
        PASS(recvfrom);
        PASS(recvmsg);
        PASS(recvmmsg);
        PASS(write);
        PASS(writev);
        PASS(sendto);
        PASS(shutdown);
        PASS(close);
        PASS(dup);
        PASS(getsockopt);
        PASS(epoll_pwait);
#ifdef SYS_epoll_wait
        PASS(epoll_wait);
#endif
        PASS(epoll_pwait2);
    case SYS_fcntl:
        return fcntl(as<int>(given[0]), as<int>(given[1]), given[2]);
    case SYS_ioctl:
        return ioctl(as<int>(given[0]), given[1], given[2]);
    case SYS_connect:
    case SYS_listen:
    case SYS_preadv2:
    case SYS_pwritev2:
        surrender(as<int>(given[0]), unusual_call);
        return std::nullopt;
    default:
        return std::nullopt;
    }
}

std::optional<long> on_any(long number, const Arguments &given)
{
    switch (number) {
        PASS(close_range);
        PASS(dup3);
        PASS(sendmsg);
        PASS(sendmmsg);
        PASS(sendfile);
        PASS(splice);
        PASS(setsockopt);
        PASS(epoll_ctl);
        PASS(execve);
        PASS(execveat);
#ifdef SYS_dup2
        PASS(dup2);
        PASS(poll);
        PASS(select);
#endif
    // These differ from the C library's.
    case SYS_ppoll:
    case SYS_pselect6:
        surrender_all(unusual_call);
        return std::nullopt;
    default:
        return table::has(as<int>(given[0])) ? on_followed(number, given) : std::nullopt;
    }
}

} // namespace

EXPORTED long syscall(long number, ...) noexcept
{
    Arguments given{};
    va_list more;

    va_start(more, number);
    for (long &each : given)
        each = va_arg(more, long);
    va_end(more);

    if (number == SYS_io_uring_setup)
        stay_on_tcp("the program uses io_uring");
    if (table::is_in_use() && !Entered::by_this_thread()) {
        if (const auto result = on_any(number, given))
            return *result;
    }
    // The user-level engine has patched the C library's, to hear of unmapped memory.
    if (original != nullptr)
        return original(number, given[0], given[1], given[2], given[3], given[4], given[5]);

    const long result = enter_kernel(number, given);

    return has_failed(result) ? as_libc(result) : result;
}

} // namespace zwarp::sockets

#endif
