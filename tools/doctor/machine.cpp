// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// zwarp doctor, for this machine: the order of the checks, and the user-level engine's.
#include <infiniband/verbs.h>

#include "tools/doctor/checks.h"
#include "tools/doctor/child.h"
#include "tools/doctor/doctor.h"
#include "tools/engines.h"

namespace zwarp::tools::doctor {
namespace {

void print_devices(const Library &engine)
{
    for (ibv_device **device = FUNCTION_IN(engine, ibv_get_device_list)(nullptr);
         device != nullptr && *device != nullptr; device++) {
        if (FUNCTION_IN(engine, ibv_open_device)(*device) != nullptr)
            dprintf(STDOUT_FILENO, "device %s\n", (*device)->name);
    }
}

// `trouble` is the state of anything but success.
Finding examine_engine(const Installation &installation, State trouble)
{
    const std::string library = installation.prefix + '/' + engine_path;
    Words devices;

    try {
        check_user_settings();
    } catch (const Refusal &refusal) {
        return {trouble, "engine-setting", refusal.why, {{"unset " + split(refusal.why).front(), false}}};
    }

    const Outcome outcome = attempt([&] { print_devices(Library(library)); });

    if (!outcome.succeeded)
        return {trouble,
                "engine-missing",
                "the user-level engine cannot be loaded: " + join(outcome.output, "; "),
                {installation.restore("engine", "zwarp-tools", engine_path)}};
    for (const std::string &line : outcome.output) {
        if (line.starts_with("device "))
            devices.push_back(split(line).back());
    }
    if (devices.empty())
        return {trouble,
                "engine-no-device",
                "the user-level engine finds no interface that is up and has an address",
                {{"ip link set dev lo up"}}};
    return {State::ok, "engine",
            "`zwarp run -- PROGRAM` works without the module, with " + join(devices, ", ")};
}

// Returns whether this user may open a device.
bool check_kernel_engine(Report &report, const Installation &installation)
{
    const Inventory inventory;

    if (!check_module(report, installation, inventory))
        return false;
    check_devices(report, inventory);

    const Words devices = check_nodes(report, inventory);
    const bool has_cm = check_cm_node(report, inventory);

    if (check_providers(report, installation, devices) && has_cm)
        check_cm(report, inventory, devices);
    check_qp1(report, inventory);
    check_port_mapper(report, inventory);
    check_memlock(report);
    return !devices.empty();
}

void check_both_engines(Report &report, const Installation &installation)
{
    const bool is_module_wanted = check_kernel_engine(report, installation) ||
                                  has_module_files(installation) || is_provider_registered();

    report.add(examine_engine(installation, report.has_fault() ? State::fault : State::warning));
    if (!is_module_wanted && report.has_passed("engine"))
        report.turn_faults_into_warnings();
}

} // namespace

int check_machine(const Options &options)
{
    const Installation installation;
    Report report;

    if (options.engine == EngineChoice::user)
        report.add(examine_engine(installation, State::fault));
    else if (options.engine == EngineChoice::kernel)
        check_kernel_engine(report, installation);
    else
        check_both_engines(report, installation);
    return report.print(options.json);
}

} // namespace zwarp::tools::doctor
