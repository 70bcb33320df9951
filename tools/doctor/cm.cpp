// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Whether rdma_cm gives each device the connections at its address. A device can serve every verb,
// and still be one that rdma_cm has dropped or passes over.
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <cstring>

#include "tools/doctor/checks.h"
#include "tools/doctor/child.h"
#include "tools/engines.h"

namespace zwarp::tools::doctor {
namespace {

constexpr const char *library_name = "librdmacm.so.1";
// The kernel's iw_cm refuses to listen or connect on a device with a longer one.
constexpr size_t longest_name = 31;

struct Binding {
    std::string device{}; // that rdma_cm chose
    std::string error{};
    bool has_no_device = false;
};

void print_chosen_device(Address address)
{
    constexpr int milliseconds = 2000;
    const Library cm(library_name);
    rdma_cm_id *id = nullptr;

    checked(FUNCTION_IN(cm, rdma_create_id)(nullptr, &id, nullptr, RDMA_PS_TCP));
    checked(FUNCTION_IN(cm, rdma_bind_addr)(id, &address.any));
    // A loopback address gets its device only with a destination.
    if (id->verbs == nullptr)
        checked(FUNCTION_IN(cm, rdma_resolve_addr)(id, nullptr, &address.any, milliseconds));
    require(id->verbs != nullptr, ENODEV, strerror(ENODEV));
    dprintf(STDOUT_FILENO, "%s\n", id->verbs->device->name);
}

// libibverbs may print warnings first.
Binding bind_to(const Address &address)
{
    const Outcome outcome = attempt([&] { print_chosen_device(address); });
    const std::string last = outcome.output.empty() ? "it ends the program" : outcome.output.back();

    if (outcome.succeeded)
        return {.device = last};
    return {.error = last, .has_no_device = last == strerror(ENODEV)};
}

class CmCheck {
public:
    CmCheck(Report &report, const Inventory &inventory, const Device &device, const Interface &link)
        : report_(report), inventory_(inventory), device_(device), link_(link)
    {
    }

    void run() const
    {
        if (!device_.is_roce && device_.name.size() > longest_name)
            return explain_name();

        const Binding binding = bind_to(*link_.usable_address());

        if (name_neighbours(binding))
            return;
        if (binding.has_no_device)
            explain_drop();
        else if (!binding.error.empty())
            report_.fault("cm-failed", "rdma_cm cannot bind " + subject() + ": " + binding.error);
        else if (binding.device == device_.name || link_.loopback)
            report_.pass("cm", "rdma_cm binds " + address() + " to " + binding.device);
        else if (is_twin(binding.device))
            explain_twin(binding.device);
        else
            report_.add({State::warning,
                         "device-shadowed",
                         "rdma_cm gives " + subject() + ", to " + binding.device,
                         {},
                         "It takes the first device that fits. Their interfaces share an address, a hardware "
                         "address or a cable."});
    }

private:
    [[nodiscard]] std::string address() const { return link_.usable_address()->host_name(); }
    [[nodiscard]] std::string subject() const { return address() + ", the address of " + device_.name; }

    [[nodiscard]] bool is_twin(const std::string &name) const
    {
        return std::ranges::any_of(inventory_.devices, [&](const Device &each) {
            return each.name == name && each.is_roce != device_.is_roce && inventory_.serves(each, link_);
        });
    }

    void explain_twin(const std::string &older) const
    {
        report_.add({State::warning,
                     "device-shadowed",
                     link_.name + " has a link of each kind, and rdma_cm gives " + address() +
                         " to the older, " + older,
                     {},
                     device_.name +
                         " still serves listeners on the wildcard address, and QPs that connect by hand. "
                         "To have it serve all, delete " +
                         older + '.'});
    }

    void explain_name() const
    {
        report_.fault(
            "device-name-long",
            text("rdma_cm cannot use %s, whose name has more than %zu bytes", device_.name.c_str(),
                 longest_name),
            {{"rdma dev set " + quote(device_.name) + text(" name zwarp%u", inventory_.free_number())}},
            "Change it in /etc/zwarp-devices.conf too, if it is there.");
    }

    // Returns whether one of them explains the binding.
    [[nodiscard]] bool name_neighbours(const Binding &binding) const
    {
        bool is_shadowed = false;

        for (const OtherDevice &other : inventory_.others) {
            // Without its provider, librdmacm says that there is no device.
            const bool is_chosen = binding.device == other.name || binding.has_no_device;

            if (other.interface == link_.index || other.interface == device_.interface) {
                name_neighbour(other, is_chosen);
                is_shadowed = is_shadowed || is_chosen;
            }
        }
        return is_shadowed;
    }

    void name_neighbour(const OtherDevice &other, bool is_chosen) const
    {
        const std::string both = other.name + " is on " + link_.name + " too, and ";
        Finding finding = is_chosen ? Finding{State::fault, "device-shadowed",
                                              both + "rdma_cm does not choose " + device_.name}
                                    : Finding{State::warning, "interface-shared",
                                              both + "a program may choose it in place of " + device_.name};

        if (other.is_software)
            finding.fix = {delete_device(other.name)};
        else
            finding.note = "That is an adapter. Use it, unload its RDMA driver, or put " + device_.name +
                           " on another interface.";
        report_.add(std::move(finding));
    }

    void explain_drop() const
    {
        std::string note =
            "rdma_cm drops a new device on which it cannot repeat a wildcard listen, and dmesg "
            "says why. If that happens again, stop that listener first.";

        if (!link_.has_hardware_address)
            note +=
                " The rdma_cm of Linux 6.1 also needs a hardware address, which " + link_.name + " lacks.";
        report_.fault("device-dropped", "rdma_cm answers \"No such device\" for " + subject(), remake(),
                      note);
    }

    [[nodiscard]] Fix remake() const
    {
        Fix fix =
            inventory_.steps_to_add(device_.name, inventory_.as_choice(device_).interface, device_.is_roce);

        fix.insert(fix.begin(), delete_device(device_.name));
        return fix;
    }

    Report &report_;
    const Inventory &inventory_;
    const Device &device_;
    const Interface &link_;
};

bool check_library(Report &report)
{
    const Outcome outcome = attempt([] { const Library cm(library_name); });

    if (!outcome.succeeded)
        report.add({State::warning,
                    "librdmacm-missing",
                    join(outcome.output, "; "),
                    {{"apt-get install --reinstall librdmacm1"}}});
    return outcome.succeeded;
}

} // namespace

void check_cm(Report &report, const Inventory &inventory, const Words &devices)
{
    if (devices.empty() || !check_library(report))
        return;
    for (const Device &device : inventory.devices) {
        const Interface *link = inventory.addressed_interface(device);

        if (std::ranges::count(devices, device.name) != 0 && link != nullptr && link->carrier)
            CmCheck(report, inventory, device, *link).run();
    }
}

} // namespace zwarp::tools::doctor
