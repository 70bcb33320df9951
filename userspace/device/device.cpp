// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/device/device.h"

#include <algorithm>
#include <linux/rtnetlink.h>

#include "lib/settings.h"
#include "userspace/verbs/qp.h"
#include "userspace/verbs/ucontext.h"

namespace zwarp::user {
namespace {

// On RoCE the first address fills these, since recipes name 0, 1 or 3 according to their adapter.
constexpr unsigned primary_gids = 4;

bool is_link_local(const zw_gid &address)
{
    return to_address(address).is_link_local();
}

// Programs take the first device, so the loopback interface goes last. Those for RoCE may take every
// device as a path to their peers, so they get one that is unlikely to be only if there is no better.
std::vector<Interface> usual_interfaces(std::vector<Interface> all)
{
    const auto is_confined = [](const Interface &each) {
        return each.loopback || std::ranges::all_of(each.addresses, is_link_local);
    };

    std::erase_if(all, [](const Interface &each) { return !each.active || each.addresses.empty(); });
    std::ranges::stable_sort(all, {}, [](const Interface &each) {
        return std::pair(each.loopback, !zw_gid_is_ipv4(&each.addresses.front()));
    });
    if (Device::is_roce() && !std::ranges::all_of(all, is_confined))
        std::erase_if(all, is_confined);
    if (all.empty())
        notice("no network interface is up and has an address, so there is no device");
    return all;
}

std::vector<Interface> named_interfaces(const std::vector<Interface> &all,
                                        const std::vector<std::string> &names)
{
    std::vector<Interface> chosen;

    for (const std::string &name : names) {
        const auto found = std::ranges::find(all, name, &Interface::name);

        if (found == all.end())
            refuse(ENODEV,
                   text("ZWARP_NETDEV names \"%.40s\", but there is no such interface", name.c_str()));
        if (std::ranges::count(chosen, name, &Interface::name) == 0)
            chosen.push_back(*found);
    }
    return chosen;
}

// EUI-64. Without a hardware address, the interface's number stands in.
__be64 guid_of(const Interface &interface)
{
    auto mac = interface.hardware;
    __be64 guid = 0;

    if (mac == decltype(mac){})
        mac = {0,
               'z',
               'w',
               0,
               static_cast<uint8_t>(interface.index >> 8),
               static_cast<uint8_t>(interface.index)};

    const std::array<uint8_t, 8> bytes{
        static_cast<uint8_t>(mac[0] ^ 2), mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};

    memcpy(&guid, bytes.data(), sizeof(guid));
    return guid;
}

class Registry : public Task {
public:
    Device &device_for(const Interface &interface)
    {
        for (Device &device : devices) {
            if (device.netdev.name == interface.name)
                return device;
        }

        Device &device = devices.emplace_back();

        device.netdev = interface;
        device.guid = guid_of(interface);
        device.number = static_cast<int>(devices.size()) - 1;
        device.node_type = node_type_of(Device::transport());
        device.transport_type = device.node_type == IBV_NODE_CA ? IBV_TRANSPORT_IB : IBV_TRANSPORT_IWARP;
        (void)snprintf(device.name, sizeof(device.name), "zwarp%d", device.number);
        (void)snprintf(device.dev_name, sizeof(device.dev_name), "uverbs%d", device.number);
        (void)snprintf(device.dev_path, sizeof(device.dev_path), "/sys/class/infiniband_verbs/uverbs%d",
                       device.number);
        (void)snprintf(device.ibdev_path, sizeof(device.ibdev_path), "/sys/class/infiniband/zwarp%d",
                       device.number);
        return device;
    }

    void update()
    {
        interfaces = scan_interfaces();
        for (Device &device : devices) {
            const auto found = std::ranges::find(interfaces, device.netdev.name, &Interface::name);
            Interface now = found != interfaces.end() ? *found : Interface{};

            now.name = device.netdev.name;
            follow(device, std::move(now));
        }
        for (Task *watcher : Device::watchers())
            watcher->wake();
    }

    void refresh()
    {
        char ignored = 0;

        if (!news_.is_open()) {
            stale_ = true;
            error_of([this] { subscribe(); });
        }
        while (recv(news_.fd(), &ignored, 1, 0) >= 0 || errno == ENOBUFS)
            stale_ = true;
        if (stale_)
            update();
        stale_ = false;
    }

    // Only here, since a verb that refreshes may be in the middle of changing a QP.
    void run() override
    {
        refresh();
        for (Device &device : devices) {
            if (Clock::now() >= device.cut_off_at)
                cut_off(device);
            else if (device.cut_off_at != Time::max())
                wake_by(device.cut_off_at);
        }
    }

