// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// iwpmd, the iWARP port mapper. While it runs, the kernel has it ask the other host's mapper before
// each connect of rdma_cm, in every network namespace, and waits for the answer.
#pragma once

#include "tools/doctor/report.h"

namespace zwarp::tools::doctor {

// How long the kernel waits.
constexpr unsigned port_mapper_seconds = 10;

// False in a container that does not see the host's processes.
bool port_mapper_runs();
void check_port_mapper(Report &report);
// For a connect by the module.
void check_connect_time(Report &report, const std::string &host, unsigned milliseconds);

} // namespace zwarp::tools::doctor
