// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Stands in for uverbs and the module: the linker sends the provider's ioctl calls
// here, and a memory file holds the rings.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include <functional>
#include <utility>
#include <vector>

#include "uapi/zwarp_abi.h"

namespace zwarp {

enum RingNumber : uint8_t { cq_ring, send_ring, recv_ring, srq_ring, resized_ring, ring_count };

constexpr uint64_t ring_bytes = 65536;

constexpr zw_ring_info ring_info(RingNumber number)
{
    return {.block = number,
            .mmap_offset = number * ring_bytes,
            .mmap_length = ring_bytes,
            .start = 0,
            .entries = 4,
            .stride = 128};
}

struct Advice {
    uint64_t pd_handle, advice, flags;
    const ibv_sge *sges;
    size_t count;

    bool operator==(const Advice &) const = default;
};

struct FakeKernel {
    static constexpr uint32_t qp_num = 77;
    static constexpr uint32_t srq_num = 78;
    static constexpr uint32_t xrcd_handle = 80;
    static constexpr uint32_t handle = 79; // of every other object
    static constexpr uint32_t key = 0x123456ff;

    using Doorbells = std::vector<std::pair<unsigned long, uintptr_t>>;

    // Of the latest command.
    template <typename Request>
    [[nodiscard]] const Request &request() const
    {
        return *reinterpret_cast<const Request *>(request_bytes.data());
    }

    uint32_t abi_version = ZW_ABI_VERSION;
    int doorbell_fd = -1;
    int error = 0;
    uint32_t events = 0;
    zw_qp_resp qp_rings{ring_info(send_ring), ring_info(recv_ring)};
    zw_ring_info shared_ring = ring_info(srq_ring);
    std::function<zw_ring_info()> resize;

    uint64_t command = 0;
    std::vector<std::byte> request_bytes;
    Doorbells doorbells;
    std::vector<Advice> advice;
};

extern FakeKernel kernel;

} // namespace zwarp
