// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The checks of this machine. Each adds what it finds to the report.
#pragma once

#include "lib/text.h"
#include "tools/doctor/installation.h"
#include "tools/doctor/inventory.h"
#include "tools/doctor/report.h"

namespace zwarp::tools::doctor {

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

} // namespace zwarp::tools::doctor
