// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The calls that move bytes.
#include <fcntl.h>
#include <pthread.h>
#include <sys/sendfile.h>

#include <climits>

#include "sockets/calls/calls.h"
#include "sockets/calls/wait.h"

namespace zwarp::sockets {
namespace {

// The connection is plain, and the C library can take over.
constexpr int handed_over = 1;
// SA_RESTART restarts neither a call that has moved bytes nor one with a deadline, so the first is given one.
constexpr Time distant = INT32_MAX * second;

struct Direction {
    int (Connection::*move)(Cursor &, int);
    uint32_t event;
    int timeout_option;
};

constexpr Direction inward{&Connection::read, POLLIN, SO_RCVTIMEO};
constexpr Direction outward{&Connection::write, POLLOUT, SO_SNDTIMEO};

Time deadline_of(int fd, int flags, const Direction &direction)
{
    if ((flags & MSG_DONTWAIT) != 0 || (ORIGINAL(fcntl)(fd, F_GETFL) & O_NONBLOCK) != 0)
        return 0;

    const auto limit = socket_option<timeval>(fd, SOL_SOCKET, direction.timeout_option);
    const Time span = time_of({limit.tv_sec, limit.tv_usec * 1000});

    return span != 0 ? now() + span : never;
}

// Returns what Connection::read() and write() do, or handed_over.
int move_all(int fd, Connection &connection, Cursor &cursor, int flags, const Direction &direction,
             Wait &wait)
{
    const bool wants_all = &direction == &outward || (flags & MSG_WAITALL) != 0;
    const Cursor start = cursor;
    std::optional<Time> deadline;

    // A fork in another thread can make it necessary to claim the connection again.
    for (bool is_fresh = false; !is_fresh || connection.use_again(fd); is_fresh = true) {
        if ((flags & MSG_PEEK) != 0)
            cursor = start;

        int outcome = (connection.*direction.move)(cursor, flags);

        if (outcome != -EAGAIN && cursor.done() != 0)
            connection.keep_error(-outcome);
        if (outcome != -EAGAIN || (cursor.done() != 0 && !wants_all))
            return outcome;
        if (is_fresh) {
            if (!deadline)
                deadline = deadline_of(fd, flags, direction);
            if (cursor.done() != 0)
                deadline = std::min(*deadline, distant);
            if (outcome = wait.pause(connection, direction.event, *deadline); outcome != 0)
                return outcome;
        }
        connection.wake_deferred();
        connection.progress();
    }
    if ((flags & MSG_PEEK) != 0)
        cursor = start;
    return handed_over;
}

int carry(int fd, Cursor &cursor, int flags, const Direction &direction)
{
    pthread_testcancel();

    Wait wait;
    const Entered entered;
    const auto connection = table::lock<Connection>(fd);

    if (!connection)
        return handed_over;

    const int outcome =
        connection->claim(fd) ? move_all(fd, *connection, cursor, flags, direction, wait) : handed_over;

    if (&direction == &outward && cursor.done() != 0)
        wait.await_delivery(*connection, flags);
    // Another thread may have closed the descriptor, and its number may be another file's by now.
    return outcome == handed_over && !connection->is_plain_at(fd) ? -EBADF : outcome;
}

// A call that has bytes to report must leave an error for the next one.
bool has_error(int fd)
{
    pollfd trouble{fd, 0, 0};

    return poll(&trouble, 1, 0) > 0 && (trouble.revents & POLLERR) != 0;
}

// For a call that is made of several. Another thread may close the descriptor, and its number be reused.
bool still_names(int fd, uint64_t cookie)
{
    // This waits for one that is in the middle of that.
    if_followed(fd, [fd] { table::find(fd); });
    return cookie_of(fd) == cookie;
}

bool may_go_on(int fd, uint64_t cookie)
{
    return !has_error(fd) && still_names(fd, cookie);
}

template <typename Call>
int for_each_message(int fd, mmsghdr *messages, unsigned count, Call call)
{
    const uint64_t cookie = cookie_of(fd);
    int done = 0;

    for (mmsghdr &each : std::span(messages, std::min<unsigned>(count, IOV_MAX))) {
        const ssize_t moved = done != 0 && !may_go_on(fd, cookie) ? -1 : call(each.msg_hdr, done == 0);

        if (moved < 0)
            return done != 0 ? done : -1;
        each.msg_len = moved;
        done++;
    }
    return done;
}

// The rest of a call that began before its connection became plain.
template <typename Call>
void finish_on_tcp(int fd, Cursor &cursor, Call call)
{
    for (const uint64_t cookie = cookie_of(fd); cursor.left() != 0 && may_go_on(fd, cookie);) {
        Cursor::Message message(cursor);
        const ssize_t moved = call(message);

        cursor.skip(std::max<ssize_t>(moved, 0));
        if (moved != static_cast<ssize_t>(message.size))
            return;
    }
}

template <typename Original>
ssize_t receive(int fd, const iovec *pieces, size_t count, int flags, Original original)
{
    if (!table::has(fd) || count > IOV_MAX || (flags & (MSG_OOB | MSG_ERRQUEUE)) != 0)
        return original();

    Cursor cursor(pieces, count);

    // With no room, it still waits for a byte, the end or an error.
    if (char unused = 0; cursor.left() == 0)
        return std::min<ssize_t>(recv(fd, &unused, 1, flags | MSG_PEEK), 0);

    const int outcome = Entered::by_this_thread() ? reentered : carry(fd, cursor, flags, inward);

    if (cursor.done() == 0)
        return outcome == handed_over ? original() : as_libc(outcome);
    if (outcome == handed_over)
        finish_on_tcp(fd, cursor, [&](msghdr &rest) { return ORIGINAL(recvmsg)(fd, &rest, flags); });
    return static_cast<ssize_t>(cursor.done());
}

template <typename Original>
ssize_t transmit(int fd, const iovec *pieces, size_t count, int flags, Original original)
{
    if (!table::has(fd) || count > IOV_MAX)
        return original();
    if ((flags & (MSG_OOB | MSG_ZEROCOPY | MSG_FASTOPEN)) != 0)
        return on_tcp(fd, "the program sends with a flag that only TCP has", original);

    Cursor cursor(pieces, count);
    const int outcome = Entered::by_this_thread() ? reentered : carry(fd, cursor, flags & ~MSG_PEEK, outward);

    if (cursor.done() == 0) {
        if (outcome == -EPIPE && (flags & MSG_NOSIGNAL) == 0)
            (void)raise(SIGPIPE);
        return outcome == handed_over ? original() : as_libc(outcome);
    }
    if (outcome == handed_over)
        finish_on_tcp(fd, cursor,
                      [&](msghdr &rest) { return ORIGINAL(sendmsg)(fd, &rest, flags | MSG_NOSIGNAL); });
    return static_cast<ssize_t>(cursor.done());
}

// The kernel answers an empty read(), readv() or writev() without asking the socket.
bool reaches_socket(int fd, const iovec *pieces, size_t count)
{
    return table::has(fd) && count <= IOV_MAX && Cursor(pieces, count).left() != 0;
}

int surrender_passed(const msghdr &message)
{
    int outcome = 0;

    for (cmsghdr *part = CMSG_FIRSTHDR(&message); part != nullptr && outcome == 0;
         part = CMSG_NXTHDR(const_cast<msghdr *>(&message), part)) {
        const size_t length =
            std::min<size_t>(part->cmsg_len, static_cast<char *>(message.msg_control) +
                                                 message.msg_controllen - reinterpret_cast<char *>(part));

        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t offset = 0; CMSG_LEN(offset + sizeof(int)) <= length && outcome == 0;
             offset += sizeof(int)) {
            int fd = -1;

            memcpy(&fd, CMSG_DATA(part) + offset, sizeof(fd));
            outcome = surrender(fd, "the program passes its descriptor on");
        }
    }
    return outcome;
}

// The number may change hands before the layer has looked it up, or while it does.
ssize_t send_piece(int fd, uint64_t cookie, const iovec &piece, int flags)
{
    const auto original = [&] {
        return cookie_of(fd) == cookie ? ORIGINAL(send)(fd, piece.iov_base, piece.iov_len, flags)
                                       : as_libc(-EBADF);
    };

    return still_names(fd, cookie) ? outcome_of(transmit(fd, &piece, 1, flags, original)) : -EBADF;
}

ssize_t send_file(int fd, int file, off64_t *offset, size_t count)
{
    constexpr size_t piece = 256 << 10;
    const off64_t start = offset != nullptr ? *offset : lseek64(file, 0, SEEK_CUR);
    const std::unique_ptr<char[]> buffer(new (std::nothrow) char[std::min(count, piece)]);
    const uint64_t cookie = cookie_of(fd);
    size_t done = 0;
    ssize_t outcome = buffer ? 0 : -ENOMEM;

    if (start < 0)
        return as_libc(-EINVAL);
    while (outcome == 0 && done < count && (done == 0 || !has_error(fd))) {
        const ssize_t got = outcome_of(
            pread64(file, buffer.get(), std::min(count - done, piece), start + static_cast<off64_t>(done)));

        outcome = got <= 0 ? got
                           : send_piece(fd, cookie, {buffer.get(), static_cast<size_t>(got)},
                                        done != 0 ? MSG_NOSIGNAL : 0);
        done += std::max<ssize_t>(outcome, 0);
        if (got <= 0 || outcome != got)
            break;
        outcome = 0;
    }
    if (offset != nullptr)
        *offset += static_cast<off64_t>(done);
    else
        lseek64(file, start + static_cast<off64_t>(done), SEEK_SET);
    return done != 0 ? static_cast<ssize_t>(done) : as_libc(outcome);
}

} // namespace

