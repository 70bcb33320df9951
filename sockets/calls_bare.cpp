// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// syscall(). The calls that concern a connection go to the functions of the same names.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include <cstdarg>

#include "lib/bare_syscall.h"
#include "sockets/calls.h"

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

// For a call whose first argument is in the table. These return nothing if the call is the kernel's business.
std::optional<long> on_followed(long number, const Arguments &given)
{
    switch (number) {
    case SYS_read:
        return pass_to(read, given);
    case SYS_readv:
        return pass_to(readv, given);
    case SYS_recvfrom:
        return pass_to(recvfrom, given);
    case SYS_recvmsg:
        return pass_to(recvmsg, given);
    case SYS_recvmmsg:
        return pass_to(recvmmsg, given);
    case SYS_write:
        return pass_to(write, given);
    case SYS_writev:
        return pass_to(writev, given);
    case SYS_sendto:
        return pass_to(sendto, given);
    case SYS_shutdown:
        return pass_to(shutdown, given);
    case SYS_close:
        return pass_to(close, given);
    case SYS_dup:
        return pass_to(dup, given);
    case SYS_getsockopt:
        return pass_to(getsockopt, given);
    case SYS_epoll_pwait:
        return pass_to(epoll_pwait, given);
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
        return pass_to(epoll_wait, given);
#endif
    case SYS_epoll_pwait2:
        return pass_to(epoll_pwait2, given);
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
    case SYS_close_range:
        return pass_to(close_range, given);
    case SYS_dup3:
        return pass_to(dup3, given);
    case SYS_sendmsg:
        return pass_to(sendmsg, given);
    case SYS_sendmmsg:
        return pass_to(sendmmsg, given);
    case SYS_sendfile:
        return pass_to(sendfile, given);
    case SYS_splice:
        return pass_to(splice, given);
    case SYS_setsockopt:
        return pass_to(setsockopt, given);
    case SYS_epoll_ctl:
        return pass_to(epoll_ctl, given);
    case SYS_execve:
        return pass_to(execve, given);
    case SYS_execveat:
        return pass_to(execveat, given);
#ifdef SYS_dup2
    case SYS_dup2:
        return pass_to(dup2, given);
    case SYS_poll:
        return pass_to(poll, given);
    case SYS_select:
        return pass_to(select, given);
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
    if (table::is_in_use() && !Locked::by_this_thread()) {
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
