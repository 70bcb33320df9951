// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How work requests are written into ring entries.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>

#include "uapi/zwarp_abi.h"

namespace zwarp {

// Flags go into an entry as they are.
static_assert(ZW_SEND_FENCE == IBV_SEND_FENCE && ZW_SEND_SIGNALED == IBV_SEND_SIGNALED &&
              ZW_SEND_SOLICITED == IBV_SEND_SOLICITED && ZW_SEND_INLINE == IBV_SEND_INLINE);

// Most lists have one element, for which a call to memcpy would cost more than the copy.
inline void write_sges(void *destination, std::span<const ibv_sge> sges)
{
    auto *next = static_cast<zw_sge *>(destination);

    for (const ibv_sge &sge : sges)
        *next++ = {.addr = sge.addr, .length = sge.length, .lkey = sge.lkey};
}

struct SendFormat {
    using Request = ibv_send_wr;
    using Entry = zw_send_entry;

    uint32_t max_sge = 0;
    uint32_t max_inline = 0;

    [[nodiscard]] size_t entry_size() const
    {
        return sizeof(Entry) + std::max(max_sge * sizeof(zw_sge), size_t{max_inline});
    }

    // Returns 0 or an errno value.
    int write(Entry &entry, const Request &request) const
    {
        constexpr unsigned known_flags =
            ZW_SEND_FENCE | ZW_SEND_SIGNALED | ZW_SEND_SOLICITED | ZW_SEND_INLINE;
        const auto num_sge = static_cast<uint32_t>(request.num_sge);

        entry = {};
        if (const int error = write_operation(entry, request)) [[unlikely]]
            return error;
        if ((request.send_flags & ~known_flags) != 0 || num_sge > max_sge) [[unlikely]]
            return EINVAL;

        entry.wr_id = request.wr_id;
        entry.flags = static_cast<uint8_t>(request.send_flags);
        if ((request.send_flags & IBV_SEND_INLINE) != 0)
            return write_inline(entry, {request.sg_list, num_sge});

        entry.num_sge = static_cast<uint8_t>(num_sge);
        write_sges(&entry + 1, {request.sg_list, num_sge});
        return 0;
    }

private:
    static int write_operation(Entry &entry, const Request &request)
    {
        switch (request.opcode) {
        case IBV_WR_RDMA_WRITE:
        case IBV_WR_RDMA_READ:
            entry.remote_addr = request.wr.rdma.remote_addr;
            entry.rkey = request.wr.rdma.rkey;
            break;
        case IBV_WR_SEND_WITH_INV:
            entry.rkey = request.invalidate_rkey;
            break;
        case IBV_WR_SEND:
            break;
        default:
            return EOPNOTSUPP;
        }
        entry.opcode = static_cast<uint8_t>(request.opcode);
        return 0;
    }

    int write_inline(Entry &entry, std::span<const ibv_sge> sges) const
    {
        auto *data = reinterpret_cast<std::byte *>(&entry + 1);
        uint32_t length = 0;

        if (entry.opcode == IBV_WR_RDMA_READ) [[unlikely]]
            return EINVAL;

        for (const ibv_sge &sge : sges) {
            if (sge.length > max_inline - length) [[unlikely]]
                return EINVAL;
            // An empty element need not have an address.
            if (sge.length != 0)
                std::memcpy(data + length, reinterpret_cast<const void *>(sge.addr), sge.length);
            length += sge.length;
        }
        entry.inline_length = length;
        return 0;
    }
};

struct RecvFormat {
    using Request = ibv_recv_wr;
    using Entry = zw_recv_entry;

    uint32_t max_sge = 0;

    [[nodiscard]] size_t entry_size() const { return sizeof(Entry) + max_sge * sizeof(zw_sge); }

    // Returns 0 or an errno value.
    int write(Entry &entry, const Request &request) const
    {
        const auto num_sge = static_cast<uint32_t>(request.num_sge);

        if (num_sge > max_sge) [[unlikely]]
            return EINVAL;

        entry = {.wr_id = request.wr_id, .num_sge = num_sge, .reserved = 0};
        write_sges(&entry + 1, {request.sg_list, num_sge});
        return 0;
    }
};

} // namespace zwarp
