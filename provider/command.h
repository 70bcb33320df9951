// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// uverbs commands. They travel by ioctl, because the kernel refuses write() once
// the process has changed its credentials.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include <cstdint>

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

// Also succeeds if the object has gone with its device. The response is then left as it was.
int execute_destroy(const ibv_context *context, const Command &command);

} // namespace zwarp
