// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/roce_listen.h"

#include "userspace/base/random.h"

namespace zwarp::user {
namespace {

constexpr auto retry_time = 1s;

} // namespace

RoceListener::RoceListener(PortClaim &claim, zw_port_space space, const ListenAddress &where, zw_ports range,
                           Listener::Handler handler)
    : claim_(claim), wants_named_(space == ZW_SPACE_TCP), where_(where), range_(range),
      handler_(std::move(handler))
{
    if (!wants_named_ || open(named_, port_) != 0)
        move_aside();
    claim.publish(port_);
    claim.give_way = [this] {
        move_aside();
        named_.reset();
        next_try_ = Clock::now() + retry_time;
        wake();
        error_of([this] { claim_.publish(port_); });
    };
    wake();
}

int RoceListener::open(std::optional<CmListener> &listener, uint16_t port)
{
    ListenAddress there = where_;

    there.address.set_port(port);
    return error_of([&] { listener.emplace(there, handler_); });
}

// Firewalls admit that range for QPs already. Once named, the port stays.
void RoceListener::move_aside()
{
    const uint32_t count = range_.last - range_.first + 1;
    const uint32_t start = random_below(count);

    for (uint32_t i = 0; !mapped_; i++) {
        const uint16_t port = range_.first + (start + i) % count;

        if (i == count)
            refuse(EADDRINUSE, text("no port in %u-%u is free; see ZWARP_PORTS", range_.first, range_.last));
        // The listener shares its port with sockets that do not listen yet, so this one asks first.
        if (Socket(where_.address.family(), SOCK_STREAM).try_bind(where_.address.with_port(port)) ==
            EADDRINUSE)
            continue;
        if (const int error = open(mapped_, port); error == 0)
            port_ = port;
        else
            require(error == EADDRINUSE, error);
    }
}

void RoceListener::run()
{
    // A forked child must not listen in its parent's name.
    if (generation_ != process::generation())
        return;

    const Time now = Clock::now();

    // If this fails, it is run again.
    claim_.publish(port_);
    if (wants_named_ && !named_ && now >= next_try_)
        open(named_, where_.address.port());
    if (!(mapped_ ? mapped_ : named_).value().find_mappers() || (wants_named_ && !named_))
        wake_by(now + retry_time);
}

} // namespace zwarp::user
