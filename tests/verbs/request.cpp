// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "request.h"

namespace verbs_test {
namespace {

ibv_send_wr list_entry(Request &request)
{
    const auto [address, key] = request.remote;
    ibv_send_wr entry{};

    entry.wr_id = request.id;
    entry.sg_list = request.local.data();
    entry.num_sge = static_cast<int>(request.local.size());
    entry.opcode = request.opcode;
    entry.send_flags = request.flags;
    if (has_immediate(request.opcode))
        entry.imm_data = request.immediate;
    else
        entry.invalidate_rkey = key;

    entry.qp_type.xrc.remote_srqn = request.srq_num;
    if (request.route != nullptr)
        entry.wr.ud = {request.route, request.qp_num, key};
    else if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
        entry.wr.atomic = {address, request.operand, request.swap, key};
    else if (request.opcode == IBV_WR_BIND_MW)
        entry.bind_mw = {request.window, key, request.binding};
    else
        entry.wr.rdma = {address, key};
    return entry;
}

void call_operation(ibv_qp_ex *qp, const Request &request)
{
    const auto [address, key] = request.remote;

    switch (request.opcode) {
    case IBV_WR_RDMA_WRITE:
        return ibv_wr_rdma_write(qp, key, address);
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return ibv_wr_rdma_write_imm(qp, key, address, request.immediate);
    case IBV_WR_RDMA_READ:
        return ibv_wr_rdma_read(qp, key, address);
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return ibv_wr_atomic_fetch_add(qp, key, address, request.operand);
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        return ibv_wr_atomic_cmp_swp(qp, key, address, request.operand, request.swap);
    case IBV_WR_ATOMIC_WRITE:
        return ibv_wr_atomic_write(qp, key, address, reinterpret_cast<void *>(request.local.at(0).addr));
    case IBV_WR_BIND_MW:
        return ibv_wr_bind_mw(qp, request.window, key, &request.binding);
    case IBV_WR_LOCAL_INV:
        return ibv_wr_local_inv(qp, key);
    case IBV_WR_SEND_WITH_INV:
        return ibv_wr_send_inv(qp, key);
    case IBV_WR_SEND_WITH_IMM:
        return ibv_wr_send_imm(qp, request.immediate);
    default:
        return ibv_wr_send(qp);
    }
}

void call_data_setter(ibv_qp_ex *qp, const Request &request)
{
    const Sges &sges = request.local;

    if (request.opcode == IBV_WR_ATOMIC_WRITE)
        return;
    if ((request.flags & IBV_SEND_INLINE) != 0) {
        std::vector<ibv_data_buf> buffers;

        for (const ibv_sge &sge : sges)
            buffers.push_back({reinterpret_cast<void *>(sge.addr), sge.length});
        ibv_wr_set_inline_data_list(qp, buffers.size(), buffers.data());
    } else if (sges.size() == 1) {
        ibv_wr_set_sge(qp, sges[0].lkey, sges[0].addr, sges[0].length);
    } else if (request.opcode != IBV_WR_BIND_MW && request.opcode != IBV_WR_LOCAL_INV) {
        ibv_wr_set_sge_list(qp, sges.size(), sges.data());
    }
}

} // namespace

const char *name_of(ibv_wr_opcode opcode)
{
    switch (opcode) {
    case IBV_WR_RDMA_WRITE:
        return "write";
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return "write-with-immediate";
    case IBV_WR_SEND_WITH_IMM:
        return "send-with-immediate";
    case IBV_WR_RDMA_READ:
        return "read";
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return "fetch-and-add";
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        return "compare-and-swap";
    case IBV_WR_ATOMIC_WRITE:
        return "atomic-write";
    default:
        return "send";
    }
}

bool is_write(ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool has_immediate(ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

int post_as_list(ibv_qp *qp, Requests requests)
{
    std::vector<ibv_send_wr> list(requests.size());
    ibv_send_wr *refused = nullptr;

    for (std::size_t i = 0; i < list.size(); i++) {
        list[i] = list_entry(requests[i]);
        list[i].next = i + 1 < list.size() ? &list[i + 1] : nullptr;
    }
    return ibv_post_send(qp, list.data(), &refused);
}

int post_by_wr_calls(ibv_qp *qp, const Requests &requests)
{
    ibv_qp_ex *const extended = ibv_qp_to_qp_ex(qp);

    if (extended == nullptr)
        return EOPNOTSUPP;
    ibv_wr_start(extended);
    for (const Request &request : requests) {
        extended->wr_id = request.id;
        extended->wr_flags = request.flags & ~unsigned{IBV_SEND_INLINE};
        call_operation(extended, request);
        if (request.route != nullptr)
            ibv_wr_set_ud_addr(extended, request.route, request.qp_num, request.remote.key);
        if (qp->qp_type == IBV_QPT_XRC_SEND)
            ibv_wr_set_xrc_srqn(extended, request.srq_num);
        call_data_setter(extended, request);
    }
    return ibv_wr_complete(extended);
}

std::uint64_t wr_calls_of(ibv_qp_type type)
{
    std::uint64_t calls = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;

    if (type != IBV_QPT_UD)
        calls |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND)
        calls |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
                 IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV |
                 IBV_QP_EX_WITH_SEND_WITH_INV;
    return calls;
}

} // namespace verbs_test
