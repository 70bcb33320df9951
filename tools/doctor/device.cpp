// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Whether there is a device, its link works, and this user may use it.
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstring>

#include "lib/error.h"
#include "lib/files.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/child.h"

namespace zwarp::tools::doctor {
namespace {

// The kernel's own default, and what most programs get by with.
constexpr rlim_t least_memlock = 8 << 20;
constexpr rlim_t ample_memlock = 256 << 20;

Step bring_up(const Interface &interface)
{
    return {"ip link set dev " + quote(interface.name) + " up"};
}

void check_link(Report &report, const Inventory &inventory, const Device &device, const Interface &link)
{
    const std::string subject =
        device.name + (device.is_roce ? ", a RoCE link," : "") + " is on " + link.name;
    const Interface *lower = inventory.interface(link.lower),
                    *addressed = inventory.addressed_interface(device);

    if (!link.up)
        report.fault("link-down", subject + ", which is down", {bring_up(link)});
    else if (!link.carrier && lower != nullptr && !lower->up)
        report.fault("link-no-carrier", subject + ", which has no carrier since " + lower->name + " is down",
                     {bring_up(*lower)});
    else if (!link.carrier)
        report.fault("link-no-carrier", subject + ", which has no carrier", {},
                     "Connect its cable, or bring up the other end.");
    else if (addressed != nullptr)
        report.pass("link", subject + ", which is up" +
                                (addressed != &link ? ", with " + addressed->name : "") + " at " +
                                addressed->usable_address()->host_name());
    else
        report.fault("link-no-address",
                     subject + (link.addresses.empty() ? ", which has no address"
                                                       : ", which has only a link-local address"),
                     {{R"(ip address add "${ADDRESS:?such as 192.0.2.1/24}" dev )" + quote(link.name), true,
                       false, "ADDRESS"}});
}

// Empty if the user has no name.
std::string user_name()
{
    const passwd *entry = getpwuid(geteuid());

    return entry != nullptr ? entry->pw_name : "";
}

void explain_denial(Report &report, const Node &node, const struct stat &file)
{
    constexpr mode_t for_group = S_IRGRP | S_IWGRP;
    const std::string message =
        text("%s has mode %04o, and this user may not open it", node.path.c_str(), file.st_mode & ALLPERMS);
    const group *owner = file.st_gid != 0 ? getgrgid(file.st_gid) : nullptr;

    // Whoever gave it to a group meant to keep others out.
    if (owner != nullptr && (file.st_mode & for_group) == for_group && !user_name().empty())
        report.fault("node-denied", message,
                     {{"usermod -aG " + quote(owner->gr_name) + ' ' + quote(user_name())}},
                     "Then log in again.");
    else
        report.fault("node-denied", message, {{"chmod a+rw " + quote(node.path)}},
                     "If it comes back after a reboot, a udev rule sets that mode.");
}

bool check_node(Report &report, const Node &node)
{
    const std::string path = quote(node.path), folder = folder_of(node.path);
    struct stat file {};
    const int error = stat(node.path.c_str(), &file) == 0 ? 0 : errno;

    if (error == EACCES) {
        report.fault("node-denied", "this user may not look into " + folder + " for " + name_of(node.path),
                     {{"chmod a+rx " + folder}});
    } else if (error != 0 || !S_ISCHR(file.st_mode) || file.st_rdev != node.number) {
        report.fault(
            "node-missing", node.path + (error != 0 ? " does not exist" : " is not the kernel's device"),
            {{error != 0 ? "mkdir -p -m 755 " + folder : "rm " + path},
             {text("mknod -m 666 %s c %u %u", path.c_str(), major(node.number), minor(node.number))}},
            "In a container, pass it in with --device instead.");
    } else if (Fd(open(node.path.c_str(), O_RDWR | O_CLOEXEC))) {
        report.pass("node", "this user may open " + node.path);
        return true;
    } else if (const int reason = errno; reason == EACCES && access(node.path.c_str(), R_OK | W_OK) != 0) {
        explain_denial(report, node, file);
    } else {
        report.fault("node-blocked",
                     "its mode allows it, but " + node.path + " cannot be opened: " + strerror(reason), {},
                     "Start the container or service with access to it, as by --device or DeviceAllow=.");
    }
    return false;
}

// CAP_IPC_LOCK counts only in the first user namespace, so it is simplest to try. No page is touched.
bool is_exempt_from(rlim_t limit)
{
    const size_t size = limit + getpagesize();
    void *range = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);

