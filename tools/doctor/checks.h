// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The checks of this machine. Each adds what it finds to the report.
#pragma once

#include <sys/utsname.h>

#include "lib/files.h"
#include "lib/text.h"
#include "tools/doctor/inventory.h"
#include "tools/doctor/report.h"
#include "tools/engines.h"
#include "tools/run.h"

namespace zwarp::tools::doctor {

// How this copy of zwarp was installed, which decides the commands that bring a missing part.
struct Installation {
    Installation()
    {
        utsname system{};

        uname(&system);
        release = system.release;
        if (exists(folder_of(prefix) + "/kmod/Kbuild"))
            tree = folder_of(prefix);
        packaged = prefix == "/usr" && exists("/usr/share/doc/zwarp-tools/copyright");
        for (const std::string &source : paths_in("/usr/src", "zwarp-")) {
            if (tree.empty() && exists(source + "/dkms.conf") && !find_tool("dkms").empty())
                dkms = "zwarp/" + name_of(source).substr(sizeof("zwarp"));
        }
    }

    // In the build tree, if this is one; and otherwise in the sources, wherever those are now.
    [[nodiscard]] Step make(const std::string &arguments, bool root) const
    {
        if (!tree.empty())
            return {"make -C " + quote(tree) + ' ' + arguments, root};
        return {R"(make -C "${SOURCE:?the folder of the zwarp sources}" )" + arguments, root, false,
                "SOURCE"};
    }

    // `part` is a target of the Makefile, and `files` the pattern of what that builds, from the prefix.
    [[nodiscard]] Step restore(const std::string &part, const std::string &package,
                               const std::string &files) const
    {
        if (packaged)
            return {"apt-get install --reinstall " + package};
        if (!tree.empty())
            return {"rm -f " + quote(prefix) + '/' + files + " && " + make(part, false).command, false};
        return make("install-" + part + " PREFIX=" + quote(prefix), true);
    }

    std::string prefix = tools::prefix();
    std::string release; // of the running kernel
    std::string tree;    // the sources, if the command runs from their build folder
    std::string dkms;    // "zwarp/VERSION", if DKMS has the sources
    bool packaged = false;
};

// Returns whether it is loaded, and of this version.
bool check_module(Report &report, const Installation &installation, const Inventory &inventory);
// Whether somebody has installed it for any kernel, or built it for this one.
bool has_module_files(const Installation &installation);

void check_devices(Report &report, const Inventory &inventory);
// Returns the names of the devices that this user may open.
Words check_nodes(Report &report, const Inventory &inventory);
// Returns whether this user may use rdma_cm.
bool check_cm_node(Report &report, const Inventory &inventory);
void check_memlock(Report &report);

// Returns whether the libibverbs that the loader finds opens the devices.
bool check_providers(Report &report, const Installation &installation, const Words &devices);
bool is_provider_registered();

void check_cm(Report &report, const Inventory &inventory, const Words &devices);

// QP1 carries a RoCE link's rdma_cm, at the second port of the range as it was when the link was made.
void check_qp1(Report &report, const Inventory &inventory);
// A finding unless that is still the second port.
std::optional<Finding> examine_qp1_port(const Choice &link, uint16_t first_port);

// iwpmd, the iWARP port mapper. While it runs, the kernel has it ask the other host's mapper before
// each connect of an iWARP device, in every network namespace, and waits this long for the answer.
constexpr unsigned port_mapper_seconds = 10;

// False in a container that does not see the host's processes.
bool port_mapper_runs();
void check_port_mapper(Report &report, const Inventory &inventory);
// For a connect by an iWARP link.
void check_connect_time(Report &report, const std::string &host, unsigned milliseconds);

} // namespace zwarp::tools::doctor
