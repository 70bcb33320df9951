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

    for (int attempt = 0; attempt < attempts; attempt++) {
        const tcp_info before = info_of(fd());
        const size_t unread = queued();
        const size_t unacknowledged = queue_length(fd(), SIOCOUTQ);
        const tcp_info after = info_of(fd());

        // A FIN would count as a byte, as the client's SYN does.
        require(after.tcpi_state == established, ENOTCONN, "it is being closed");
        if (before.tcpi_bytes_received == after.tcpi_bytes_received &&
            before.tcpi_bytes_acked == after.tcpi_bytes_acked) {
            read_ = after.tcpi_bytes_received - unread;
            written_ = after.tcpi_bytes_acked + unacknowledged - (is_client ? 1 : 0);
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

void Tcp::owe_token(const wire::Token &token)
{
    owed_.assign(reinterpret_cast<const char *>(&token), sizeof(token));
    pay();
}

// If the process dies with these unsent, the peer must not take the end for the whole.
void Tcp::owe_returned(const std::string &bytes)
{
    if (bytes.empty())
        return;
    programs_linger_ = socket_option<linger>(fd(), SOL_SOCKET, SO_LINGER);
    set_socket_option(fd(), SOL_SOCKET, SO_LINGER, reset_at_close);
    owed_ += bytes;
    pay();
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
