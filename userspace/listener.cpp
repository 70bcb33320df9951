// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/listener.h"

namespace zwarp::user {

Listener::Listener(const BindAddress &where, uint8_t traffic_class, Acceptor::Handler handler)
    : socket_(where.address.family(), SOCK_STREAM),
      keeps_to_interface_(socket_.bind_interface(where.interface))
{
    socket_.set_reuse(true);
    socket_.set_traffic_class(traffic_class);
    if (where.one_family)
        socket_.set(IPPROTO_IPV6, IPV6_V6ONLY, *where.one_family ? 1 : 0);
    if (const int error = socket_.bind(where.address))
        refuse(error);
    mapper_ = PortMapper::at(where);
    acceptor_.emplace(socket_, std::move(handler));
}

} // namespace zwarp::user