EXPORTED ssize_t read(int fd, void *buffer, size_t size)
{
    const iovec piece{buffer, size};
    const auto original = [&] { return ORIGINAL(read)(fd, buffer, size); };

    return reaches_socket(fd, &piece, 1) ? receive(fd, &piece, 1, 0, original) : original();
}

EXPORTED ssize_t readv(int fd, const iovec *pieces, int count)
{
    const auto original = [&] { return ORIGINAL(readv)(fd, pieces, count); };

    return reaches_socket(fd, pieces, count) ? receive(fd, pieces, count, 0, original) : original();
}

EXPORTED ssize_t recv(int fd, void *buffer, size_t size, int flags)
{
    const iovec piece{buffer, size};

    return receive(fd, &piece, 1, flags, [&] { return ORIGINAL(recv)(fd, buffer, size, flags); });
}

EXPORTED ssize_t recvfrom(int fd, void *buffer, size_t size, int flags, sockaddr *source,
                          socklen_t *source_size)
{
    const iovec piece{buffer, size};
    bool is_ours = true;
    const ssize_t got = receive(fd, &piece, 1, flags, [&] {
        is_ours = false;
        return ORIGINAL(recvfrom)(fd, buffer, size, flags, source, source_size);
    });

    if (is_ours && got >= 0 && source != nullptr && source_size != nullptr)
        *source_size = 0;
    return got;
}

