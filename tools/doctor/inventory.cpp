// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/doctor/inventory.h"

#include <arpa/inet.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_netlink.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "lib/files.h"
#include "tools/doctor/child.h"
#include "uapi/zwarp_abi.h"

namespace zwarp::tools::doctor {
namespace {

template <typename Value>
std::string bytes_of(const Value &value)
{
    return {reinterpret_cast<const char *>(&value), sizeof(value)};
}

// Zero where the bytes run out.
template <typename Value>
Value value_in(std::string_view bytes)
{
    Value value{};

    bytes.copy(reinterpret_cast<char *>(&value), sizeof(value));
    return value;
}

std::string attribute(uint16_t type, const std::string &value)
{
    std::string whole = bytes_of(nlattr{static_cast<uint16_t>(NLA_HDRLEN + value.size()), type}) + value;

    whole.resize(NLA_ALIGN(whole.size()));
    return whole;
}

// The attributes begin at `offset`.
std::vector<std::pair<uint16_t, std::string_view>> attributes_in(std::string_view message, size_t offset = 0)
{
    std::vector<std::pair<uint16_t, std::string_view>> all;

    while (offset + NLA_HDRLEN <= message.size()) {
        const auto header = value_in<nlattr>(message.substr(offset));

        if (header.nla_len < NLA_HDRLEN)
            break;
        all.emplace_back(header.nla_type & NLA_TYPE_MASK,
                         message.substr(offset + NLA_HDRLEN, header.nla_len - NLA_HDRLEN));
        offset += NLA_ALIGN(header.nla_len);
    }
    return all;
}

// Empty if there is none.
std::string_view attribute_in(std::string_view message, uint16_t wanted, size_t offset = 0)
{
    for (const auto &[type, value] : attributes_in(message, offset)) {
        if (type == wanted)
            return value;
    }
    return {};
}

std::string string_in(std::string_view bytes)
{
    return std::string(bytes.substr(0, bytes.find('\0')));
}

// The bodies of the kernel's answers; none if it refuses.
Words ask(int protocol, uint16_t type, uint16_t flags, const std::string &body)
{
    const Fd socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol));
    const std::string request = bytes_of(nlmsghdr{static_cast<uint32_t>(NLMSG_HDRLEN + body.size()), type,
                                                  static_cast<uint16_t>(NLM_F_REQUEST | flags), 0, 0}) +
                                body;
    std::array<char, 65536> buffer{};
    Words answers;

