// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/net/sock.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <climits>

namespace zwarp::user {

zw_gid gid_of(in_addr address)
{
    Address whole;

    whole.four = {AF_INET, 0, address, {}};
    return gid_of(whole);
}

Address checked_address(const sockaddr *address)
{
    require(address != nullptr, EINVAL);
    require(Address(address).is_known(), EAFNOSUPPORT);
    return Address(address);
}

void allow_descriptors_for(size_t count)
{
    rlimit files{};

    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || count < files.rlim_cur / 4 ||
        files.rlim_cur == files.rlim_max)
        return;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

Socket::Socket(int family, int type) : Descriptor(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0))
{
    if (type == SOCK_STREAM)
        set(IPPROTO_TCP, TCP_NODELAY, 1);
}

Socket Socket::for_any_address(int type)
{
    try {
        Socket both(AF_INET6, type);

        both.set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
        return both;
    } catch (const Refusal &) {
        return {AF_INET, type};
    }
}

void Socket::set_one_family(std::optional<bool> wanted) const
{
    if (wanted)
        set(IPPROTO_IPV6, IPV6_V6ONLY, *wanted ? 1 : 0);
}

void Socket::set_traffic_class(uint8_t traffic_class) const
{
    set(IPPROTO_IP, IP_TOS, traffic_class);
    set(IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
}

void Socket::set_keepalive(const zw_keepalive &keepalive, bool on) const
{
    set(IPPROTO_TCP, TCP_KEEPIDLE, static_cast<int>(keepalive.idle));
    set(IPPROTO_TCP, TCP_KEEPINTVL, static_cast<int>(keepalive.interval));
    set(IPPROTO_TCP, TCP_KEEPCNT, static_cast<int>(keepalive.count));
    set(SOL_SOCKET, SO_KEEPALIVE, on ? 1 : 0);
}

bool Socket::bind_interface(int index) const
{
    if (setsockopt(fd(), SOL_SOCKET, SO_BINDTOIFINDEX, &index, sizeof(index)) == 0)
        return true;
    notice(text("cannot keep traffic to its interface: %s", strerror(errno)));
    return false;
}

int Socket::try_bind(const Address &address) const
{
    return ::bind(fd(), &address.any, address.size()) == 0 ? 0 : errno;
}

int Socket::unacknowledged() const
{
    int bytes = 0;

    return ioctl(fd(), SIOCOUTQ, &bytes) == 0 ? bytes : INT_MAX;
}

zw_tcp_status Socket::status() const
{
    const auto info = socket_option<tcp_info>(fd(), IPPROTO_TCP, TCP_INFO);

    return {info.tcpi_last_ack_recv, info.tcpi_retransmits, info.tcpi_probes,
            info.tcpi_ca_state >= TCP_CA_Recovery, unacknowledged() != 0};
}

extern "C" {

int zw_host_startup_send(void *sock, const u8 *from, u32 len)
{
    const ssize_t sent = send(static_cast<Socket *>(sock)->fd(), from, len, MSG_NOSIGNAL | MSG_EOR);

    return sent < 0 ? -errno : sent == len ? 0 : -ENOMEM;
}

int zw_host_startup_recv(void *sock, u8 *to, u32 len)
{
    const ssize_t got = recv(static_cast<Socket *>(sock)->fd(), to, len, 0);

    return got < 0 ? -errno : static_cast<int>(got);
}

} // extern "C"

} // namespace zwarp::user
