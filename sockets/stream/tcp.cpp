// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/stream/tcp.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "lib/address.h"

namespace zwarp::sockets {
namespace {

// The C library's header, which names these, has too old a tcp_info.
constexpr int established = 1, syn_sent = 2, syn_received = 3;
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

    if (!set_socket_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, half))
        set_socket_option(fd, SOL_SOCKET, SO_SNDBUF, half);
}

int largest_send_buffer()
{
    const Fd probe(ORIGINAL(socket)(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));

    set_send_buffer(probe.get(), INT_MAX);
    return socket_option<int>(probe.get(), SOL_SOCKET, SO_SNDBUF);
}

} // namespace

Reader::Result Reader::receive(const Fd &socket, void *message, size_t size)
{
    while (received_ < size) {
        const ssize_t got = outcome_of(
            recv(socket.get(), static_cast<char *>(message) + received_, size - received_, MSG_DONTWAIT));

        if (got == -EAGAIN)
            return partial;
        if (got <= 0)
            break;
        received_ += got;
    }
    return std::exchange(received_, 0) == size ? whole : ended;
}

Time shortest_round_trip(int fd)
{
    return info_of(fd).tcpi_min_rtt;
}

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
    pollfd wanted{fd(), POLLIN | POLLPRI | POLLOUT | POLLRDHUP, 0};

    ::poll(&wanted, 1, 0);
    return static_cast<short>(wanted.revents | (error != 0 ? POLLERR : 0));
}

bool Tcp::has_ended() const
{
    return (poll() & (POLLRDHUP | POLLHUP)) != 0;
}

// A link-local address binds its socket to a device, and does the same for the iWARP connection.
bool Tcp::shows_policy() const
{
    using Name = std::array<char, IFNAMSIZ>;
    const Address local = Address::local(fd());
    const bool has_scope = local.family() == AF_INET6 && local.six.sin6_scope_id != 0;

    return socket_option<int>(fd(), SOL_SOCKET, SO_MARK) != 0 ||
           (!has_scope && socket_option<Name>(fd(), SOL_SOCKET, SO_BINDTODEVICE).front() != 0);
}

bool Tcp::has_path_mtu_of(int other) const
{
    return info_of(fd()).tcpi_pmtu == info_of(other).tcpi_pmtu;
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
    return is_held() ? 0 : queued();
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
    if (is_held())
        return -EAGAIN;

    Cursor::Message message(into, most);
    const ssize_t got = outcome_of(recvmsg(fd(), &message, (flags & (MSG_TRUNC | MSG_PEEK)) | MSG_DONTWAIT));

    if (got > 0)
        into.skip(got);
    if (got > 0 && (flags & MSG_PEEK) == 0)
        read_ += got;
    return got;
}

std::string Tcp::look(size_t size) const
{
    std::string bytes(std::min(size, queued()), '\0');

    if (!bytes.empty())
        bytes.resize(std::max<ssize_t>(recv(fd(), bytes.data(), bytes.size(), MSG_PEEK | MSG_DONTWAIT), 0));
    return bytes;
}

// The kernel peeks only from the front.
ssize_t Tcp::peek(Cursor &into, size_t skip, size_t most)
{
    if (is_held())
        return -EAGAIN;

    const size_t wanted = std::min(most, into.left());
    const std::string bytes = look(skip + wanted);

    if (bytes.size() <= skip) {
        if (skip == 0)
            return read(into, most, MSG_PEEK);
        return (poll() & POLLRDHUP) != 0 ? 0 : -EAGAIN;
    }

    const size_t length = std::min(bytes.size() - skip, wanted);

    into.fill_from(&bytes[skip], length);
    return static_cast<ssize_t>(length);
}

