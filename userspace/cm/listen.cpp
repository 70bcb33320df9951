// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/listen.h"

#include "userspace/device/device.h"

namespace zwarp::user {
namespace {

std::set<int> interfaces_for(const Address &address)
{
    constexpr int loopback = 1;
    const Device *owner = address.is_loopback() ? nullptr : Device::known_to_own(address);
    std::set<int> interfaces;

    if (address.is_wildcard() || address.is_loopback())
        interfaces.insert(loopback);
    for (const Device &device : Device::known()) {
        if (device.netdev.index != 0 && (address.is_wildcard() || &device == owner))
            interfaces.insert(device.netdev.index);
    }
    return interfaces;
}

} // namespace

CmListener::OnInterface::OnInterface(Socket bound, const BindAddress &where, const Listener::Handler &handler)
    : socket(std::move(bound)), mapper(PortMapper::at(where)), listener(socket, handler)
{
}

CmListener::CmListener(const ListenAddress &where, Listener::Handler handler)
    : where_(where), handler_(std::move(handler))
{
    for (const int interface : interfaces_for(where.address))
        open(interface);
    Device::watchers().insert(this);
}

CmListener::~CmListener()
{
    Device::watchers().erase(this);
}

void CmListener::open(int interface)
{
    if (serves_all_ || sockets_.contains(interface))
        return;

    Socket socket(where_.address.family(), SOCK_STREAM);
    const bool keeps_to_it = socket.bind_interface(interface);

    socket.set_reuse(true);
    socket.set_traffic_class(where_.traffic_class);
    socket.set_one_family(where_.one_family);
    socket.bind(where_.address);
    sockets_.try_emplace(interface, std::move(socket),
                         BindAddress{where_.address, interface, where_.one_family}, handler_);
    serves_all_ = !keeps_to_it;
}

bool CmListener::find_mappers()
{
    bool has_all = true;

    for (auto &[interface, each] : sockets_) {
        if (each.mapper == nullptr)
            each.mapper = PortMapper::at({where_.address, interface, where_.one_family});
        has_all &= each.mapper != nullptr;
    }
    return has_all;
}

void CmListener::run()
{
    // A forked child must not listen in its parent's name.
    if (serves_all_ || generation_ != process::generation())
        return;

    const std::set<int> wanted = interfaces_for(where_.address);

    std::erase_if(sockets_, [&](const auto &each) { return !wanted.contains(each.first); });
    for (const int interface : wanted) {
        if (const int error = error_of([&] { open(interface); }))
            notice(text("cannot listen on TCP %s: %s", where_.address.name().c_str(), strerror(error)));
    }
}

} // namespace zwarp::user
