// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/qp_attributes.h"

#include <cstring>

#include "lib/verbs/address_vector.h"
#include "provider/command.h"
#include "provider/qp.h"

namespace zwarp {
namespace {

// Copies the fields that the library and the kernel name alike, in either direction.
void copy_settings(auto &to, const auto &from)
{
    to.qp_state = static_cast<decltype(to.qp_state)>(from.qp_state);
    to.cur_qp_state = static_cast<decltype(to.cur_qp_state)>(from.cur_qp_state);
    to.path_mtu = static_cast<decltype(to.path_mtu)>(from.path_mtu);
    to.path_mig_state = static_cast<decltype(to.path_mig_state)>(from.path_mig_state);
    to.qkey = from.qkey;
    to.rq_psn = from.rq_psn;
    to.sq_psn = from.sq_psn;
    to.dest_qp_num = from.dest_qp_num;
    to.qp_access_flags = from.qp_access_flags;
    to.pkey_index = from.pkey_index;
    to.alt_pkey_index = from.alt_pkey_index;
    to.max_rd_atomic = from.max_rd_atomic;
    to.max_dest_rd_atomic = from.max_dest_rd_atomic;
    to.min_rnr_timer = from.min_rnr_timer;
    to.port_num = from.port_num;
    to.timeout = from.timeout;
    to.retry_cnt = from.retry_cnt;
    to.rnr_retry = from.rnr_retry;
    to.alt_port_num = from.alt_port_num;
    to.alt_timeout = from.alt_timeout;
}

ib_uverbs_qp_dest to_kernel(const ibv_ah_attr &address)
{
    ib_uverbs_qp_dest destination{};

    std::memcpy(destination.dgid, address.grh.dgid.raw, sizeof(destination.dgid));
    copy_route(destination, address.grh);
    copy_link(destination, address);
    return destination;
}

ibv_ah_attr from_kernel(const ib_uverbs_qp_dest &destination)
{
    ibv_ah_attr address{};

    std::memcpy(address.grh.dgid.raw, destination.dgid, sizeof(destination.dgid));
    copy_route(address.grh, destination);
    copy_link(address, destination);
    return address;
}

} // namespace

int modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask)
{
    const bool sets_rate = (mask & IBV_QP_RATE_LIMIT) != 0;
    ib_uverbs_ex_modify_qp request{};
    ib_uverbs_ex_modify_qp_resp response{};

    // The kernel ignores the fields that the mask does not select.
    request.base.qp_handle = qp->handle;
    request.base.attr_mask = static_cast<uint32_t>(mask);
    request.base.dest = to_kernel(attr->ah_attr);
    request.base.alt_dest = to_kernel(attr->alt_ah_attr);
    request.base.en_sqd_async_notify = attr->en_sqd_async_notify;
    copy_settings(request.base, *attr);
    request.rate_limit = sets_rate ? attr->rate_limit : 0;
    if (const int error =
            execute(qp->context, {extended(IB_USER_VERBS_EX_CMD_MODIFY_QP), &request, &response}))
        return error;

    const bool resets = (mask & IBV_QP_STATE) != 0 && attr->qp_state == IBV_QPS_RESET;

    if (sets_rate || resets)
        Qp::from(qp).rate_limit = request.rate_limit;
    if (resets)
        Qp::from(qp).completions.reset();
    return 0;
}

int query_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask, ibv_qp_init_attr *init_attr)
{
    ib_uverbs_query_qp request{};
    ib_uverbs_query_qp_resp response{};

    request.qp_handle = qp->handle;
    request.attr_mask = static_cast<uint32_t>(mask);
    if (const int error = execute(qp->context, {IB_USER_VERBS_CMD_QUERY_QP, &request, &response}))
        return error;

    *attr = {};
    attr->cap = read_capabilities(response);
    attr->ah_attr = from_kernel(response.dest);
    attr->alt_ah_attr = from_kernel(response.alt_dest);
    attr->sq_draining = response.sq_draining;
    attr->rate_limit = Qp::from(qp).rate_limit;
    copy_settings(*attr, response);

    *init_attr = {
        .qp_context = qp->qp_context,
        .send_cq = qp->send_cq,
        .recv_cq = qp->recv_cq,
        .srq = qp->srq,
        .cap = attr->cap,
        .qp_type = qp->qp_type,
        .sq_sig_all = response.sq_sig_all,
    };
    return 0;
}

// Only a message's last bytes are ordered. The copy of the rest may store in any order.
int query_qp_data_in_order(ibv_qp * /*qp*/, ibv_wr_opcode /*opcode*/, uint32_t /*flags*/)
{
    return 0;
}

} // namespace zwarp
