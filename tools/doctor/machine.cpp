// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// zwarp doctor, for this machine: the order of the checks, and the user-level engine's.
#include <infiniband/verbs.h>

#include "tools/doctor/checks.h"
#include "tools/doctor/child.h"
#include "tools/doctor/doctor.h"
#include "tools/library.h"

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
    } catch (const user::Refusal &refusal) {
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

void check_kernel_engine(Report &report, const Installation &installation)
{
    const Inventory inventory;

    if (!check_module(report, installation, inventory))
        return;
    check_devices(report, inventory);
    check_providers(report, installation, check_nodes(report, inventory));
    check_memlock(report);
}

} // namespace

int check_machine(const Options &options)
{
    const Installation installation;
    const bool only_user = options.engine == EngineChoice::user;
    Report report;

    if (!only_user)
        check_kernel_engine(report, installation);
    if (options.engine != EngineChoice::kernel)
        report.add(
            examine_engine(installation, only_user || report.has_fault() ? State::fault : State::warning));
    return report.print(options.json);
}

} // namespace zwarp::tools::doctor
