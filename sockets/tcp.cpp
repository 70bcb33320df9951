// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/tcp.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

namespace zwarp::sockets {
namespace {

// The C library's header, which names these, has too old a tcp_info.
constexpr int established = 1, syn_sent = 2, syn_received = 3;
// Programs that close their standard streams expect to get those numbers back.
constexpr int lowest_own_fd = 10;
// In microseconds.
constexpr uint32_t longest_round_trip = 2000;
// SO_BUF_LOCK, of Linux 5.15.
constexpr int buffer_lock = 72;

tcp_info info_of(int fd)
{
    return socket_option<tcp_info>(fd, IPPROTO_TCP, TCP_INFO);
}

size_t queue_length(int fd, unsigned long which)
{
    int length = 0;

    ioctl(fd, which, &length);
    return length;
}

// Only the administrator gets more than net.core.wmem_max. The kernel doubles what it is given.
void set_send_buffer(int fd, int size)
{
    const int half = size / 2;

    if (ORIGINAL(setsockopt)(fd, SOL_SOCKET, SO_SNDBUFFORCE, &half, sizeof(half)) != 0)
        set_socket_option(fd, SOL_SOCKET, SO_SNDBUF, half);
}

int largest_send_buffer()
{
    const Fd probe(ORIGINAL(socket)(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));

    set_send_buffer(probe.get(), INT_MAX);
    return socket_option<int>(probe.get(), SOL_SOCKET, SO_SNDBUF);
}

} // namespace

Tcp::Tcp(int programs_fd) : fd_(checked(ORIGINAL(fcntl)(programs_fd, F_DUPFD_CLOEXEC, lowest_own_fd))) {}

bool Tcp::is_established() const
{
    return info_of(fd()).tcpi_state == established;
}

bool Tcp::is_connecting() const
{
    const int state = info_of(fd()).tcpi_state;

    return state == syn_sent || state == syn_received;
}

short Tcp::poll() const
{
    pollfd wish{fd(), POLLIN | POLLPRI | POLLOUT | POLLRDHUP, 0};

    ::poll(&wish, 1, 0);
    return static_cast<short>(wish.revents | (error != 0 ? POLLERR : 0));
}

bool Tcp::has_ended() const
{
    return (poll() & (POLLRDHUP | POLLHUP)) != 0;
}

bool Tcp::is_far() const
{
    const uint32_t shortest = info_of(fd()).tcpi_min_rtt;

    return shortest > longest_round_trip && shortest != UINT32_MAX;
}

// The kernel counts its own overhead against the buffer.
size_t Tcp::capacity() const
{
    const size_t buffer = std::max(socket_option<int>(fd(), SOL_SOCKET, SO_SNDBUF), largest_send_buffer());

    return buffer / 4 * 3;
}

size_t Tcp::unacknowledged() const
{
    return queue_length(fd(), SIOCOUTQ);
}

// An acknowledgement between the two questions only makes the sum too small.
bool Tcp::has_unseen_writes() const
{
    const uint64_t acknowledged = info_of(fd()).tcpi_bytes_acked;

    return acknowledged + unacknowledged() > written_ + (is_client_ ? 1 : 0);
}

size_t Tcp::queued() const
{
    return queue_length(fd(), SIOCINQ);
}

size_t Tcp::unread() const
{
    const size_t all = queued();
    const size_t before = has_bytes_before_token() ? *token_at_ - read_ : 0;

    if (!expects_token() || all <= before)
        return all;
    return before == 0 ? 0 : std::max(all, before + sizeof(wire::Token)) - sizeof(wire::Token);
}

void Tcp::find_positions(bool is_client)
{
    constexpr int attempts = 1000;

    is_client_ = is_client;
    for (int attempt = 0; attempt < attempts; attempt++) {
        const tcp_info before = info_of(fd());
        const size_t unread = queued();
        const size_t under_way = unacknowledged();
        const tcp_info after = info_of(fd());

        // A FIN would count as a byte, as the client's SYN does.
        require(after.tcpi_state == established, ENOTCONN, "it is being closed");
        if (before.tcpi_bytes_received == after.tcpi_bytes_received &&
            before.tcpi_bytes_acked == after.tcpi_bytes_acked) {
            read_ = after.tcpi_bytes_received - unread;
            written_ = after.tcpi_bytes_acked + under_way - (is_client ? 1 : 0);
            return;
        }
    }
    refuse(EBUSY, "its position cannot be found");
}

ssize_t Tcp::read(Cursor &into, size_t most, int flags)
{
    Cursor::Window window;
    msghdr message{};

    if (is_held())
        return -EAGAIN;
    if (has_bytes_before_token())
        most = std::min<uint64_t>(most, *token_at_ - read_);
    message.msg_iov = window.data();
    message.msg_iovlen = into.describe(window, std::min(most, into.left()));

    const ssize_t got = outcome_of(recvmsg(fd(), &message, (flags & (MSG_TRUNC | MSG_PEEK)) | MSG_DONTWAIT));

    if (got > 0)
        into.skip(got);
    if (got > 0 && (flags & MSG_PEEK) == 0) {
        read_ += got;
        strip_token();
    }
    return got;
}

std::string Tcp::look(size_t size) const
{
    std::string bytes(std::min(size, queued()), '\0');

    if (!bytes.empty())
        bytes.resize(std::max<ssize_t>(recv(fd(), bytes.data(), bytes.size(), MSG_PEEK | MSG_DONTWAIT), 0));
    return bytes;
}

// The kernel peeks only from the front, and would show the token.
ssize_t Tcp::peek(Cursor &into, size_t skip, size_t most)
{
    if (is_held())
        return -EAGAIN;

    const size_t wanted = std::min(most, into.left());
    std::string bytes = look(skip + wanted + sizeof(wire::Token));

    if (has_bytes_before_token() && *token_at_ - read_ < bytes.size() &&
        matches_challenge(std::string_view(bytes).substr(*token_at_ - read_)))
        bytes.erase(*token_at_ - read_, sizeof(wire::Token));
    if (bytes.size() <= skip) {
        if (skip == 0 && !expects_token())
            return read(into, most, MSG_PEEK);
        return (poll() & POLLRDHUP) != 0 ? 0 : -EAGAIN;
    }

    const size_t length = std::min(bytes.size() - skip, wanted);

    into.fill_from(&bytes[skip], length);
    return static_cast<ssize_t>(length);
}

ssize_t Tcp::write(Cursor &from, int flags)
{
    Cursor::Window window;
    msghdr message{};

    pay();
    if (debt() != 0)
        return -EAGAIN;
    message.msg_iov = window.data();
    message.msg_iovlen = from.describe(window, from.left());

    const ssize_t sent = outcome_of(sendmsg(fd(), &message, flags | MSG_DONTWAIT | MSG_NOSIGNAL));

    if (sent > 0) {
        from.skip(sent);
        written_ += sent;
    }
    return sent;
}

// It asks only for bytes that are there, so that an error stays with the kernel.
bool Tcp::discard_until(uint64_t position)
{
    if (const size_t length = read_ < position ? std::min<uint64_t>(position - read_, queued()) : 0)
        read_ += std::max<ssize_t>(recv(fd(), nullptr, length, MSG_TRUNC | MSG_DONTWAIT), 0);
    return read_ >= position;
}

void Tcp::owe_token(const wire::Token &token)
{
    owed_.assign(reinterpret_cast<const char *>(&token), sizeof(token));
    pay();
}

void Tcp::send_again(std::string bytes)
{
    if (bytes.empty())
        return;
    owed_ = std::move(bytes);
    pay();
    if (debt() != 0)
        pay_with_larger_buffer();
    if (debt() == 0)
        return;
    // If the process dies with these unsent, the peer must not take the end for the whole.
    programs_linger_ = socket_option<linger>(fd(), SOL_SOCKET, SO_LINGER);
    set_socket_option(fd(), SOL_SOCKET, SO_LINGER, reset_at_close);
}

void Tcp::pay_with_larger_buffer()
{
    const int size = socket_option<int>(fd(), SOL_SOCKET, SO_SNDBUF);
    const int lock = socket_option<int>(fd(), SOL_SOCKET, buffer_lock);
    const int most_unsent = socket_option<int>(fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT);
    const bool can_grow = size < largest_send_buffer();

    if (can_grow)
        set_send_buffer(fd(), INT_MAX);
    set_socket_option(fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, INT_MAX);
    pay();
    set_socket_option(fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, most_unsent);
    if (can_grow)
        set_send_buffer(fd(), size);
    set_socket_option(fd(), SOL_SOCKET, buffer_lock, lock);
}

void Tcp::withdraw_token()
{
    if (paid_ == 0 && !programs_linger_)
        owed_.clear();
}

void Tcp::settle_debt()
{
    owed_ = std::string();
    paid_ = 0;
    if (programs_linger_)
        set_socket_option(fd(), SOL_SOCKET, SO_LINGER, *programs_linger_);
    programs_linger_.reset();
}

void Tcp::pay()
{
    if (debt() == 0)
        return;
    // Leave an error with the kernel, for whichever process makes the next call.
    if ((poll() & (POLLERR | POLLHUP)) != 0)
        return settle_debt();

    const ssize_t sent = outcome_of(send(fd(), &owed_[paid_], debt(), MSG_DONTWAIT | MSG_NOSIGNAL));

    if (sent > 0) {
        paid_ += sent;
        written_ += sent;
    } else if (sent != -EAGAIN) {
        error = static_cast<int>(-sent);
    }
    if (debt() == 0 || error != 0)
        settle_debt();
}

void Tcp::await_token(const wire::Secret &challenge)
{
    challenge_ = challenge;
}

void Tcp::place_token(std::optional<uint64_t> offset)
{
    token_at_ = offset;
    if (!offset || *offset < read_) {
        challenge_.reset();
        token_at_.reset();
    }
}

bool Tcp::matches_challenge(std::string_view bytes) const
{
    return challenge_ &&
           memcmp(bytes.data(), challenge_->data(), std::min(bytes.size(), challenge_->size())) == 0;
}

std::optional<uint64_t> Tcp::search_token() const
{
    const size_t found = challenge_ ? look(SIZE_MAX).find(reinterpret_cast<const char *>(challenge_->data()),
                                                          0, challenge_->size())
                                    : std::string::npos;

    return found != std::string::npos ? std::optional(read_ + found) : std::nullopt;
}

// Other bytes there are the program's: whoever answered the greeting cannot write to the stream.
void Tcp::strip_token()
{
    if (token_at_ != read_)
        return;

    const bool is_last = (poll() & POLLRDHUP) != 0;
    const std::string bytes = look(sizeof(wire::Token));
    wire::Token token{};

    if (matches_challenge(bytes) && bytes.size() < sizeof(token) && !is_last)
        return;
    if (matches_challenge(bytes) && bytes.size() == sizeof(token)) {
        read_ += recv(fd(), &token, sizeof(token), MSG_DONTWAIT);
        secret = token.secret;
    }
    place_token(std::nullopt);
}

void Tcp::spoil()
{
    settle_debt();
    set_socket_option(fd(), SOL_SOCKET, SO_LINGER, reset_at_close);
}

void Tcp::reset()
{
    const sockaddr nobody{};

    settle_debt();
    place_token(std::nullopt);
    // This fails only if the connection has ended already.
    (void)connect(fd(), &nobody, sizeof(nobody));
    // Later reads then find the end of the file, as after a peer's reset.
    shutdown(fd(), SHUT_RDWR);
}

} // namespace zwarp::sockets
