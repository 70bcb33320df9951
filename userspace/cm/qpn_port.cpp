// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/qpn_port.h"

#include "userspace/base/random.h"
#include "userspace/sched/threads.h"
#include "userspace/udp/ud.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

constexpr auto &open_ports = forever<std::list<std::weak_ptr<Port>>>;

} // namespace

Port::Port(Qp &first, int type, zw_ports range)
    : device(first.device), range(range), socket(Socket::for_any_address(type)), type_(type),
      interface_(device.netdev.index), vrf_(device.netdev.vrf)
{
    socket.bind_interface(interface_);
    // In a narrow range, closed connections may still hold every port.
    if (!bind_free(false) && (type != SOCK_STREAM || !bind_free(true)))
        refuse(EADDRINUSE, text("no port in %u-%u is free; see ZWARP_PORTS", range.first, range.last));
    // On a socket that does not listen, this would let anyone bind the port.
    socket.set_reuse(false);
    if (type != SOCK_DGRAM)
        return;
    local = Socket::for_any_address(type);
    local.bind_interface(vrf_);
    // Nothing reads it.
    local.set(SOL_SOCKET, SO_RCVBUF, 0);
    join(first);
    watch_datagrams(socket, *this);
}

Port::~Port()
{
    std::erase_if(open_ports(), [](const auto &each) { return each.expired(); });
}

bool Port::bind_free(bool reuse)
{
    const uint32_t count = range.last - range.first;
    const uint32_t start = random_below(count);

    socket.set_reuse(reuse);
    for (uint32_t i = 0; i < count; i++) {
        number_ = zw_port_to_try(range, start, i);

        const int error = socket.bind_any(number_);

        if (error == 0)
            return true;
        if (error != EADDRINUSE)
            refuse(error, text("cannot bind port %u (see ZWARP_PORTS): %s", number_, strerror(error)));
    }
    return false;
}

bool Port::has_room(const Device &wanted, int type, zw_ports ports, long users) const
{
    return &device == &wanted && type_ == type && range.first == ports.first && range.last == ports.last &&
           socket.is_open() && interface_ == device.netdev.index && vrf_ == device.netdev.vrf &&
           users < zw_port_capacity(range, number_);
}

// UD QPs on different CQs get different ports, as far as a small part of the range goes.
std::shared_ptr<Port> Port::get(Qp &qp, int type, zw_ports range)
{
    constexpr unsigned share_of_range = 64;
    const unsigned most =
        std::min<unsigned>((range.last - range.first) / share_of_range, 2 * threads::cpus());
    std::shared_ptr<Port> least_used;
    unsigned count = 0;

    for (const auto &each : open_ports()) {
        const long users = each.use_count();
        auto port = each.lock();

        if (!port->has_room(qp.device, type, range, users))
            continue;
        if (type == SOCK_STREAM || &port->group() == &qp.group())
            return port;
        count++;
        if (!least_used || port.use_count() < least_used.use_count())
            least_used = std::move(port);
    }
    try {
        if (count < std::max(most, 1U)) {
            auto port = std::make_shared<Port>(qp, type, range);

            open_ports().push_back(port);
            return port;
        }
    } catch (const Refusal &) {
        if (!least_used)
            throw;
    }
    qp.join(*least_used);
    return least_used;
}

uint32_t Port::random_qp_number() const
{
    return zw_number_at(range, number_, random_below(zw_numbers_at(range, number_)));
}

int Port::recent_route_error(const Address &from, const Address &to)
{
    if (to.family() != AF_INET)
        return 0;
    if (const Time now = Clock::now(); now >= routes_expire_) {
        route_errors_.clear();
        routes_expire_ = now + 100ms;
    }

    const auto [entry, is_new] =
        route_errors_.try_emplace({from.four.sin_addr.s_addr, to.four.sin_addr.s_addr});

    if (is_new)
        entry->second = route_error(from, to, vrf_);
    return entry->second;
}

void Port::listen()
{
    if (!listener_) {
        // Listening beside its own earlier connections takes this.
        socket.set_reuse(true);
        if (const int error = error_of([this] {
                listener_.emplace(socket, [this](auto passive) { Direct::answer(*this, *passive); });
            })) {
            socket.set_reuse(false);
            refuse(error, text("cannot listen on TCP port %u: %s", number_, strerror(error)));
        }
    }
    listening_++;
}

// Later, since the listener may be the caller.
void Port::unlisten()
{
    if (--listening_ == 0)
        wake();
}

void Port::run()
{
    if (type_ == SOCK_DGRAM) {
        receive_unicast(*this);
    } else if (listener_ && listening_ == 0) {
        listener_.reset();
        socket.set_reuse(false);
        // The socket stays bound.
        shutdown(socket.fd(), SHUT_RD);
    }
}

} // namespace zwarp::user