    send(socket.get(), request.data(), request.size(), 0);
    // The kernel answers within the call, and each read brings on the next part of a dump.
    for (ssize_t size = 0; (size = recv(socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0;) {
        for (std::string_view rest(buffer.data(), size); rest.size() >= NLMSG_HDRLEN;) {
            const auto header = value_in<nlmsghdr>(rest);

            if (header.nlmsg_type < NLMSG_MIN_TYPE || header.nlmsg_len < NLMSG_HDRLEN)
                return answers;
            answers.emplace_back(rest.substr(NLMSG_HDRLEN, header.nlmsg_len - NLMSG_HDRLEN));
            rest.remove_prefix(std::min<size_t>(NLMSG_ALIGN(header.nlmsg_len), rest.size()));
        }
    }
    return answers;
}

std::string ask_rdma(rdma_nldev_command command, const std::string &body)
{
    return join(ask(NETLINK_RDMA, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), 0, body), "");
}

Address address_in(std::string_view message)
{
    const std::string_view local = attribute_in(message, IFA_LOCAL, sizeof(ifaddrmsg));
    const std::string_view bytes =
        local.empty() ? attribute_in(message, IFA_ADDRESS, sizeof(ifaddrmsg)) : local;
    Address address;

    if (value_in<ifaddrmsg>(message).ifa_family == AF_INET)
        address.four = {AF_INET, 0, value_in<in_addr>(bytes), {}};
    else if (value_in<ifaddrmsg>(message).ifa_family == AF_INET6)
        address.six = {AF_INET6, 0, 0, value_in<in6_addr>(bytes), 0};
    return address;
}

std::vector<Interface> list_interfaces()
{
    const Words addresses = ask(NETLINK_ROUTE, RTM_GETADDR, NLM_F_DUMP, bytes_of(ifaddrmsg{}));
    std::vector<Interface> all;

    for (const std::string &message : ask(NETLINK_ROUTE, RTM_GETLINK, NLM_F_DUMP, bytes_of(ifinfomsg{}))) {
        const auto link = value_in<ifinfomsg>(message);
        const auto field = [&](uint16_t type) { return attribute_in(message, type, sizeof(link)); };
        const std::string kind = string_in(attribute_in(field(IFLA_LINKINFO), IFLA_INFO_KIND));

        all.push_back(
            {.name = string_in(field(IFLA_IFNAME)),
             .index = static_cast<unsigned>(link.ifi_index),
             .lower = field(IFLA_LINK_NETNSID).empty() ? value_in<uint32_t>(field(IFLA_LINK)) : 0,
             .master = value_in<uint32_t>(field(IFLA_MASTER)),
             .is_stacked = kind.ends_with("vlan") && kind != "vxlan",
             .up = (link.ifi_flags & IFF_UP) != 0,
             .carrier = (link.ifi_flags & IFF_LOWER_UP) != 0,
             .loopback = (link.ifi_flags & IFF_LOOPBACK) != 0,
             .has_hardware_address = field(IFLA_ADDRESS).find_first_not_of('\0') != std::string_view::npos});
        for (const std::string &entry : addresses) {
            if (value_in<ifaddrmsg>(entry).ifa_index == all.back().index && address_in(entry).is_known())
                all.back().addresses.push_back(address_in(entry));
        }
    }
    return all;
}

// Asking about a kind whose module is absent would load that.
std::string ask_about_node(const char *module, const char *kind, const std::string &device = "")
{
    if (!is_loaded(module))
        return "";
    return ask_rdma(RDMA_NLDEV_CMD_GET_CHARDEV,
                    device + attribute(RDMA_NLDEV_ATTR_CHARDEV_TYPE, std::string(kind) + '\0'));
}

Node node_in(const std::string &answer)
{
    if (answer.empty())
        return {};
    return {"/dev/infiniband/" + string_in(attribute_in(answer, RDMA_NLDEV_ATTR_CHARDEV_NAME)),
            value_in<uint64_t>(attribute_in(answer, RDMA_NLDEV_ATTR_CHARDEV)),
            value_in<uint64_t>(attribute_in(answer, RDMA_NLDEV_ATTR_CHARDEV_ABI))};
}

// 0 if it has none in this namespace.
unsigned interface_of(const std::string &device, uint32_t port)
{
    const std::string answer =
        ask_rdma(RDMA_NLDEV_CMD_PORT_GET, device + attribute(RDMA_NLDEV_ATTR_PORT_INDEX, bytes_of(port)));

    return value_in<uint32_t>(attribute_in(answer, RDMA_NLDEV_ATTR_NDEV_INDEX));
}

// The module lists a QP's details as names, each followed by its value.
uint16_t port_in(std::string_view details)
{
    std::string name;

    for (const auto &[type, value] : attributes_in(details)) {
        if (type == RDMA_NLDEV_ATTR_DRIVER_STRING)
            name = string_in(value);
        else if (type == RDMA_NLDEV_ATTR_DRIVER_U32 && name == "local_port")
            return value_in<uint32_t>(value);
    }
    return 0;
}

uint16_t qp1_port_of(const std::string &device)
{
    // Each port has a QP 1, so the kernel files it under the port's number too.
    constexpr uint32_t port = 1, qp1 = port << 24 | 1;
    const std::string answer =
        ask_rdma(RDMA_NLDEV_CMD_RES_QP_GET, device + attribute(RDMA_NLDEV_ATTR_PORT_INDEX, bytes_of(port)) +
                                                attribute(RDMA_NLDEV_ATTR_RES_LQPN, bytes_of(qp1)));

    return port_in(attribute_in(answer, RDMA_NLDEV_ATTR_DRIVER));
}

void take_device(Inventory &inventory, const std::string &entry)
{
    const std::string name = string_in(attribute_in(entry, RDMA_NLDEV_ATTR_DEV_NAME));
    const std::string device =
        attribute(RDMA_NLDEV_ATTR_DEV_INDEX, std::string(attribute_in(entry, RDMA_NLDEV_ATTR_DEV_INDEX)));
    const std::string node = ask_about_node("ib_uverbs", "uverbs", device);
    const auto driver = value_in<uint32_t>(attribute_in(node, RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID));
    const auto ports = value_in<uint32_t>(attribute_in(entry, RDMA_NLDEV_ATTR_PORT_INDEX));
    const auto index = value_in<uint32_t>(attribute_in(entry, RDMA_NLDEV_ATTR_DEV_INDEX));
    const bool is_roce = string_in(attribute_in(entry, RDMA_NLDEV_ATTR_DEV_PROTOCOL)) == "roce";

    if (driver == ZW_DRIVER_ID) {
        inventory.devices.push_back({name, interface_of(device, 1), node_in(node), index, is_roce,
                                     is_roce ? qp1_port_of(device) : uint16_t{0}});
        return;
    }
    for (uint32_t port = 1; port <= ports; port++)
        inventory.others.push_back({name, interface_of(device, port),
                                    driver == RDMA_DRIVER_RXE || driver == RDMA_DRIVER_SIW, index, is_roce});
}

bool is_in_exclusive_mode()
{
    const std::string system = ask_rdma(RDMA_NLDEV_CMD_SYS_GET, "");
    const std::string_view shared = attribute_in(system, RDMA_NLDEV_SYS_ATTR_NETNS_MODE);

    return !shared.empty() && shared[0] == 0;
}

} // namespace

