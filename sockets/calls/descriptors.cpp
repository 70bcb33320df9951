// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The calls that make, copy, change and close descriptors.
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <cstdarg>
#include <map>

#include "lib/bare_syscall.h"
#include "sockets/calls/calls.h"
#include "sockets/calls/wait.h"

namespace zwarp::sockets {
namespace {

// TCP_AO_ADD_KEY, of Linux 6.7.
constexpr int add_authentication_key = 38;

bool is_policy(int level, int name)
{
    switch (level) {
    case SOL_SOCKET:
        return name == SO_MARK || name == SO_BINDTODEVICE || name == SO_BINDTOIFINDEX;
    case IPPROTO_IP:
        return name == IP_XFRM_POLICY || name == IP_IPSEC_POLICY;
    case IPPROTO_IPV6:
        return name == IPV6_XFRM_POLICY || name == IPV6_IPSEC_POLICY;
    case IPPROTO_TCP:
        return name == TCP_MD5SIG || name == TCP_MD5SIG_EXT || name == add_authentication_key;
    default:
        return false;
    }
}

auto has_cookie_of(int fd)
{
    return [cookie = cookie_of(fd)](const auto &each) { return each.second == cookie; };
}

// A connection inherits policies from its listener, and not all can be read back. So only a listener that
// the layer has seen from its start is known to have none.
class PlainListeners {
public:
    void add(int fd)
    {
        const std::lock_guard guard(mutex_);

        cookies()[fd] = cookie_of(fd);
    }

    void remove(int fd)
    {
        const auto matches = has_cookie_of(fd);
        const std::lock_guard guard(mutex_);

        std::erase_if(cookies(), matches);
    }

    bool has(int fd)
    {
        const auto matches = has_cookie_of(fd);
        const std::lock_guard guard(mutex_);

        return std::ranges::any_of(cookies(), matches);
    }

private:
    // By the number that each had, which bounds them. It is never destroyed.
    static std::map<int, uint64_t> &cookies()
    {
        static auto &all = *new std::map<int, uint64_t>;

        return all;
    }