EXPORTED ssize_t recvmsg(int fd, msghdr *message, int flags)
{
    bool is_ours = true;
    const auto original = [&] {
        is_ours = false;
        return ORIGINAL(recvmsg)(fd, message, flags);
    };
    const ssize_t got =
        table::has(fd) ? receive(fd, message->msg_iov, message->msg_iovlen, flags, original) : original();

    if (is_ours && got >= 0)
        message->msg_namelen = message->msg_controllen = message->msg_flags = 0;
    return got;
}

EXPORTED int recvmmsg(int fd, mmsghdr *messages, unsigned count, int flags, timespec *timeout)
{
    if (!table::has(fd))
        return ORIGINAL(recvmmsg)(fd, messages, count, flags, timeout);

    // As in the kernel, the time-out is looked at only between messages.
    const Time deadline = deadline_after(timeout);

    return for_each_message(fd, messages, count, [&](msghdr &message, bool is_first) -> ssize_t {
        if (!is_first && now() >= deadline)
            return -1;
        return recvmsg(fd, &message,
                       (flags & ~MSG_WAITFORONE) |
                           (!is_first && (flags & MSG_WAITFORONE) != 0 ? MSG_DONTWAIT : 0));
    });
}

EXPORTED ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room)
{
    if (size > room)
        __chk_fail();
    return read(fd, buffer, size);
}

