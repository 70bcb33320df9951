// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Everything the program can run.
#pragma once

#include <functional>

#include "link.h"

namespace verbs_test {

struct Case {
    std::string name;
    std::function<void(const Rig &)> run;
};

using Cases = std::vector<Case>;

Cases data_cases();
Cases request_cases();
Cases connection_cases();
Cases roce_cases();
Cases limit_cases();
Cases fault_cases();
Cases zero_copy_cases();
Cases by_hand_cases();
Cases operation_cases();
Cases memory_cases();
Cases srq_cases();
Cases queue_cases();
Cases slot_cases();
Cases unreliable_cases();
Cases service_cases();
Cases removal_cases();
Cases race_cases();
Cases untrusted_cases();
Cases cgroup_cases();
Cases allocation_cases();
Cases process_cases();
Cases delivery_cases();
Cases liveness_cases();
Cases unmapping_cases();
Cases pinning_cases();
Cases freeing_cases();
Cases cpu_cases();
Cases parallel_cases();
Cases paging_cases();
Cases paging_race_cases();
Cases slow_fault_cases();
Cases xrc_cases();
Cases atomic_write_cases();

// These are one end only, and have another process as their peer.
void run_stream(const Options &options);
void run_agent(const Options &options);

} // namespace verbs_test
