// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A device's counters. In a file, they add up all the processes that name its folder.
#pragma once

#include <array>
#include <atomic>
#include <string>

#include "lib/core.h"

namespace zwarp::user {

class Counters {
public:
    using Values = std::array<u64, ZW_COUNTERS>;

    // Until this is called, nothing is counted.
    void keep_in(const std::string &folder, const std::string &device);

    void add(zw_counter counter, u64 amount = 1)
    {
        if (values_ != nullptr)
            std::atomic_ref((*values_)[counter]).fetch_add(amount, std::memory_order_relaxed);
    }

    // A line for each device, as `rdma statistic show` has it.
    static std::string report(const std::string &folder);

private:
    Values *values_ = nullptr;
};

} // namespace zwarp::user
