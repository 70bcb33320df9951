// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/active.h"

#include "userspace/base/random.h"
#include "userspace/cm/port_mapper.h"

namespace zwarp::user {
namespace {

// Hosts that have lately turned out to have an iWARP listener. Their mappers may well be silent.
constexpr auto &iwarp_hosts = forever<std::vector<zw_gid>>;
constexpr size_t most_iwarp_hosts = 1024;
constexpr uint32_t short_patience = 10; // milliseconds

void note_host(const zw_gid &host, bool is_iwarp)
{
    std::erase(iwarp_hosts(), host);
    if (iwarp_hosts().size() == most_iwarp_hosts)
        iwarp_hosts().erase(iwarp_hosts().begin());
    if (is_iwarp)
        iwarp_hosts().push_back(host);
}

uint32_t patience_for(const zw_gid &host, const Lookup &lookup)
{
    if (lookup.roce_only)
        return ZW_STARTUP_TIME;
    return std::ranges::count(iwarp_hosts(), host) != 0 ? short_patience : ZW_QUERY_TIME;
}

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
    socket.bind(active.frees_port && active.query.roce ? route.local.with_port(0) : route.local);

    // TCP's simultaneous open makes a socket its own peer.
    const Address remote = looped ? socket.local() : route.remote.with_port(port);

    if (connect(socket.fd(), &remote.any, remote.size()) < 0 && errno != EINPROGRESS)
        refuse(errno);
    socket.watch(active.owner, EPOLLOUT);
}

// It is not connected, since iwpmd may reply from another of its host's addresses.
void open_mapper_socket(Active &active)
{
    active.mappers[1] = std::exchange(active.mappers[0], Socket(active.route.remote.family(), SOCK_DGRAM));

    const Socket &socket = active.mappers[0];

    socket.bind_interface(active.route.interface);
    // So that we hear if no mapper is there.
    socket.set(IPPROTO_IP, IP_RECVERR, 1);
    socket.set(IPPROTO_IPV6, IPV6_RECVERR, 1);
    socket.bind(active.route.local.with_port(0));
    socket.watch(active.owner, EPOLLIN);
}

} // namespace

Active::Active(Task &owner, Device &device, const Route &way, Socket port_holder)
    : zw_connect{}, owner(owner), route(way), socket(std::move(port_holder))
{
    const zw_gid to = gid_of(route.remote);

    device.steer(route);
    asks_here = (device.netdev.has_address(to) || device.sibling_with(to) != nullptr);
    sock = &socket;
}

void Active::start(const zw_qp *for_qp, zw_connect_kind how, const zw_mpa_params &wanted,
                   std::optional<Lookup> lookup)
{
    const zw_gid from = gid_of(route.local), to = gid_of(route.remote);

    if (how == ZW_CONNECT_CM)
        zw_query_init(&query, random_bits(), &from, route.local.port(), &to, route.remote.port());
    frees_port = lookup && lookup->frees_port;
    if (lookup)
        zw_query_lead(&query, lookup->space, patience_for(to, *lookup), lookup->roce_only);
    if (const int error = zw_connect_start(this, for_qp, how, &wanted, route.remote.port(), core_now()))
        refuse(-error);
}

zw_negotiated Active::negotiated() const
{
    zw_negotiated agreed;

    zw_connect_conclude(this, &agreed);
    return agreed;
}

int Active::advance()
{
    const int error = -zw_connect_advance(this, core_now());

    if (error == 0 && query.patience != 0)
        error_of([this] { note_host(gid_of(route.remote), !query.roce); });
    if (error != EINPROGRESS)
        return error;
    if (query.over)
        mappers = {};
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
        if (active.asks_here && active.query.patience != 0) {
            active.answer.assign(from, from + len);
            if (!answer_query(active.answer.data(), len))
                active.answer.clear();
            return active.owner.wake();
        }
        // From another port it may reach another process, in case one is stopped.
        if (!active.mappers[0].is_open() || (len == ZW_MAPPER_REQUEST_SIZE && active.query.patience != 0))
            open_mapper_socket(active);
        checked(static_cast<int>(sendto(active.mappers[0].fd(), from, len, 0, &to.any, to.size())));
    });
}

int zw_host_mapper_recv(zw_connect *connect, u8 *to, u32 len)
{
    Active &active = static_cast<Active &>(*connect);

    if (!active.answer.empty()) {
        std::copy_n(std::exchange(active.answer, {}).begin(), ZW_MAPPER_REPLY_SIZE, to);
        return ZW_MAPPER_REPLY_SIZE;
    }
    for (Socket &socket : active.mappers) {
        const int got = socket.is_open() ? zw_host_startup_recv(&socket, to, len) : -EAGAIN;

        // It would go on reporting the error.
        if (got < 0 && got != -EAGAIN)
            socket = {};
        if (got != -EAGAIN)
            return got;
    }
    return -EAGAIN;
}

} // extern "C"

} // namespace zwarp::user
