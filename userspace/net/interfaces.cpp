// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Asks rtnetlink, since getifaddrs() knows neither VRFs nor temporary addresses, and a library
// would be loaded into every process under `zwarp run`.
#include "userspace/net/interfaces.h"

#include <linux/if.h>
#include <linux/rtnetlink.h>

#include <algorithm>
#include <span>

namespace zwarp::user {
namespace {

using Bytes = std::span<const std::byte>;

// Empty if there is no attribute of this type.
Bytes attribute(Bytes attributes, unsigned type)
{
    auto left = static_cast<int>(attributes.size());

    for (const auto *each = reinterpret_cast<const rtattr *>(attributes.data()); RTA_OK(each, left);
         each = RTA_NEXT(each, left)) {
        if ((each->rta_type & NLA_TYPE_MASK) == type)
            return {static_cast<const std::byte *>(RTA_DATA(each)), RTA_PAYLOAD(each)};
    }
    return {};
}

template <typename Value>
Value value_of(Bytes bytes)
{
    Value value{};

    std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof(value)), reinterpret_cast<std::byte *>(&value));
    return value;
}

std::string text_of(Bytes bytes)
{
    return bytes.empty() ? "" : reinterpret_cast<const char *>(bytes.data());
}

// The kernel answers from within send() and recv(), so those never have to wait.
template <typename Header, typename Body, typename Handler>
void ask(uint16_t type, uint16_t flags, const Body &question, Handler handle)
{
    constexpr size_t largest_reply = 32 << 10;
    const Socket socket(AF_NETLINK, SOCK_RAW);
    const struct {
        nlmsghdr header;
        Body body;
    } request{{sizeof(request), type, static_cast<uint16_t>(NLM_F_REQUEST | flags), 0, 0}, question};
    std::vector<std::byte> reply(largest_reply);

    checked(send(socket.fd(), &request, sizeof(request), 0));
    for (;;) {
        auto left = checked(recv(socket.fd(), reply.data(), reply.size(), 0));

        for (auto *each = reinterpret_cast<nlmsghdr *>(reply.data()); NLMSG_OK(each, left);
             each = NLMSG_NEXT(each, left)) {
            const Bytes body(static_cast<const std::byte *>(NLMSG_DATA(each)), NLMSG_PAYLOAD(each, 0));

            require((each->nlmsg_flags & NLM_F_DUMP_INTR) == 0, EAGAIN);
            if (each->nlmsg_type == NLMSG_ERROR || each->nlmsg_type == NLMSG_DONE)
                return require(value_of<int>(body) == 0, -value_of<int>(body));
            handle(value_of<Header>(body), body.subspan(sizeof(Header)));
        }
    }
}

Interface interface_of(const ifinfomsg &link, Bytes attributes)
{
    const bool in_vrf =
        text_of(attribute(attribute(attributes, IFLA_LINKINFO), IFLA_INFO_SLAVE_KIND)) == "vrf";
    Interface interface;

    interface.name = text_of(attribute(attributes, IFLA_IFNAME));
    interface.index = link.ifi_index;
    interface.vrf = in_vrf ? value_of<int>(attribute(attributes, IFLA_MASTER)) : 0;
    interface.up = (link.ifi_flags & IFF_UP) != 0;
    interface.active = (link.ifi_flags & IFF_LOWER_UP) != 0;
    interface.loopback = (link.ifi_flags & IFF_LOOPBACK) != 0;
    interface.mtu = value_of<int>(attribute(attributes, IFLA_MTU));
    interface.hardware = value_of<decltype(interface.hardware)>(attribute(attributes, IFLA_ADDRESS));
    return interface;
}

void add_address(Interface &interface, const ifaddrmsg &entry, Bytes attributes)
{
    // On a point-to-point link, IFA_ADDRESS is the other end's.
    const Bytes local = attribute(attributes, IFA_LOCAL);
    const Bytes bytes = local.empty() ? attribute(attributes, IFA_ADDRESS) : local;
    const bool ipv4 = entry.ifa_family == AF_INET;
    const zw_gid address = ipv4 ? gid_of(value_of<in_addr>(bytes)) : value_of<zw_gid>(bytes);

    interface.addresses.push_back(address);
    // For IPv4, the same flag means a secondary address.
    zw_gid_table_offer(&interface.gids, &address, !ipv4 && (entry.ifa_flags & IFA_F_TEMPORARY) != 0);
}

template <typename Value>
struct Attribute {
    Attribute(uint16_t type, const Value &value) : header{sizeof(Attribute), type}, value(value) {}

    rtattr header;
    Value value;
};

// RTN_UNSPEC if there is no route.
template <typename Ip>
int route_type(uint8_t family, const Ip &from, const Ip &to, int vrf)
{
    constexpr uint8_t bits = 8 * sizeof(Ip);
    const struct {
        rtmsg header;
        Attribute<Ip> from, to;
        Attribute<int> interface;
    } question{{family, bits, bits, 0, 0, 0, 0, 0, 0}, {RTA_SRC, from}, {RTA_DST, to}, {RTA_OIF, vrf}};
    int type = RTN_UNSPEC;

    error_of([&] {
        ask<rtmsg>(RTM_GETROUTE, NLM_F_ACK, question,
                   [&](const rtmsg &route, Bytes) { type = route.rtm_type; });
    });
    return type;
}

std::vector<Interface> scan_once()
{
    std::vector<Interface> all;

    ask<ifinfomsg>(RTM_GETLINK, NLM_F_DUMP, ifinfomsg{}, [&](const ifinfomsg &link, Bytes attributes) {
        all.push_back(interface_of(link, attributes));
    });
    // The families come in the order of their numbers.
    ask<ifaddrmsg>(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{}, [&](const ifaddrmsg &entry, Bytes attributes) {
        const auto owner = std::ranges::find(all, static_cast<int>(entry.ifa_index), &Interface::index);

        if (owner != all.end() && (entry.ifa_family == AF_INET || entry.ifa_family == AF_INET6))
            add_address(*owner, entry, attributes);
    });
    return all;
}

} // namespace

bool Interface::has_address(const zw_gid &address) const
{
    return std::find(addresses.begin(), addresses.end(), address) != addresses.end();
}

// An interface that a change makes the kernel skip would pass for one that has gone.
std::vector<Interface> scan_interfaces()
{
    for (;;) {
        try {
            return scan_once();
        } catch (const Refusal &refusal) {
            if (refusal.error != EAGAIN)
                throw;
        }
    }
}

int route_error(const Address &from, const Address &to, int vrf)
{
    if (to.family() != AF_INET)
        return 0;

    // It is made on the data path, so it is no Socket.
    const Fd probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const Address source = from.with_port(0);

    if (vrf != 0)
        set_socket_option(probe.get(), SOL_SOCKET, SO_BINDTOIFINDEX, vrf);
    return probe && bind(probe.get(), &source.any, source.size()) == 0 &&
                   connect(probe.get(), &to.any, to.size()) == 0
               ? 0
               : errno;
}

bool stays_within_host(const Address &from, const Address &to, int vrf)
{
    return to.family() == AF_INET
               ? route_type(AF_INET, from.four.sin_addr, to.four.sin_addr, vrf) == RTN_LOCAL
               : route_type(AF_INET6, from.six.sin6_addr, to.six.sin6_addr, vrf) == RTN_LOCAL;
}

} // namespace zwarp::user