    std::mutex mutex_;
};

constinit PlainListeners plain_listeners;

// The user-level engine's own sockets are not the program's.
bool is_from_program(const void *caller)
{
    Dl_info verbs{};
    Dl_info other{};

    if (Entered::by_this_thread())
        return false;
    dladdr(reinterpret_cast<const void *>(&ibv_get_device_list), &verbs);
    return dladdr(caller, &other) == 0 || other.dli_fbase != verbs.dli_fbase;
}

// stdio reads and writes the standard streams by calls that cannot be seen.
bool can_follow(int fd)
{
    return fd > STDERR_FILENO && table::has_room_for(fd);
}

bool is_tcp(int domain, int type, int protocol)
{
    return (domain == AF_INET || domain == AF_INET6) &&
           (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
           (protocol == 0 || protocol == IPPROTO_TCP);
}

// If there is no memory for it, the socket is an ordinary one.
void follow(int fd, Role role, const Address &peer = {})
{
    error_of([&] {
        // The number's last owner may have been closed behind our back.
        table::close(fd);

        const Locked connection(std::make_shared<Connection>(fd));

        table::add(fd, *connection);
        if (role != Role::unknown)
            connection->connected(role, peer);
    });
}

void follow_accepted(int listener, int fd, const Address &peer)
{
    const Entered entered;

    follow(fd, Role::server, peer);
    if (const auto connection = table::lock<Connection>(fd); connection && !plain_listeners.has(listener))
        connection->surrender("its listener may have options that iWARP would lack");
}

int accepted(int listener, int fd, const void *caller)
{
    const int error = errno;

    if (can_follow(fd) && socket_option<int>(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP &&
        is_from_program(caller) && is_enabled()) {
        if (const Address peer = Address::remote(fd); peer.is_known())
            follow_accepted(listener, fd, peer);
    }
    errno = error;
    return fd;
}

// Keeps a socket whose last close may linger open until the thread has left the layer.
class LastClose : NonCopyable {
public:
    ~LastClose()
    {
        if (fd_ >= 0)
            bare_syscall(SYS_close, fd_);
    }

    void put_off(int fd)
    {
        if (const auto wanted = socket_option<linger>(fd, SOL_SOCKET, SO_LINGER);
            wanted.l_onoff != 0 && wanted.l_linger != 0)
            fd_ = ORIGINAL(fcntl)(fd, F_DUPFD_CLOEXEC, lowest_own_fd);
    }

private:
    int fd_ = -1;
};

// For a descriptor that is about to be closed. Until then it names a file on which calls give EBADF.
int forget(int fd)
{
    LastClose last_close;

    return if_followed(fd, [&] {
        const table::Replacing replacing(fd);

        if (!table::find(fd))
            return;
        table::close(fd);
        last_close.put_off(fd);
        Scheduler::make_unusable(fd);
    });
}

// Returns the copy, or -EBADF if another thread has closed the connection meanwhile.
int follow_copy(int copy, const std::shared_ptr<Followed> &source)
{
    table::close(copy);

    const Locked file(source);

    if (!file || !file->is_named_by(copy))
        return copy;
    if (file->kind == Connection::own_kind && static_cast<Connection &>(*file).is_closed()) {
        ORIGINAL(close)(copy);
        return -EBADF;
    }
    if (!file->fds.empty())
        table::add(copy, *file);
    return copy;
}

// `target` is the number that the copy will have, if that is known.
template <typename Call>
int duplicate(int fd, int target, Call call)
{
    constexpr const char *as_stream = "the program makes it a standard stream";

    if (fd == target || (!table::has(fd) && !table::has(target)) || ORIGINAL(fcntl)(fd, F_GETFD) < 0)
        return call();
    if (Entered::by_this_thread())
        return as_libc(reentered);
    if (target >= 0 && !can_follow(target))
        surrender(fd, as_stream);

    int copy = 0;

    {
        LastClose last_close;
        const Entered entered;
        const std::shared_ptr<Followed> source = table::find(fd);
        std::optional<table::Replacing> replacing;

        if (can_follow(target)) {
            replacing.emplace(target);
            table::close(target);
        }
        last_close.put_off(target);
        copy = outcome_of(call());
        if (can_follow(copy))
            copy = follow_copy(copy, source);
    }
    if (copy >= 0 && !can_follow(copy))
        surrender(fd, as_stream);
    return as_libc(copy);
}

// If the thread is about to get a table of descriptors to itself, the others' must stay as they are.
void forget_range(unsigned first, unsigned last, bool unshares = false)
{
    if (Entered::by_this_thread())
        return;
    for (unsigned each = first; each <= last && each < static_cast<unsigned>(table::end()); each++) {
        const int fd = static_cast<int>(each);

        if (unshares)
            if_followed(fd, [fd] { table::close(fd); });
        else
            forget(fd);
    }
}

// Runs the action if the descriptor is a connection's, and returns whether it is.
template <typename Action>
bool with_connection(int fd, Action action)
{
    bool is_used = false;

    if_followed(fd, [&] {
        const auto connection = Connection::use(fd);

        if (connection)
            connection->progress();
        is_used = connection && table::names(fd, *connection);
        if (is_used)
            action(*connection);
    });
    return is_used;
}

// The call gets or sets a socket option, and must not meet those of a keep-alive probe.
template <typename Call>
int with_option(int fd, int level, int name, Call call)
{
    std::optional<int> outcome;

    if (KeepaliveProbe::uses(level, name)) {
        if_followed(fd, [&] {
            const auto connection = table::lock<Connection>(fd);

            if (connection)
                connection->show_own_options();
            outcome = outcome_of(call());
        });
    }
    return outcome ? as_libc(*outcome) : call();
}

int control(int fd, int command, void *argument)
{
    const auto original = [&] { return ORIGINAL(fcntl64)(fd, command, argument); };

    if (command == F_DUPFD || command == F_DUPFD_CLOEXEC)
        return duplicate(fd, -1, original);
    if (command == F_SETFL && (reinterpret_cast<uintptr_t>(argument) & O_ASYNC) != 0)
        return on_tcp(fd, "the program asks for SIGIO", original);
    // The upgrade's urgent byte may be on its way.
    if (command == F_SETOWN || command == F_SETOWN_EX)
        return on_tcp(fd, "the program asks for SIGURG", original);
    return original();
}

} // namespace

bool is_connection(int fd)
{
    return with_connection(fd, [](const Connection &) {});
}

int surrender(int fd, const char *use)
{
    return if_followed(fd, [=] {
        if (const auto connection = table::lock<Connection>(fd))
            connection->surrender(use);
    });
}

void surrender_all(const char *use, bool (*is_chosen)(int fd))
{
    if (Entered::by_this_thread() || !table::is_in_use())
        return;

    const Entered entered;

    for (int fd = 0; fd < table::end(); fd++) {
        if (!table::has(fd) || (is_chosen != nullptr && !is_chosen(fd)))
            continue;
        if (const auto connection = table::lock<Connection>(fd))
            connection->surrender(use);
    }
}

// It is followed from the start, since it may be copied or put in an epoll set before it connects.
EXPORTED int socket(int domain, int type, int protocol) noexcept
{
    const int fd = ORIGINAL(socket)(domain, type, protocol);

    if (can_follow(fd) && is_tcp(domain, type, protocol) && is_from_program(__builtin_return_address(0)) &&
        is_enabled()) {
        const Entered entered;

        follow(fd, Role::unknown);
    }
    return fd;
}

EXPORTED int listen(int fd, int backlog) noexcept
{
    if_followed(fd, [fd] {
        if (table::lock<Connection>(fd))
            error_of([fd] { plain_listeners.add(fd); });
    });
    return on_tcp(fd, "the program listens on it", [&] { return ORIGINAL(listen)(fd, backlog); });
}

EXPORTED int accept(int fd, sockaddr *peer, socklen_t *size)
{
    return accepted(fd, ORIGINAL(accept)(fd, peer, size), __builtin_return_address(0));
}

EXPORTED int accept4(int fd, sockaddr *peer, socklen_t *size, int flags)
{
    return accepted(fd, ORIGINAL(accept4)(fd, peer, size, flags), __builtin_return_address(0));
}

EXPORTED int connect(int fd, const sockaddr *peer, socklen_t size)
{
    const auto original = [&] { return ORIGINAL(connect)(fd, peer, size); };

    if (!table::has(fd) || peer == nullptr || Entered::by_this_thread())
        return original();
    if (size < sizeof(sockaddr_in) || peer->sa_family == AF_UNSPEC)
        return on_tcp(fd, "the program disconnects it", original);

    const int result = original();

    if (result == 0 || errno == EINPROGRESS || errno == EINTR) {
        const Entered entered;
        Address whole;

        memcpy(static_cast<void *>(&whole), peer, std::min<size_t>(size, sizeof(whole)));
        if (const auto connection = table::lock<Connection>(fd))
            connection->connected(Role::client, Address(&whole.any));
    }
    return result;
}

EXPORTED int shutdown(int fd, int how) noexcept
{
    int outcome = reentered;

    if (with_connection(fd, [&](Connection &connection) { outcome = connection.shut_down(how); }) ||
        (table::has(fd) && Entered::by_this_thread()))
        return as_libc(outcome);
    return ORIGINAL(shutdown)(fd, how);
}

EXPORTED int close(int fd)
{
    const int outcome = forget(fd);

    return outcome != 0 ? as_libc(outcome) : ORIGINAL(close)(fd);
}

EXPORTED int close_range(unsigned first, unsigned last, int flags) noexcept
{
    if ((flags & ~CLOSE_RANGE_UNSHARE) == 0)
        forget_range(first, last, flags != 0);
    return ORIGINAL(close_range)(first, last, flags);
}

EXPORTED void closefrom(int first) noexcept
{
    forget_range(std::max(first, 0), UINT32_MAX);
    ORIGINAL(closefrom)(first);
}

EXPORTED int dup(int fd) noexcept
{
    return duplicate(fd, -1, [&] { return ORIGINAL(dup)(fd); });
}

EXPORTED int dup2(int fd, int target) noexcept
{
    return duplicate(fd, target, [&] { return ORIGINAL(dup2)(fd, target); });
}

EXPORTED int dup3(int fd, int target, int flags) noexcept
{
    const auto original = [&] { return ORIGINAL(dup3)(fd, target, flags); };

    return (flags & ~O_CLOEXEC) != 0 ? original() : duplicate(fd, target, original);
}

EXPORTED int fcntl64(int fd, int command, ...)
{
    va_list more;

    va_start(more, command);
    void *argument = va_arg(more, void *);
    va_end(more);
    return control(fd, command, argument);
}

EXPORTED [[gnu::alias("fcntl64")]] int fcntl(int fd, int command, ...);

EXPORTED int ioctl(int fd, unsigned long request, ...) noexcept
{
    va_list more;

    va_start(more, request);
    int *argument = va_arg(more, int *);
    va_end(more);

    const auto original = [&] { return ORIGINAL(ioctl)(fd, request, argument); };

    if (request == FIOASYNC)
        return on_tcp(fd, "the program asks for SIGIO", original);
    if (request == FIOSETOWN || request == SIOCSPGRP)
        return on_tcp(fd, "the program asks for SIGURG", original);
    if (request == FIONREAD && argument != nullptr && with_connection(fd, [&](const Connection &connection) {
            *argument = static_cast<int>(connection.unread());
        }))
        return 0;
    return original();
}

EXPORTED int getsockopt(int fd, int level, int name, void *value, socklen_t *size) noexcept
{
    const int result =
        with_option(fd, level, name, [&] { return ORIGINAL(getsockopt)(fd, level, name, value, size); });

    if (result == 0 && level == SOL_SOCKET && name == SO_ERROR && *size == sizeof(int)) {
        with_connection(fd, [&](Connection &connection) {
            if (const int error = connection.take_error())
                memcpy(value, &error, sizeof(error));
        });
    }
    return result;
}

EXPORTED int setsockopt(int fd, int level, int name, const void *value, socklen_t size) noexcept
{
    const auto original = [&] { return ORIGINAL(setsockopt)(fd, level, name, value, size); };

    // The user-level engine binds its sockets to devices under its own lock, which comes after ours.
    if (is_policy(level, name) && table::is_in_use() && is_from_program(__builtin_return_address(0))) {
        surrender(fd, policy_reason);

        const Entered entered;

        plain_listeners.remove(fd);
    }
    if ((level == SOL_SOCKET && (name == SO_RCVLOWAT || name == SO_PEEK_OFF)) ||
        (level == IPPROTO_TCP && (name == TCP_ULP || name == TCP_FASTOPEN_CONNECT || name == TCP_REPAIR)))
        return on_tcp(fd, "the program sets an option that only TCP has", original);

    const int result = with_option(fd, level, name, original);

    if (result == 0 && level == IPPROTO_TCP && name == TCP_CORK) {
        with_connection(fd, [&](Connection &connection) {
            connection.cork(socket_option<int>(fd, level, name) != 0);
            Wait().await_delivery(connection, 0);
        });
    }
    return result;
}

} // namespace zwarp::sockets
