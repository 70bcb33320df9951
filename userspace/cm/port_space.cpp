// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/port_space.h"

#include <ifaddrs.h>
#include <sys/un.h>

#include <memory>

namespace zwarp::user {
namespace {

// A name can only be tested for, so a listener's TCP port is spelt out by four, a digit each.
constexpr unsigned digit_count = 4, digit_bits = 4, digit_values = 1 << digit_bits;

struct UnixAddress : sockaddr_un {
    explicit UnixAddress(const std::string &name)
        : sockaddr_un{AF_UNIX, {}}, size(offsetof(sockaddr_un, sun_path) + 1 + name.size())
    {
        name.copy(&sun_path[1], sizeof(sun_path) - 1);
    }

    [[nodiscard]] const sockaddr *any() const { return reinterpret_cast<const sockaddr *>(this); }

    socklen_t size;
};

std::string name_of(zw_port_space space, const Address &address)
{
    return text("zwarp/%d/%u/%s", space, address.port(), address.host_name().c_str());
}

std::string digit_of(const std::string &name, unsigned place, unsigned value)
{
    return text("%s/%u=%x", name.c_str(), place, value);
}

Address wildcard_like(Address address, int family)
{
    const uint16_t port = address.port();

    address = {};
    address.any.sa_family = family;
    return address.with_port(port);
}

// The other addresses of its family that cannot have the same port.
std::vector<Address> rivals_of(const Address &address)
{
    std::vector<Address> rivals;
    ifaddrs *list = nullptr;

    if (!address.is_wildcard())
        return {wildcard_like(address, address.family())};
    checked(getifaddrs(&list));

    const std::unique_ptr<ifaddrs, void (*)(ifaddrs *)> owner(list, freeifaddrs);

    for (; list != nullptr; list = list->ifa_next) {
        if (list->ifa_addr != nullptr && list->ifa_addr->sa_family == address.family())
            rivals.push_back(Address(list->ifa_addr).with_port(address.port()));
    }
    return rivals;
}

// It goes past the sockets layer, and needs no lock.
class Prober {
public:
    Prober() : fd_(static_cast<int>(bare_syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)))
    {
        require(fd_.get() >= 0, -fd_.get());
    }

    [[nodiscard]] bool finds(const std::string &name) const
    {
        const UnixAddress address(name);

        return bare_syscall(SYS_connect, fd_.get(), address.any(), address.size) == 0;
    }

    // A holder that is stopped does not answer.
    [[nodiscard]] bool is_answered_by(const std::string &name) const
    {
        constexpr timeval patience{2, 0};
        char byte = 0;
        long got = -EINTR;

        // This also gives it a name to be answered at.
        set_socket_option(fd_.get(), SOL_SOCKET, SO_PASSCRED, 1);
        set_socket_option(fd_.get(), SOL_SOCKET, SO_RCVTIMEO, patience);
        if (!finds(name) || bare_syscall(SYS_sendto, fd_.get(), &byte, 1, MSG_DONTWAIT, 0, 0) != 1)
            return false;
        while (got == -EINTR)
            got = bare_syscall(SYS_read, fd_.get(), &byte, 1);
        return got == 1 && byte != 0;
    }

private:
    Fd fd_;
};

Socket hold(const std::string &name)
{
    Socket socket(AF_UNIX, SOCK_DGRAM);
    const UnixAddress address(name);

    checked(bind(socket.fd(), address.any(), address.size));
    return socket;
}

uint16_t read_port(const Prober &prober, const std::string &name)
{
    unsigned port = 0;

    for (unsigned place = 0; place < digit_count; place++) {
        unsigned found = 0;

        for (unsigned value = 0; value < digit_values; value++) {
            if (prober.finds(digit_of(name, place, value))) {
                port |= value << place * digit_bits;
                found++;
            }
        }
        // So another user cannot send a listener's callers elsewhere by adding a name.
        if (found != 1)
            return 0;
    }
    return port;
}

} // namespace

// Each claimant takes its name and then looks for rivals, so of two at least one sees the other.
PortClaim::PortClaim(zw_port_space space, const Address &address, bool both_families)
{
    const Prober prober;
    std::vector<Address> addresses{address};

    if (both_families && address.is_wildcard() && address.family() == AF_INET6)
        addresses.push_back(wildcard_like(address, AF_INET));
    for (const Address &each : addresses) {
        const Socket &socket = sockets_.emplace_back(hold(names_.emplace_back(name_of(space, each))));

        socket.set(SOL_SOCKET, SO_PASSCRED, 1);
        socket.watch(*this, EPOLLIN);
        // The kernel has this code for it.
        for (const Address &rival : rivals_of(each))
            require(!prober.finds(name_of(space, rival)), EADDRNOTAVAIL);
    }
}

void PortClaim::publish(uint16_t tcp_port)
{
    std::vector<Socket> digits;

    if (tcp_port == published_)
        return;
    digits_.clear();
    published_ = 0;
    for (const std::string &name : names_) {
        for (unsigned place = 0; place < digit_count; place++) {
            const unsigned value = (tcp_port >> place * digit_bits) % digit_values;

            shutdown(digits.emplace_back(hold(digit_of(name, place, value))).fd(), SHUT_RD);
        }
    }
    digits_ = std::move(digits);
    published_ = tcp_port;
}

void PortClaim::run()
{
    for (const Socket &socket : sockets_) {
        struct {
            size_t length;
            int level, type;
            ucred sender;
        } control{};
        sockaddr_un from{};
        msghdr message{&from, sizeof(from), nullptr, 0, &control, sizeof(control), 0};

        if (recvmsg(socket.fd(), &message, 0) < 0)
            continue;

        const bool agreed = give_way && control.type == SCM_CREDENTIALS &&
                            (control.sender.uid == getuid() || control.sender.uid == 0) &&
                            error_of([this] { give_way(); }) == 0;

        sendto(socket.fd(), &agreed, 1, 0, reinterpret_cast<sockaddr *>(&from), message.msg_namelen);
    }
}

uint16_t find_listener(zw_port_space space, const Address &address)
{
    const Prober prober;
    const std::string exact = name_of(space, address);
    const std::string wildcard = name_of(space, wildcard_like(address, address.family()));
    const bool is_exact = prober.finds(exact);

    return is_exact == prober.finds(wildcard) ? 0 : read_port(prober, is_exact ? exact : wildcard);
}

bool ask_to_give_way(const Address &address)
{
    std::vector<Address> addresses{address};
    bool answered = false;

    if (address.is_wildcard() && address.family() == AF_INET6)
        addresses.push_back(wildcard_like(address, AF_INET));
    for (const Address &each : addresses) {
        for (const Address &rival : rivals_of(each))
            answered |= Prober().is_answered_by(name_of(ZW_SPACE_TCP, rival));
        answered |= Prober().is_answered_by(name_of(ZW_SPACE_TCP, each));
    }
    return answered;
}

} // namespace zwarp::user
