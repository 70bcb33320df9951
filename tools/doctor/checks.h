// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The checks of this machine. Each adds what it finds to the report.
#pragma once

#include "tools/doctor/installation.h"
#include "tools/doctor/inventory.h"
#include "tools/doctor/report.h"
#include "tools/doctor/words.h"

namespace zwarp::tools::doctor {

// Returns whether it is loaded.
bool check_module(Report &report, const Installation &installation, const Inventory &inventory);

void check_devices(Report &report, const Inventory &inventory);
// Returns the names of the devices that this user may open.
Words check_nodes(Report &report, const Inventory &inventory);
void check_memlock(Report &report);

void check_providers(Report &report, const Installation &installation, const Words &devices);

} // namespace zwarp::tools::doctor
