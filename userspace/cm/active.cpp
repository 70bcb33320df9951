// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/active.h"

#include "userspace/base/random.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

void open_socket(Active &active, uint16_t port)
{
    const Route &route = active.route;
    const bool looped = active.kind == ZW_CONNECT_LOOP;
    Socket &socket = active.socket;
    // It holds the port until its successor does. The next connection may have the same two ends.
    const Socket previous = std::exchange(socket, Socket(route.remote.family(), SOCK_STREAM));
    const Address nobody;

    if (previous.is_open())
        (void)connect(previous.fd(), &nobody.any, sizeof(nobody.any));
    socket.set_reuse(true);
    socket.bind_interface(route.interface);
    socket.set_traffic_class(route.traffic_class);
    // A port that connect() chooses can serve several destinations.
    socket.set(IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, looped ? 0 : 1);
    socket.bind(route.local);

    // TCP's simultaneous open makes a socket its own peer.
    const Address remote = looped ? socket.local() : route.remote.with_port(port);

    if (connect(socket.fd(), &remote.any, remote.size()) < 0 && errno != EINPROGRESS)
        refuse(errno);
    socket.watch(active.owner, EPOLLOUT);
}

// It is not connected, since iwpmd may reply from another of its host's addresses.
void open_mapper_socket(Active &active)
{
    Socket &socket = active.mapper = Socket(active.route.remote.family(), SOCK_DGRAM);

    socket.bind_interface(active.route.interface);
    // So that we hear if no mapper is there.
    socket.set(IPPROTO_IP, IP_RECVERR, 1);
    socket.set(IPPROTO_IPV6, IPV6_RECVERR, 1);
    socket.bind(active.route.local.with_port(0));
    socket.watch(active.owner, EPOLLIN);
}

} // namespace

Active::Active(Qp &owner, const Route &way, zw_connect_kind how, const zw_mpa_params &wanted)
    : zw_connect{}, owner(owner), route(way)
{
    owner.device.steer(route);

    const zw_gid from = gid_of(route.local), to = gid_of(route.remote);

    sock = &socket;
    if (how == ZW_CONNECT_CM)
        zw_query_init(&query, random_bits(), &from, route.local.port(), &to, route.remote.port());
    if (const int error = zw_connect_start(this, &owner.core, how, &wanted, route.remote.port(), core_now()))
        refuse(-error);
}

int Active::advance()
{
    const int error = -zw_connect_advance(this, core_now());
    zw_negotiated negotiated;

    if (error == 0) {
        zw_connect_conclude(this, &negotiated);
        return error_of([&] { owner.attach(std::move(socket), negotiated); });
    }
    if (error != EINPROGRESS)
        return error;
    if (query.over)
        mapper = {};
    if (zw_connect_is_paused(this))
        socket.unwatch();
    else
        socket.watch(owner, requested ? EPOLLIN : EPOLLOUT);
    owner.wake_by(due);
    return error;
}

extern "C" {

int zw_host_connect(zw_connect *connect, u16 port, bool /*last*/)
{
    return -error_of([&] { open_socket(static_cast<Active &>(*connect), port); });
}

int zw_host_mapper_send(zw_connect *connect, const u8 *from, u32 len)
{
    Active &active = static_cast<Active &>(*connect);
    const Address to = active.route.remote.with_port(ZW_MAPPER_PORT);

    return -error_of([&] {
        if (!active.mapper.is_open())
            open_mapper_socket(active);
        checked(static_cast<int>(sendto(active.mapper.fd(), from, len, 0, &to.any, to.size())));
    });
}

int zw_host_mapper_recv(zw_connect *connect, u8 *to, u32 len)
{
    return zw_host_startup_recv(&static_cast<Active *>(connect)->mapper, to, len);
}

} // extern "C"

} // namespace zwarp::user