const Address *Interface::usable_address() const
{
    for (const Address &address : addresses) {
        if (!address.is_link_local())
            return &address;
    }
    return nullptr;
}

Inventory::Inventory() : interfaces(list_interfaces())
{
    if (!is_loaded("zwarp") && !is_loaded("ib_uverbs"))
        return;
    for (const std::string &entry :
         ask(NETLINK_RDMA, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET), NLM_F_DUMP, ""))
        take_device(*this, entry);
    is_exclusive = is_in_exclusive_mode();
    cm_node = node_in(ask_about_node("rdma_ucm", "rdma_cm"));
}

const Interface *Inventory::interface(unsigned index) const
{
    const auto found = std::ranges::find(interfaces, index, &Interface::index);

    return found != interfaces.end() ? &*found : nullptr;
}

const Interface *Inventory::interface_with(const Address &address) const
{
    for (const Interface &each : interfaces) {
        if (std::ranges::any_of(each.addresses,
                                [&](const Address &own) { return own.has_host(address.host()); }))
            return &each;
    }
    return nullptr;
}

bool Inventory::is_above(const Interface &upper, unsigned index) const
{
    std::vector<const Interface *> pending{&upper};

    // The kernel allows no loop.
    while (!pending.empty()) {
        const Interface *next = pending.back();

        pending.pop_back();
        for (const Interface &lower : interfaces) {
            if (lower.master != next->index && (!next->is_stacked || next->lower != lower.index))
                continue;
            if (lower.index == index)
                return true;
            pending.push_back(&lower);
        }
    }
    return false;
}

bool Inventory::serves(const Device &device, const Interface &interface) const
{
    return device.interface == interface.index || (device.is_roce && is_above(interface, device.interface));
}