    std::vector<Interface> interfaces;
    std::list<Device> &devices = Device::known();

private:
    void follow(Device &device, Interface now)
    {
        const Interface before = std::exchange(device.netdev, std::move(now));
        const Interface &netdev = device.netdev;

        if (netdev.active != before.active) {
            announce(device, netdev.active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
            device.cut_off_at = netdev.active ? Time::max() : Clock::now() + zw_outage_time(netdev.up) * 1ms;
            wake();
        }
        if (memcmp(&netdev.gids, &before.gids, sizeof(netdev.gids)) != 0)
            announce(device, IBV_EVENT_GID_CHANGE);
    }

    static void cut_off(Device &device)
    {
        for (const auto &[number, qp] : Qp::all()) {
            if (&qp->device == &device)
                qp->cut_off();
        }
        device.cut_off_at = Time::max();
    }

    static void announce(const Device &device, ibv_event_type type)
    {
        for (Context *context : device.contexts)
            context->events.push({.event = {.element = {.port_num = 1}, .event_type = type}});
    }

    void subscribe()
    {
        Socket socket(AF_NETLINK, SOCK_RAW);
        sockaddr_nl groups{};

        groups.nl_family = AF_NETLINK;
        groups.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR;
        checked(bind(socket.fd(), reinterpret_cast<sockaddr *>(&groups), sizeof(groups)));
        socket.watch(*this, EPOLLIN);
        news_ = std::move(socket);
    }

    Socket news_;
    bool stale_ = true;
};

constexpr auto &registry = forever<Registry>;

} // namespace

Use::Use(Quota &quota) : count_(quota.used)
{
    if (quota.used == quota.limit)
        refuse(ENOMEM, text("the device already has %d %s", quota.limit, quota.what));
    count_++;
}

Transport Device::transport()
{
    static const Transport chosen = choose_transport(std::getenv("ZWARP_TRANSPORT"), Transport::roce);

    return chosen;
}

std::vector<Device *> Device::list()
{
    const Settings settings = Settings::read();
    const std::vector<Interface> &all = registry().interfaces;
    std::vector<Device *> chosen;

    registry().update();
    for (const Interface &interface :
         settings.netdevs.empty() ? usual_interfaces(all) : named_interfaces(all, settings.netdevs))
        chosen.push_back(&registry().device_for(interface));
    return chosen;
}

void Device::refresh()
{
    registry().refresh();
}

Device *Device::owning(const Address &local)
{
    Device *device = known_to_own(local);

    if (device != nullptr && (device->netdev.loopback || !local.is_loopback()))
        return device;
    list();
    return known_to_own(local);
}

Device *Device::known_to_own(const Address &local)
{
    const auto has_it = [&local](const Device &device) {
        const bool scoped = local.family() == AF_INET6 && local.six.sin6_scope_id != 0;

        if (local.is_loopback())
            return device.netdev.loopback;
        return device.netdev.has_address(gid_of(local)) &&
               (!scoped || static_cast<int>(local.six.sin6_scope_id) == device.netdev.index);
    };
    auto &devices = known();

    refresh();
    if (const auto found = std::ranges::find_if(devices, has_it); found != devices.end())
        return &*found;
    // As in the kernel, any device will do for loopback.
    return local.is_loopback() && !devices.empty() ? &devices.front() : nullptr;
}

ibv_mtu Device::mtu() const
{
    int code = IBV_MTU_4096;

    while (code > IBV_MTU_256 && 128 << code > netdev.mtu)
        code--;
    return static_cast<ibv_mtu>(code);
}

unsigned Device::gid_table_length()
{
    return is_roce() ? ZW_ADDRESS_GIDS - 1 + primary_gids : ZW_GIDS;
}

zw_gid Device::gid(size_t index) const
{
    const zw_gid_table &table = netdev.gids;

    if (is_roce())
        index = index < primary_gids ? 0 : index - primary_gids + (table.slots[1] == table.slots[0] ? 2 : 1);
    return index < table.count ? table.slots[index] : zw_gid{};
}

int Device::gid_index(const zw_gid &gid) const
{
    for (int index = 0; this->gid(index) != zw_gid{}; index++) {
        if (this->gid(index) == gid)
            return index;
    }
    return -1;
}

const Interface *Device::sibling_with(const zw_gid &address) const
{
    const Address peer = to_address(address, 0, netdev.index);
    const auto &all = registry().interfaces;
    const auto found = std::ranges::find_if(all, [&](const Interface &each) {
        return peer.is_loopback() ? each.loopback : each.vrf == netdev.vrf && each.has_address(address);
    });

    // Another interface's link-local address is on another link.
    if (found == all.end() || found->index == netdev.index || netdev.has_address(address) ||
        peer.is_link_local())
        return nullptr;
    return &*found;
}

// A socket that is bound to an interface reaches none of the host's others, and such a listener
// cannot answer them. So a connection to one is made from the very address that it is for.
void Device::steer(Route &route) const
{
    const Interface *sibling = sibling_with(gid_of(route.remote));

    if (const int error = route_error(route.local, route.remote, netdev.vrf))
        refuse(error);
    route.interface = netdev.index;
    if (sibling == nullptr || !stays_within_host(route.local, route.remote, netdev.vrf))
        return;
    route.interface = sibling->index;
    if (!route.local.is_loopback() || !route.remote.is_loopback())
        route.local = Address(route.remote.host(), route.local.port(), sibling->index);
}

Path Device::resolve(const ibv_ah_attr &vector, bool may_be_multicast) const
{
    refresh();

    const unsigned index = vector.grh.sgid_index;
    const Path path{gid(index), zw_gid_from_isatap(gid_from(&vector.grh.dgid))};

    require(vector.is_global != 0 && path.remote != zw_gid{}, EINVAL,
            "an address vector has no GID: pass a GID index, such as -g 0 or -x 0");
    require(vector.port_num == 1, EINVAL, "an address vector names a port other than 1");
    if (path.local == zw_gid{})
        refuse(EINVAL, text("GID %u is no IP address: give %s one, or pass another GID index", index,
                            netdev.name.c_str()));
    if (zw_gid_is_multicast(&path.remote) ? !may_be_multicast
                                          : zw_gid_is_ipv4(&path.local) != zw_gid_is_ipv4(&path.remote))
        refuse(EINVAL,
               text("%s cannot be reached from GID %u, %s", to_address(path.remote).host_name().c_str(),
                    index, to_address(path.local).host_name().c_str()));
    return path;
}

} // namespace zwarp::user
