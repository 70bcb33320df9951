// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Whether iwpmd delays the connects of rdma_cm.
#include <sys/stat.h>

#include "lib/error.h"
#include "lib/files.h"
#include "tools/doctor/checks.h"

namespace zwarp::tools::doctor {
namespace {

constexpr const char *if_needed =
    "An iWARP adapter in this host needs iwpmd. In that case run it on the other hosts too, and let UDP port "
    "3935 through in both directions.";

// Its process id, or "". Anybody can give a process that name, but the kernel listens only to root.
std::string find_port_mapper()
{
    for (const std::string &process : paths_in("/proc")) {
        struct stat folder {};

        if (number_in(name_of(process)) != 0 && stat(process.c_str(), &folder) == 0 && folder.st_uid == 0 &&
            read_file(process + "/comm") == "iwpmd\n")
            return name_of(process);
    }
    return "";
}

// udev has systemd start it for each new iWARP device, so disabling it is not enough.
Fix stop(const std::string &process)
{
    return {{exists("/run/systemd/system") ? "systemctl mask --now iwpmd" : "kill " + process}};
}

} // namespace

bool port_mapper_runs()
{
    return !find_port_mapper().empty();
}

void check_port_mapper(Report &report, const Inventory &inventory)
{
    if (!inventory.devices.empty() && std::ranges::all_of(inventory.devices, &Device::is_roce))
        return;
    if (const std::string process = find_port_mapper(); !process.empty())
        report.add(
            {State::warning, "port-mapper",
             text("iwpmd runs here, so each rdma_cm connect waits %u s if no port mapper answers at the "
                  "other end",
                  port_mapper_seconds),
             stop(process), if_needed});
}

void check_connect_time(Report &report, const std::string &host, unsigned milliseconds)
{
    // The kernel counts the wait in ticks, and may end it one early.
    constexpr unsigned longest_tick = 10;

    if (milliseconds + longest_tick < port_mapper_seconds * 1000)
        return;

    const std::string process = find_port_mapper();
    const std::string took = text("rdma_cm took %.0f s to connect", milliseconds / 1000.0);

    if (process.empty())
        report.add(
            {State::warning,
             "connect-slow",
             took + " to " + host,
             {},
             "If this is a container, see whether iwpmd runs on its host: zwarp doctor says so there."});
    else
        report.fault("port-mapper-unanswered",
                     took + ": iwpmd runs here, and waits for a port mapper at " + host +
                         " that does not answer",
                     stop(process), if_needed);
}

} // namespace zwarp::tools::doctor