const Interface *Inventory::addressed_interface(const Device &device) const
{
    const Interface *found = nullptr;

    for (const Interface &each : interfaces) {
        if (serves(device, each) && each.up && each.usable_address() != nullptr &&
            (found == nullptr || each.index == device.interface))
            found = &each;
    }
    return found;
}

bool Inventory::has_device_on(const Interface &interface) const
{
    return std::ranges::any_of(devices, [&](const Device &each) { return serves(each, interface); });
}

bool Inventory::has_iwarp_link_on(const Interface &interface) const
{
    return std::ranges::any_of(devices,
                               [&](const Device &each) { return !each.is_roce && serves(each, interface); });
}

Choice Inventory::as_choice(const Device &device) const
{
    const Interface *own = interface(device.interface);

    return {device.name, own != nullptr ? own->name : "", device.is_roce ? Kind::roce_link : Kind::iwarp,
            Driver::zwarp, device.qp1_port};
}

Choice Inventory::choice_on(const Interface &interface) const
{
    // A loopback address goes to any device whose port is up, even in another namespace.
    const auto takes_loopback = [&](unsigned index) {
        return interface.loopback && (this->interface(index) == nullptr || this->interface(index)->carrier);
    };
    unsigned oldest = UINT_MAX;
    Choice choice;

    for (const Device &each : devices) {
        if (each.index < oldest && (serves(each, interface) || takes_loopback(each.interface))) {
            oldest = each.index;
            choice = as_choice(each);
        }
    }
    for (const OtherDevice &each : others) {
        if (each.index < oldest && (each.interface == interface.index || takes_loopback(each.interface) ||
                                    (each.is_roce && is_above(interface, each.interface)))) {
            oldest = each.index;
            choice = {each.name, "", each.is_roce ? Kind::roce : Kind::iwarp,
                      each.is_software ? Driver::software : Driver::adapter};
        }
    }
    return choice;
}

std::string Inventory::best_interface() const
{
    const std::string routes = read_file("/proc/net/route");
    const auto merit = [&](const Interface &each) {
        const bool has_default_route = routes.find('\n' + each.name + "\t00000000\t") != std::string::npos;

        return std::array{has_default_route, !each.loopback, each.usable_address() != nullptr, each.carrier};
    };

    return interfaces.empty() ? "lo" : std::ranges::max_element(interfaces, {}, merit)->name;
}

unsigned Inventory::free_number() const
{
    unsigned number = 0;

    while (std::ranges::count(devices, "zwarp" + std::to_string(number), &Device::name) != 0)
        number++;
    return number;
}

bool Inventory::hides_new_devices() const
{
    // Only the initial namespace has this setting.
    return is_exclusive && !exists("/proc/sys/net/core/netdev_max_backlog");
}

Fix Inventory::steps_to_add(const std::string &name, const std::string &interface, bool as_roce) const
{
    if (hides_new_devices())
        return {add_device(name, interface, as_roce), move_device(name)};
    return {add_device(name, interface, as_roce)};
}

bool is_loaded(const std::string &module)
{
    // These two may be built in, and then show only by what they register.
    return exists("/sys/module/" + module) || (module == "rdma_ucm" && exists("/sys/class/misc/rdma_cm")) ||
           (module == "ib_uverbs" && exists("/sys/class/infiniband_verbs"));
}

Step add_device(const std::string &name, const std::string &interface, bool as_roce)
{
    return {"rdma link add " + quote(name) + " type " + (as_roce ? "zwarp_roce" : "zwarp") + " netdev " +
            quote(interface)};
}

Step delete_device(const std::string &name)
{
    return {"rdma link delete " + quote(name)};
}

Step move_device(const std::string &name)
{
    return {"nsenter --net=/proc/1/ns/net rdma dev set " + quote(name) +
                R"( netns "${NETNS:?a name that ip netns lists}")",
            true, false, "NETNS"};
}

} // namespace zwarp::tools::doctor
