// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The functions of <zwarp/sockets.h>.
#include "sockets/calls/calls.h"
#include "sockets/calls/wait.h"

namespace zwarp::sockets {
namespace {

// Returns what the action does, or -1 for a Refusal, whose words are not for the program's stderr.
template <typename Action>
int with_connection(int fd, Action action)
{
    int outcome = reentered;

    try {
        if (!Entered::by_this_thread()) {
            Wait wait;
            const Entered entered;
            const auto connection = Connection::use(fd);

            outcome = connection ? action(*connection, wait) : -ENOTCONN;
        }
    } catch (const Refusal &refusal) {
        outcome = -refusal.error;
    } catch (const std::bad_alloc &) {
        outcome = -ENOMEM;
    }
    return as_libc(outcome);
}

Channel &upgraded(Connection &connection)
{
    require(connection.is_upgraded(), ENOTCONN);
    return *connection.channel();
}

int start(int fd, const Operation &operation)
{
    return with_connection(fd, [&](Connection &connection, Wait &) {
        Transfers &transfers = upgraded(connection).transfers;

        transfers.start(operation);
        // The news of a receive can ride with the next message, or answer the one that fills an earlier
        // receive.
        if (operation.kind == ZWARP_RECEIVE)
            connection.defer(transfers.peer_has_room() ? Task::Deferral::lasting : Task::Deferral::brief);
        else
            connection.submit(operation.length);
        return 0;
    });
}

int start_remote(int fd, Operation operation, const zwarp_advert *advert, uint64_t offset)
{
    if (advert == nullptr || offset > advert->length || operation.length > advert->length - offset)
        return as_libc(-EINVAL);
    if ((advert->access & (operation.kind == ZWARP_READ ? ZWARP_READABLE : ZWARP_WRITABLE)) == 0)
        return as_libc(-EACCES);
    operation.remote = *advert;
    operation.remote.address += offset;
    return start(fd, operation);
}

} // namespace

EXPORTED int zwarp_upgrade(int fd, int timeout)
{
    return with_connection(fd, [fd, deadline = deadline_in(timeout)](Connection &connection, Wait &wait) {
        while (connection.use_again(fd) && connection.may_upgrade()) {
            if (const int outcome = wait.pause(connection, UINT32_MAX, deadline))
                return outcome == -EAGAIN ? -ETIMEDOUT : outcome;
        }
        return connection.is_upgraded() ? 0 : -ENOTCONN;
    });
}

EXPORTED int zwarp_register(int fd, void *address, size_t length, unsigned access)
{
    return with_connection(fd, [&](Connection &connection, Wait &) {
        Channel &channel = upgraded(connection);

        return channel.transfers.add_buffer(*channel.qp(), address, length, access);
    });
}

EXPORTED int zwarp_deregister(int fd, int buffer)
{
    return with_connection(fd, [&](Connection &connection, Wait &) {
        require(connection.channel() != nullptr, ENOTCONN);
        connection.channel()->transfers.remove_buffer(connection.channel()->qp(), buffer);
        connection.wake();
        return 0;
    });
}

EXPORTED int zwarp_send(int fd, int buffer, size_t offset, size_t length, uint64_t tag)
{
    return start(fd, {ZWARP_SEND, buffer, offset, length, tag});
}

EXPORTED int zwarp_receive(int fd, int buffer, size_t offset, size_t length, uint64_t tag)
{
    return start(fd, {ZWARP_RECEIVE, buffer, offset, length, tag});
}

EXPORTED int zwarp_advertise(int fd, int buffer, size_t offset, size_t length, uint64_t tag)
{
    return start(fd, {ZWARP_ADVERTISE, buffer, offset, length, tag});
}

EXPORTED int zwarp_write(int fd, int buffer, size_t offset, size_t length, const zwarp_advert *to,
                         uint64_t to_offset, uint64_t tag)
{
    return start_remote(fd, {ZWARP_WRITE, buffer, offset, length, tag}, to, to_offset);
}

EXPORTED int zwarp_read(int fd, int buffer, size_t offset, size_t length, const zwarp_advert *from,
                        uint64_t from_offset, uint64_t tag)
{
    return start_remote(fd, {ZWARP_READ, buffer, offset, length, tag}, from, from_offset);
}

EXPORTED int zwarp_collect(int fd, zwarp_completion *completions, int capacity, int timeout)
{
    return with_connection(fd, [&, deadline = deadline_in(timeout)](Connection &connection, Wait &wait) {
        require(completions != nullptr && capacity > 0, EINVAL);
        for (bool is_fresh = false;; is_fresh = true) {
            Channel *channel = connection.channel();

            if (channel != nullptr && channel->transfers.has_completions())
                return channel->transfers.collect(std::span(completions, capacity));
            require(channel != nullptr && channel->qp() != nullptr, ENOTCONN);
            if (const int outcome = is_fresh ? wait.pause(connection, POLLPRI, deadline) : 0)
                return outcome == -EAGAIN ? 0 : outcome;
            connection.wake_deferred();
            connection.progress();
        }
    });
}

} // namespace zwarp::sockets
