// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How work requests are written into ring entries.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>

#include "provider/ring/address_handle.h"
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

// One bit for each opcode that InfiniBand allows on this type of QP.
constexpr uint32_t operations_of(ibv_qp_type type)
{
    constexpr uint32_t datagram = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    constexpr uint32_t connected = datagram | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                   IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
    constexpr uint32_t reliable = connected | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                  IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_SEND_WITH_INV;

    return type == IBV_QPT_RC ? reliable : type == IBV_QPT_UC ? connected : type == IBV_QPT_UD ? datagram : 0;
}

struct SendFormat {
    using Request = ibv_send_wr;
    using Entry = zw_send_entry;

    uint32_t max_sge = 0;
    uint32_t max_inline = 0;
    ibv_qp_type type = IBV_QPT_RC;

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
    int write_operation(Entry &entry, const Request &request) const
    {
        if (request.opcode > IBV_WR_SEND_WITH_INV) [[unlikely]]
            return EOPNOTSUPP;
        if ((operations_of(type) & 1U << request.opcode) == 0) [[unlikely]]
            return EINVAL;

        entry.opcode = static_cast<uint8_t>(request.opcode);
        switch (request.opcode) {
        case IBV_WR_RDMA_WRITE_WITH_IMM:
            entry.immediate = request.imm_data;
            [[fallthrough]];
        case IBV_WR_RDMA_WRITE:
        case IBV_WR_RDMA_READ:
            entry.remote.addr = request.wr.rdma.remote_addr;
            entry.rkey = request.wr.rdma.rkey;
            return 0;
        case IBV_WR_ATOMIC_CMP_AND_SWP:
            entry.remote.swap = request.wr.atomic.swap;
            [[fallthrough]];
        case IBV_WR_ATOMIC_FETCH_AND_ADD:
            entry.remote.addr = request.wr.atomic.remote_addr;
            entry.remote.compare_add = request.wr.atomic.compare_add;
            entry.rkey = request.wr.atomic.rkey;
            return 0;
        case IBV_WR_SEND_WITH_INV:
        case IBV_WR_LOCAL_INV:
            entry.rkey = request.invalidate_rkey;
            return 0;
        case IBV_WR_SEND_WITH_IMM:
            entry.immediate = request.imm_data;
            [[fallthrough]];
        case IBV_WR_SEND:
            if (type != IBV_QPT_UD)
                return 0;
            if (request.wr.ud.ah == nullptr) [[unlikely]]
                return EINVAL;
            entry.datagram.address = static_cast<const AddressHandle *>(request.wr.ud.ah)->address;
            entry.datagram.qp_num = request.wr.ud.remote_qpn;
            entry.rkey = request.wr.ud.remote_qkey;
            return 0;
        default:
            return EOPNOTSUPP;
        }
    }

    int write_inline(Entry &entry, std::span<const ibv_sge> sges) const
    {
        auto *data = reinterpret_cast<std::byte *>(&entry + 1);
        uint32_t length = 0;

        if (entry.opcode > IBV_WR_SEND_WITH_IMM && entry.opcode != IBV_WR_SEND_WITH_INV) [[unlikely]]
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
