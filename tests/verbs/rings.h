// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The rings that this process has mapped, found as a program without the provider's help would.
#pragma once

#include <fstream>
#include <vector>

#include "../../uapi/zwarp_abi.h"
#include "check.h"
#include "pattern.h"

namespace verbs_test {

inline std::vector<Bytes> mapped_rings()
{
    std::ifstream maps("/proc/self/maps");
    std::vector<Bytes> rings;

    for (std::string line; std::getline(maps, line);) {
        if (line.find("/dev/infiniband/uverbs") == std::string::npos)
            continue;

        const std::uintptr_t start = std::stoul(line, nullptr, 16);
        const std::uintptr_t end = std::stoul(line.substr(line.find('-') + 1), nullptr, 16);

        rings.emplace_back(reinterpret_cast<std::uint8_t *>(start), end - start);
    }
    return rings;
}

inline zw_ring_header &header_of(Bytes ring)
{
    return *reinterpret_cast<zw_ring_header *>(ring.data());
}

} // namespace verbs_test
