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

CmListener::CmListener(const Address &address, std::optional<bool> one_family, uint8_t traffic_class,
                       Listener::Handler handler)
    : address_(address), one_family_(one_family), traffic_class_(traffic_class), handler_(std::move(handler))
{
    for (const int interface : interfaces_for(address))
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

    Socket socket(address_.family(), SOCK_STREAM);
    const bool keeps_to_it = socket.bind_interface(interface);

    socket.set_reuse(true);
    socket.set_traffic_class(traffic_class_);
    socket.set_one_family(one_family_);
    socket.bind(address_);
    sockets_.try_emplace(interface, std::move(socket), BindAddress{address_, interface, one_family_},
                         handler_);
    serves_all_ = !keeps_to_it;
}

void CmListener::run()
{
    // A forked child must not listen in its parent's name.
    if (serves_all_ || generation_ != process::generation())
        return;

    const std::set<int> wanted = interfaces_for(address_);

    std::erase_if(sockets_, [&](const auto &each) { return !wanted.contains(each.first); });
    for (const int interface : wanted) {
        if (const int error = error_of([&] { open(interface); }))
            notice(text("cannot listen on TCP %s: %s", address_.name().c_str(), strerror(error)));
    }
}

} // namespace zwarp::user