EXPORTED ssize_t __recvfrom_chk(int fd, void *buffer, size_t size, size_t room, int flags, sockaddr *source,
                                socklen_t *source_size)
{
    if (size > room)
        __chk_fail();
    return recvfrom(fd, buffer, size, flags, source, source_size);
}

EXPORTED ssize_t __recv_chk(int fd, void *buffer, size_t size, size_t room, int flags)
{
    return __recvfrom_chk(fd, buffer, size, room, flags, nullptr, nullptr);
}

EXPORTED ssize_t write(int fd, const void *buffer, size_t size)
{
    const iovec piece{const_cast<void *>(buffer), size};

    return transmit(fd, &piece, 1, 0, [&] { return ORIGINAL(write)(fd, buffer, size); });
}

EXPORTED ssize_t writev(int fd, const iovec *pieces, int count)
{
    const auto original = [&] { return ORIGINAL(writev)(fd, pieces, count); };

    return reaches_socket(fd, pieces, count) ? transmit(fd, pieces, count, 0, original) : original();
}

EXPORTED ssize_t send(int fd, const void *buffer, size_t size, int flags)
{
    const iovec piece{const_cast<void *>(buffer), size};

    return transmit(fd, &piece, 1, flags, [&] { return ORIGINAL(send)(fd, buffer, size, flags); });
}

EXPORTED ssize_t sendto(int fd, const void *buffer, size_t size, int flags, const sockaddr *target,
                        socklen_t target_size)
{
    const iovec piece{const_cast<void *>(buffer), size};

    return transmit(fd, &piece, 1, flags,
                    [&] { return ORIGINAL(sendto)(fd, buffer, size, flags, target, target_size); });
}

EXPORTED ssize_t sendmsg(int fd, const msghdr *message, int flags)
{
    const auto original = [&] { return ORIGINAL(sendmsg)(fd, message, flags); };

    if (message == nullptr)
        return original();
    if (const int outcome = surrender_passed(*message))
        return as_libc(outcome);
    return transmit(fd, message->msg_iov, message->msg_iovlen, flags, original);
}

EXPORTED int sendmmsg(int fd, mmsghdr *messages, unsigned count, int flags)
{
    for (unsigned index = 0; messages != nullptr && index < count; index++) {
        if (const int outcome = surrender_passed(messages[index].msg_hdr))
            return as_libc(outcome);
    }
    if (!table::has(fd))
        return ORIGINAL(sendmmsg)(fd, messages, count, flags);

    bool was_whole = true;

    return for_each_message(fd, messages, count, [&](const msghdr &message, bool /*is_first*/) {
        const ssize_t sent = was_whole ? sendmsg(fd, &message, flags) : -1;

        was_whole =
            sent >= 0 && static_cast<size_t>(sent) == Cursor(message.msg_iov, message.msg_iovlen).left();
        return sent;
    });
}

EXPORTED ssize_t sendfile64(int fd, int file, off64_t *offset, size_t count) noexcept
{
    return on_tcp(file, "the program reads it with sendfile", [&] {
        if (!is_connection(fd))
            return ORIGINAL(sendfile64)(fd, file, offset, count);

        const Uncancellable uncancellable;

        return send_file(fd, file, offset, count);
    });
}

EXPORTED ssize_t sendfile(int fd, int file, off_t *offset, size_t count) noexcept
{
    off64_t position = offset != nullptr ? *offset : 0;
    const ssize_t sent = sendfile64(fd, file, offset != nullptr ? &position : nullptr, count);

    if (offset != nullptr)
        *offset = position;
    return sent;
}

} // namespace zwarp::sockets