    return range != MAP_FAILED && munmap(range, size) == 0;
}

void explain_absence(Report &report, const Inventory &inventory, const Words &elsewhere)
{
    report.fault("device-missing",
                 elsewhere.empty()
                     ? "there is no zwarp device"
                     : "there is no zwarp device on an interface of this network namespace, only " +
                           join(elsewhere, ", ") + " in others",
                 {add_device(text("zwarp%u", inventory.free_number()), inventory.best_interface())});
}

// The names that other namespaces have taken cannot be seen, so this one's number makes the name.
void explain_exclusive_mode(Report &report, const Inventory &inventory)
{
    struct stat space {};

    stat("/proc/self/ns/net", &space);
    report.fault(
        "device-hidden",
        "RDMA devices are exclusive to a network namespace, and no zwarp device was moved to this one",
        inventory.steps_to_add("zwarp" + std::to_string(space.st_ino), inventory.best_interface()),
        "For a container, run these on its host, in `ip netns exec $NETNS`. If the device was added "
        "already, it only has to be moved: zwarp doctor on the host names it.");
}

} // namespace

void check_devices(Report &report, const Inventory &inventory)
{
    Words elsewhere;

    for (const Device &device : inventory.devices) {
        if (const Interface *link = inventory.interface(device.interface))
            check_link(report, inventory, device, *link);
        else if (inventory.is_exclusive)
            report.fault("device-not-moved",
                         device.name +
                             " is exclusive to this network namespace, but its interface is in another",
                         {move_device(device.name)}, "NETNS is the interface's namespace.");
        else
            elsewhere.push_back(device.name);
    }
    if (inventory.devices.empty() && inventory.hides_new_devices())
        explain_exclusive_mode(report, inventory);
    else if (elsewhere.size() == inventory.devices.size())
        explain_absence(report, inventory, elsewhere);
}

Words check_nodes(Report &report, const Inventory &inventory)
{
    Words usable;

    for (const Device &device : inventory.devices) {
        if (device.interface != 0 && check_node(report, device.node))
            usable.push_back(device.name);
    }
    return usable;
}

bool check_cm_node(Report &report, const Inventory &inventory)
{
    return !inventory.cm_node.path.empty() && check_node(report, inventory.cm_node);
}

void check_memlock(Report &report)
{
    rlimit limit{};

    checked(getrlimit(RLIMIT_MEMLOCK, &limit));

    const std::string message =
        "programs may register " + std::to_string(limit.rlim_cur >> 10) + " KiB (ulimit -l)";
    const State state = limit.rlim_cur < least_memlock ? State::fault : State::warning;
    const std::string who = user_name().empty() ? text("%1$u:%1$u", geteuid()) : user_name();

    if (limit.rlim_cur == RLIM_INFINITY || (limit.rlim_cur < ample_memlock && is_exempt_from(limit.rlim_cur)))
        report.pass("memlock", "programs may register any amount of memory");
    else if (limit.rlim_cur >= ample_memlock)
        report.pass("memlock", message);
    else if (limit.rlim_max >= ample_memlock)
        report.add({state,
                    "memlock-low",
                    message + ", which is too little for many",
                    {{"ulimit -S -l \"$(ulimit -H -l)\"", false}}});
    else
        report.add(
            {state,
             "memlock-low",
             message + ", which is too little for many",
             {{"printf '%s - memlock unlimited\\n' " + quote(who) + " >>/etc/security/limits.d/zwarp.conf"}},
             "Then log in again. A service needs LimitMEMLOCK=infinity instead, and a container "
             "--ulimit memlock=-1."});
}

} // namespace zwarp::tools::doctor
