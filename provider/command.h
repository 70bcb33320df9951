// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// uverbs commands. They travel by ioctl, because the kernel refuses write() once
// the process has changed its credentials.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "lib/verbs/gid.h"

namespace zwarp {

// A structure that is part of a command, or nothing.
struct Part {
    Part() = default;

    template <typename Structure>
    Part(Structure *structure) // implicit, to keep commands readable
        : data(structure), size(sizeof(Structure))
    {
    }

    void *data = nullptr;
    uint16_t size = 0;
};

struct Command {
    uint32_t number;
    Part request;
    Part response{};
    Part driver_request{};
    Part driver_response{};
};

constexpr uint32_t extended(uint32_t number)
{
    return IB_USER_VERBS_CMD_FLAG_EXTENDED | number;
}

// All return 0 or an errno value, and leave a failure in errno too.
int execute(const ibv_context *context, const Command &command);

int get_context(const ibv_context *context, uint32_t &vectors, Part driver_request, Part driver_response);

int prefetch(const ibv_pd *pd, uint64_t advice, uint32_t flags, std::span<ibv_sge> sges);

// Also succeeds if the object has gone with its device. The response is then left as it was.
int execute_destroy(const ibv_context *context, const Command &command);

// These two copy the parts of an address vector that the library and the kernel name alike, in either
// direction.
void copy_route(auto &to, const auto &from)
{
    to.flow_label = from.flow_label;
    to.sgid_index = from.sgid_index;
    to.hop_limit = from.hop_limit;
    to.traffic_class = from.traffic_class;
}

inline void copy_destination(std::span<uint8_t, sizeof(ibv_gid)> to, const ibv_global_route &route)
{
    const ibv_gid gid = mixes_forms(route) ? other_form(route.dgid) : route.dgid;

    std::ranges::copy(gid.raw, to.begin());
}

void copy_link(auto &to, const auto &from)
{
    to.dlid = from.dlid;
    to.sl = from.sl;
    to.src_path_bits = from.src_path_bits;
    to.static_rate = from.static_rate;
    to.is_global = from.is_global;
    to.port_num = from.port_num;
}

} // namespace zwarp