ssize_t Tcp::write(Cursor &from, int flags)
{
    send_pending();
    if (!takes_writes())
        return -EAGAIN;

    const Cursor::Message message(from);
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

void Tcp::queue_urgent_byte(uint8_t byte)
{
    pending_.assign(1, static_cast<char>(byte));
    pending_flags_ = MSG_OOB;
    send_pending();
}

void Tcp::queue_token(const wire::Token &token)
{
    pending_.assign(reinterpret_cast<const char *>(&token), sizeof(token));
    send_pending();
}

void Tcp::send_again(std::string bytes)
{
    if (bytes.empty())
        return;
    pending_ = std::move(bytes);
    send_pending();
    if (pending() != 0)
        send_with_larger_buffer();
    if (pending() == 0)
        return;
    // If the process dies with these unsent, the peer must not take the end for the whole.
    programs_linger_ = socket_option<linger>(fd(), SOL_SOCKET, SO_LINGER);
    set_socket_option(fd(), SOL_SOCKET, SO_LINGER, reset_at_close);
}

void Tcp::send_with_larger_buffer()
{
    const int size = socket_option<int>(fd(), SOL_SOCKET, SO_SNDBUF);
    const int lock = socket_option<int>(fd(), SOL_SOCKET, buffer_lock);
    const int most_unsent = socket_option<int>(fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT);
    const bool can_grow = size < largest_send_buffer();

    if (can_grow)
        set_send_buffer(fd(), INT_MAX);
    set_socket_option(fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, INT_MAX);
    send_pending();
    set_socket_option(fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, most_unsent);
    if (can_grow)
        set_send_buffer(fd(), size);
    set_socket_option(fd(), SOL_SOCKET, buffer_lock, lock);
}

void Tcp::drop_pending()
{
    pending_ = std::string();
    pending_sent_ = 0;
    pending_flags_ = 0;
    if (programs_linger_)
        set_socket_option(fd(), SOL_SOCKET, SO_LINGER, *programs_linger_);
    programs_linger_.reset();
}

void Tcp::send_pending()
{
    if (pending() == 0)
        return;
    // Leave an error with the kernel, for whichever process makes the next call.
    if ((poll() & (POLLERR | POLLHUP)) != 0)
        return drop_pending();

    const ssize_t sent = outcome_of(
        send(fd(), &pending_[pending_sent_], pending(), pending_flags_ | MSG_DONTWAIT | MSG_NOSIGNAL));

    if (sent > 0) {
        pending_sent_ += sent;
        written_ += sent;
    } else if (sent != -EAGAIN) {
        error = static_cast<int>(-sent);
    }
    if (pending() == 0 || error != 0)
        drop_pending();
}

void Tcp::expect_proof(const wire::Secret &challenge)
{
    challenge_ = challenge;
    is_proof_confirmed_ = false;
}

void Tcp::strip_proof()
{
    if (challenge_ && urgent_byte)
        strip_token(*challenge_);
    else if (challenge_)
        strip_urgent_byte();
}

// Unconfirmed, it may be the urgent data of the peer's program.
void Tcp::strip_urgent_byte()
{
    const bool has_come = queued() != 0 || has_ended();

    if (sockatmark(fd()) != 1) {
        if (has_come)
            expect_no_proof();
        return;
    }
    if (!is_proof_confirmed_)
        return;

    const int programs_choice = socket_option<int>(fd(), SOL_SOCKET, SO_OOBINLINE);

    set_socket_option(fd(), SOL_SOCKET, SO_OOBINLINE, 1);

    const std::string next = look(1);

    if (!next.empty() && (!wanted_byte || wanted_byte == static_cast<uint8_t>(next.front())) &&
        discard_until(read_ + 1))
        urgent_byte = next.front();
    set_socket_option(fd(), SOL_SOCKET, SO_OOBINLINE, programs_choice);
    if (!next.empty() || has_come)
        expect_no_proof();
}

// Other bytes there are the program's: whoever answered the greeting cannot write to the stream.
void Tcp::strip_token(const wire::Secret &challenge)
{
    const bool is_last = has_ended();
    const std::string bytes = look(sizeof(wire::Token));
    const bool matches =
        memcmp(bytes.data(), challenge.data(), std::min(bytes.size(), challenge.size())) == 0;
    wire::Token token{};

    if (matches && bytes.size() < sizeof(token) && !is_last)
        return;
    if (matches && bytes.size() == sizeof(token)) {
        read_ += recv(fd(), &token, sizeof(token), MSG_DONTWAIT);
        secret = token.secret;
    }
    expect_no_proof();
}

bool Tcp::resets_at_close() const
{
    const auto choice = socket_option<linger>(fd(), SOL_SOCKET, SO_LINGER);

    return queued() != 0 || (choice.l_onoff != 0 && choice.l_linger == 0);
}

void Tcp::reset_on_close()
{
    drop_pending();
    set_socket_option(fd(), SOL_SOCKET, SO_LINGER, reset_at_close);
}

void Tcp::reset()
{
    const sockaddr nobody{};

    drop_pending();
    expect_no_proof();
    // This fails only if the connection has ended already.
    (void)connect(fd(), &nobody, sizeof(nobody));
    // Later reads then find the end of the file, as after a peer's reset.
    shutdown(fd(), SHUT_RDWR);
}

} // namespace zwarp::sockets
