// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Whether a RoCE link takes rdma_cm's messages at the UDP port to which its peers send them.
#include "lib/fd.h"
#include "lib/settings.h"
#include "tools/doctor/checks.h"

namespace zwarp::tools::doctor {
namespace {

// No table that any user may read shows a socket's interface, so it is simplest to try.
bool is_free(const Interface &interface, uint16_t port)
{
    const Fd probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{AF_INET, htons(port), {}, {}};

    return setsockopt(probe.get(), SOL_SOCKET, SO_BINDTOIFINDEX, &interface.index, sizeof(interface.index)) ==
               0 &&
           bind(probe.get(), reinterpret_cast<const sockaddr *>(&address), sizeof(address)) == 0;
}

Fix remake(const Choice &link)
{
    return {delete_device(link.name), add_device(link.name, link.interface, true)};
}

Finding examine_qp1(const Inventory &inventory, const Device &device, uint16_t first_port)
{
    const Choice link = inventory.as_choice(device);

    if (auto finding = examine_qp1_port(link, first_port))
        return *finding;
    for (const Interface &interface : inventory.interfaces) {
        if (inventory.serves(device, interface) && interface.up && interface.usable_address() != nullptr &&
            is_free(interface, link.qp1_port))
            return {State::fault, "qp1-closed",
                    text("%s has not opened UDP port %u on %s, so rdma_cm gets no connection there",
                         link.name.c_str(), link.qp1_port, interface.name.c_str()),
                    remake(link), "Another program may have had the port; dmesg says."};
    }
    return {State::ok, "qp1",
            text("%s takes rdma_cm's messages at UDP port %u", link.name.c_str(), link.qp1_port)};
}

} // namespace

std::optional<Finding> examine_qp1_port(const Choice &link, uint16_t first_port)
{
    if (link.qp1_port == 0 || link.qp1_port == first_port + 1)
        return std::nullopt;
    return Finding{
        State::fault, "qp1-port-stale",
        text("%s has UDP port %u for rdma_cm, but the ports parameter has changed since, and peers "
             "with this range use %u",
             link.name.c_str(), link.qp1_port, first_port + 1),
        remake(link), "That ends the link's connections."};
}

void check_qp1(Report &report, const Inventory &inventory)
{
    const zw_ports range = user::ports_in(read_file("/sys/module/zwarp/parameters/ports"));

    for (const Device &device : inventory.devices) {
        if (device.qp1_port != 0 && device.interface != 0 && range.first != 0)
            report.add(examine_qp1(inventory, device, range.first));
    }
}

} // namespace zwarp::tools::doctor
