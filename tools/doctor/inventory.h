// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The interfaces of this network namespace, and the module's devices, as netlink lists them.
#pragma once

#include <sys/types.h>

#include "lib/address.h"
#include "tools/doctor/report.h"

namespace zwarp::tools::doctor {

struct Interface {
    std::string name;
    unsigned index = 0;
    unsigned lower = 0;      // the one below it, or its veth peer, if that is in this namespace
    unsigned master = 0;     // the bond or bridge that it is part of
    bool is_stacked = false; // on the one below it, as a VLAN is
    bool up = false;
    bool carrier = false;
    bool loopback = false;
    bool has_hardware_address = false;
    std::vector<Address> addresses{};

    // One that is not link-local.
    [[nodiscard]] const Address *usable_address() const;
};

struct Node {
    std::string path;
    dev_t number = 0;
    uint64_t abi_version = 0;
};

struct Device {
    std::string name;
    unsigned interface = 0; // 0 if that is in another namespace
    Node node{};
    unsigned index = 0; // older devices have lower ones
    bool is_roce = false;
    uint16_t qp1_port = 0; // of a RoCE link in this namespace
};

// One port of another driver's RDMA device.
struct OtherDevice {
    std::string name;
    unsigned interface = 0;
    bool is_software = false; // `rdma link` makes and deletes it
    unsigned index = 0;
    bool is_roce = false;
};

// Through rdma_cm a device meets only its own kind. A RoCE link is not RoCE on the wire.
enum class Kind { iwarp, roce_link, roce };
enum class Driver { zwarp, software, adapter };

// The device to which rdma_cm gives an address.
struct Choice {
    std::string name{}; // empty if there is none
    std::string interface {
    };
    Kind kind = Kind::iwarp;
    Driver driver = Driver::zwarp;
    uint16_t qp1_port = 0;
};

// Taking it makes the kernel load no module.
struct Inventory {
    Inventory();

    [[nodiscard]] const Interface *interface(unsigned index) const;
    [[nodiscard]] const Interface *interface_with(const Address &address) const;
    [[nodiscard]] bool is_above(const Interface &upper, unsigned index) const;
    // A RoCE link also serves the interfaces above its own.
    [[nodiscard]] bool serves(const Device &device, const Interface &interface) const;
    // The device's own interface if that has an address, or else one that it serves and that has.
    [[nodiscard]] const Interface *addressed_interface(const Device &device) const;
    [[nodiscard]] bool has_device_on(const Interface &interface) const;
    [[nodiscard]] bool has_iwarp_link_on(const Interface &interface) const;
    [[nodiscard]] Choice as_choice(const Device &device) const;
    // The oldest that fits.
    [[nodiscard]] Choice choice_on(const Interface &interface) const;
    // Where a device is likeliest to be wanted.
    [[nodiscard]] std::string best_interface() const;
    // N, for a name "zwarpN" that is free.
    [[nodiscard]] unsigned free_number() const;
    // A new device starts in the initial namespace, where in exclusive mode this one cannot see it.
    [[nodiscard]] bool hides_new_devices() const;
    [[nodiscard]] Fix steps_to_add(const std::string &name, const std::string &interface,
                                   bool as_roce = false) const;

    std::vector<Interface> interfaces;
    std::vector<Device> devices;
    std::vector<OtherDevice> others;
    Node cm_node;              // no path without rdma_ucm
    bool is_exclusive = false; // `rdma system set netns exclusive`
};

bool is_loaded(const std::string &module);
Step add_device(const std::string &name, const std::string &interface, bool as_roce = false);
Step delete_device(const std::string &name);
// From the initial namespace to the one that the user names.
Step move_device(const std::string &name);

} // namespace zwarp::tools::doctor
