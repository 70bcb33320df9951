// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A folder is made anew for each look, so it is as current as the verbs' answers. Nothing here may
// open a context or call Device::refresh(), which would give every shell a thread.
#include "userspace/files/tree.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <climits>

#include "uapi/zwarp_abi.h"
#include "userspace/verbs/ucontext.h"

// No public header has it.
extern "C" int ibv_read_sysfs_file(const char *folder, const char *name, char *into, size_t size);

namespace zwarp::user::files {
namespace {

constexpr unsigned uverbs_major = 231, first_uverbs_minor = 192, misc_major = 10, rdma_cm_minor = 58;

Node file(std::string name, const std::string &line)
{
    return {std::move(name), S_IFREG, line + '\n'};
}

Node folder(std::string name, std::function<Nodes()> children)
{
    return {std::move(name), S_IFDIR, {}, std::move(children)};
}

Node folder(std::string name, Nodes children)
{
    return folder(std::move(name), [children = std::move(children)] { return children; });
}

// As the kernel prints GUIDs and GIDs.
template <typename Value>
std::string in_groups(const Value &value)
{
    const auto bytes = std::bit_cast<std::array<uint8_t, sizeof(value)>>(value);
    std::string groups;

    for (size_t at = 0; at < bytes.size(); at += 2)
        groups += text(":%02x%02x", bytes[at], bytes[at + 1]);
    return groups.substr(1);
}

Node gid_folder(const char *name, std::function<Node(unsigned)> slot)
{
    return folder(name, [slot = std::move(slot)] {
        Nodes slots;

        for (unsigned index = 0; index < Device::gid_table_length(); index++)
            slots.push_back(slot(index));
        return slots;
    });
}

Node gid_attribute(const Device &device, const char *name, const std::string &value)
{
    return gid_folder(name, [&device, value](unsigned index) {
        return device.gid(index) != zw_gid{} ? file(text("%u", index), value)
                                             : Node{text("%u", index), S_IFREG};
    });
}

Nodes port_files(const Device &device)
{
    const ibv_port_attr port = describe_port(device);
    const bool active = port.state == IBV_PORT_ACTIVE;

    return {
        file("cap_mask", text("0x%08x", port.port_cap_flags)),
        folder("gid_attrs", {gid_attribute(device, "ndevs", device.netdev.name),
                             gid_attribute(device, "types", Device::is_roce() ? "RoCE v2" : "IB/RoCE v1")}),
        gid_folder(
            "gids",
            [&device](unsigned index) { return file(text("%u", index), in_groups(device.gid(index))); }),
        file("lid", text("0x%x", port.lid)),
        file("lid_mask_count", text("%u", port.lmc)),
        file("link_layer", "Ethernet"),
        file("phys_state", text("%u: %s", port.phys_state, active ? "LinkUp" : "Disabled")),
        folder("pkeys", {file("0", "0xffff")}),
        file("rate", "10 Gb/sec (1X QDR)"),
        file("sm_lid", text("0x%x", port.sm_lid)),
        file("sm_sl", text("%u", port.sm_sl)),
        file("state", text("%u: %s", port.state, active ? "ACTIVE" : "DOWN")),
    };
}

// Sysfs shows the interfaces of the namespace that mounted it, where the name may be another's.
bool is_in_sysfs(const Interface &netdev, const std::string &path)
{
    std::array<char, 32> shown{};
    std::string ours;

    for (const uint8_t byte : netdev.hardware)
        ours += text(":%02x", byte);
    return ibv_read_sysfs_file(path.c_str(), "address", shown.data(), shown.size()) > 0 &&
           ours.substr(1) == shown.data();
}

// The interface's own hardware, or else the little that programs read there.
Node hardware_of(const Interface &netdev)
{
    const std::string path = "/sys/class/net/" + netdev.name;
    std::string target(PATH_MAX, '\0');

    if (realpath((path + "/device").c_str(), target.data()) != nullptr && is_in_sysfs(netdev, path))
        return {"device", S_IFLNK, target.substr(0, target.find('\0'))};
    return folder("device",
                  {folder("net", {folder(netdev.name, {file("dev_id", "0x0"), file("dev_port", "0")})}),
                   file("numa_node", "-1")});
}

Nodes device_files(const Device &device)
{
    const ibv_device_attr attr = describe_device(device);

    return {
        hardware_of(device.netdev),
        file("fw_ver", attr.fw_ver),
        file("node_desc", "zwarp user-level engine"),
        file("node_guid", in_groups(attr.node_guid)),
        file("node_type", text("%d: %s", device.node_type, device.node_type == IBV_NODE_CA ? "CA" : "RNIC")),
        folder("ports", {folder("1", [&device] { return port_files(device); })}),
        file("sys_image_guid", in_groups(attr.sys_image_guid)),
    };
}

Nodes uverbs_files(const Device &device)
{
    return {file("abi_version", text("%d", ZW_ABI_VERSION)),
            file("dev", text("%u:%u", uverbs_major, first_uverbs_minor + device.number)),
            hardware_of(device.netdev), file("ibdev", device.name)};
}

// The kernel has links to /sys/devices here. By those, programs would take us for the interface's
// hardware, which may be an adapter that they know.
Nodes device_class()
{
    Nodes nodes;

    for (const Device *device : Device::list())
        nodes.push_back(folder(device->name, [device] { return device_files(*device); }));
    return nodes;
}

Nodes uverbs_class()
{
    Nodes nodes{file("abi_version", "6")};

    for (const Device *device : Device::list())
        nodes.push_back(folder(device->dev_name, [device] { return uverbs_files(*device); }));
    return nodes;
}

Nodes device_nodes()
{
    Nodes nodes{{"rdma_cm", S_IFCHR, {}, {}, makedev(misc_major, rdma_cm_minor)}};

    for (const Device *device : Device::list())
        nodes.push_back(
            {device->dev_name, S_IFCHR, {}, {}, makedev(uverbs_major, first_uverbs_minor + device->number)});
    return nodes;
}

} // namespace

constinit const std::array<Root, 3> roots{{{"/sys/class", "infiniband", device_class},
                                           {"/sys/class", "infiniband_verbs", uverbs_class},
                                           {"/dev", "infiniband", device_nodes}}};

} // namespace zwarp::user::files
