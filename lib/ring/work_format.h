// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How work requests are written into ring entries. What can fail returns 0 or an errno value.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <span>

#include "uapi/zwarp_abi.h"

namespace zwarp {

// Which operations a QP can post, as sets with one bit for each ibv_wr_opcode.
// ibv_create_qp_ex takes such a set, but with another bit for Atomic Write.
static_assert(IBV_QP_EX_WITH_RDMA_WRITE == 1U << IBV_WR_RDMA_WRITE &&
              IBV_QP_EX_WITH_SEND_WITH_INV == 1U << IBV_WR_SEND_WITH_INV);

constexpr uint32_t sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
constexpr uint32_t writes = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
constexpr uint32_t local_operations = IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
constexpr uint32_t atomic_write = 1U << IBV_WR_ATOMIC_WRITE;
constexpr uint32_t inline_operations = sends | writes | IBV_QP_EX_WITH_SEND_WITH_INV | atomic_write;
constexpr uint32_t all_operations = inline_operations | local_operations | IBV_QP_EX_WITH_RDMA_READ |
                                    IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

constexpr bool includes(uint32_t operations, uint32_t opcode)
{
    return opcode < 32 && (operations >> opcode & 1U) != 0;
}

// As InfiniBand allows. Empty for an XRC target, and for a type that zwarp lacks.
constexpr uint32_t operations_of(ibv_qp_type type)
{
    switch (type) {
    case IBV_QPT_RC:
    case IBV_QPT_XRC_SEND:
        return all_operations;
    case IBV_QPT_UC:
        return sends | writes | local_operations;
    case IBV_QPT_UD:
        return sends;
    default:
        return 0;
    }
}

constexpr uint64_t send_ops_flags_of(ibv_qp_type type)
{
    const uint32_t operations = operations_of(type);

    return (operations & ~atomic_write) |
           ((operations & atomic_write) != 0 ? IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
}

constexpr bool is_xrc(ibv_qp_type type)
{
    return type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
}

// As on an adapter, the fields for these have 24 bits: some programs write -1 for multicast.
constexpr uint32_t queue_number_mask = 0xffffff;

// What an ibv_ah in a work request points at. Each datagram's entry gets a copy of the address.
struct AddressHandle : ibv_ah {
    zw_address address;
};

inline zw_address address_of(const ibv_global_route &route)
{
    zw_address address{};

    std::memcpy(address.gid, route.dgid.raw, sizeof(address.gid));
    address.source_index = route.sgid_index;
    address.traffic_class = route.traffic_class;
    address.hop_limit = route.hop_limit;
    return address;
}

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
    ibv_qp_type type = IBV_QPT_RC;

    [[nodiscard]] size_t entry_size() const
    {
        return sizeof(Entry) + std::max(max_sge * sizeof(zw_sge), size_t{max_inline});
    }

    int write(Entry &entry, const Request &request) const
    {
        const auto num_sge = static_cast<uint32_t>(request.num_sge);

        if (const int error = write_operation(entry, request)) [[unlikely]]
            return error;
        if (type == IBV_QPT_UD) {
            const auto &to = request.wr.ud;

            if (const int error = write_destination(entry, to.ah, to.remote_qpn, to.remote_qkey)) [[unlikely]]
                return error;
        } else if (type == IBV_QPT_XRC_SEND) {
            entry.srq_num = request.qp_type.xrc.remote_srqn & queue_number_mask;
        }

        // Adapters ignore the list of these, so programs leave an earlier request's in place.
        if (includes(local_operations, entry.opcode)) [[unlikely]]
            return 0;
        if (num_sge > max_sge) [[unlikely]]
            return EINVAL;
        if ((request.send_flags & IBV_SEND_INLINE) != 0)
            return write_inline(entry, std::span<const ibv_sge>(request.sg_list, num_sge));
        return write_list(entry, {request.sg_list, num_sge});
    }

    // Starts an entry, with no data and no destination yet. ibv_bind_mw binds windows
    // of type 1, and every other way of posting binds type 2.
    int write_operation(Entry &entry, const Request &request, ibv_mw_type mw_type = IBV_MW_TYPE_2) const
    {
        constexpr unsigned known_flags =
            ZW_SEND_FENCE | ZW_SEND_SIGNALED | ZW_SEND_SOLICITED | ZW_SEND_INLINE;

        if (!includes(operations_of(type), request.opcode)) [[unlikely]]
            return includes(all_operations, request.opcode) ? EINVAL : EOPNOTSUPP;
        if ((request.send_flags & ~known_flags) != 0) [[unlikely]]
            return EINVAL;

        entry = {};
        entry.wr_id = request.wr_id;
        entry.opcode = static_cast<uint8_t>(request.opcode);
        entry.flags = static_cast<uint8_t>(request.send_flags & ~ZW_SEND_INLINE);
        if (request.opcode == IBV_WR_BIND_MW) [[unlikely]]
            return write_bind(entry, request, mw_type);
        write_operands(entry, request);
        return 0;
    }

    static int write_destination(Entry &entry, const ibv_ah *handle, uint32_t qp_num, uint32_t qkey)
    {
        if (handle == nullptr) [[unlikely]]
            return EINVAL;

        entry.datagram.address = static_cast<const AddressHandle *>(handle)->address;
        entry.datagram.qp_num = qp_num & queue_number_mask;
        entry.rkey = qkey;
        return 0;
    }

    int write_list(Entry &entry, std::span<const ibv_sge> sges) const
    {
        if (sges.size() > max_sge) [[unlikely]]
            return EINVAL;

        entry.count = static_cast<uint16_t>(sges.size());
        write_sges(&entry + 1, sges);
        return 0;
    }

    // A Piece is an ibv_sge or an ibv_data_buf.
    template <typename Piece>
    int write_inline(Entry &entry, std::span<const Piece> pieces) const
    {
        auto *data = reinterpret_cast<std::byte *>(&entry + 1);
        uint32_t length = 0;

        if (!includes(inline_operations, entry.opcode)) [[unlikely]]
            return EINVAL;

        for (const Piece &piece : pieces) {
            if (piece.length > max_inline - length) [[unlikely]]
                return EINVAL;
            // An empty piece need not have an address.
            if (piece.length != 0)
                std::memcpy(data + length, reinterpret_cast<const void *>(piece.addr), piece.length);
            length += static_cast<uint32_t>(piece.length);
        }
        entry.flags |= ZW_SEND_INLINE;
        entry.count = static_cast<uint16_t>(length);
        return 0;
    }

private:
    static void write_operands(Entry &entry, const Request &request)
    {
        switch (request.opcode) {
        case IBV_WR_RDMA_WRITE_WITH_IMM:
            entry.immediate = request.imm_data;
            [[fallthrough]];
        case IBV_WR_RDMA_WRITE:
        case IBV_WR_RDMA_READ:
        case IBV_WR_ATOMIC_WRITE:
            entry.remote.addr = request.wr.rdma.remote_addr;
            entry.rkey = request.wr.rdma.rkey;
            break;
        case IBV_WR_ATOMIC_CMP_AND_SWP:
            entry.remote.swap = request.wr.atomic.swap;
            [[fallthrough]];
        case IBV_WR_ATOMIC_FETCH_AND_ADD:
            entry.remote.addr = request.wr.atomic.remote_addr;
            entry.remote.compare_add = request.wr.atomic.compare_add;
            entry.rkey = request.wr.atomic.rkey;
            break;
        case IBV_WR_SEND_WITH_INV:
        case IBV_WR_LOCAL_INV:
            entry.rkey = request.invalidate_rkey;
            break;
        case IBV_WR_SEND_WITH_IMM:
            entry.immediate = request.imm_data;
            break;
        default:
            break;
        }
    }

    static int write_bind(Entry &entry, const Request &request, ibv_mw_type mw_type)
    {
        const ibv_mw *mw = request.bind_mw.mw;
        const ibv_mw_bind_info &range = request.bind_mw.bind_info;
        const unsigned access = range.mw_access_flags & ~static_cast<unsigned>(IBV_ACCESS_OPTIONAL_RANGE);

        if (mw == nullptr || mw->type != mw_type || access > UINT8_MAX ||
            (range.mr == nullptr && range.length != 0))
            return EINVAL;

        entry.rkey = mw->rkey;
        entry.bind.addr = range.addr;
        entry.bind.length = range.length;
        entry.bind.lkey = range.mr != nullptr ? range.mr->lkey : 0;
        entry.bind.access = static_cast<uint8_t>(access);
        entry.bind.key = static_cast<uint8_t>(request.bind_mw.rkey);
        return 0;
    }
};

struct RecvFormat {
    using Request = ibv_recv_wr;
    using Entry = zw_recv_entry;

    uint32_t max_sge = 0;

    [[nodiscard]] size_t entry_size() const { return sizeof(Entry) + max_sge * sizeof(zw_sge); }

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
