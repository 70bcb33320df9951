// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The attributes of a device and of its port.
#include <cerrno>
#include <cstdio>

#include "provider/command.h"
#include "provider/verbs.h"

namespace zwarp {
namespace {

void read_identity(ibv_device_attr &attr, const ib_uverbs_query_device_resp &response)
{
    (void)std::snprintf(
        attr.fw_ver, sizeof(attr.fw_ver), "%u.%u.%u", static_cast<uint16_t>(response.fw_ver >> 32U),
        static_cast<uint16_t>(response.fw_ver >> 16U), static_cast<uint16_t>(response.fw_ver));
    attr.node_guid = response.node_guid;
    attr.sys_image_guid = response.sys_image_guid;
    attr.vendor_id = response.vendor_id;
    attr.vendor_part_id = response.vendor_part_id;
    attr.hw_ver = response.hw_ver;
    attr.phys_port_cnt = response.phys_port_cnt;
}

// Leaves out the limits of reliable datagrams, raw QPs and FMRs, which verbs cannot use.
void read_limits(ibv_device_attr &attr, const ib_uverbs_query_device_resp &response)
{
    attr.atomic_cap = static_cast<ibv_atomic_cap>(response.atomic_cap);
    attr.device_cap_flags = response.device_cap_flags;
    attr.max_mr_size = response.max_mr_size;
    attr.page_size_cap = response.page_size_cap;
    attr.max_pkeys = response.max_pkeys;
    attr.local_ca_ack_delay = response.local_ca_ack_delay;
    attr.max_qp = static_cast<int>(response.max_qp);
    attr.max_qp_wr = static_cast<int>(response.max_qp_wr);
    attr.max_sge = static_cast<int>(response.max_sge);
    attr.max_sge_rd = static_cast<int>(response.max_sge_rd);
    attr.max_cq = static_cast<int>(response.max_cq);
    attr.max_cqe = static_cast<int>(response.max_cqe);
    attr.max_mr = static_cast<int>(response.max_mr);
    attr.max_pd = static_cast<int>(response.max_pd);
    attr.max_qp_rd_atom = static_cast<int>(response.max_qp_rd_atom);
    attr.max_res_rd_atom = static_cast<int>(response.max_res_rd_atom);
    attr.max_qp_init_rd_atom = static_cast<int>(response.max_qp_init_rd_atom);
    attr.max_mw = static_cast<int>(response.max_mw);
    attr.max_mcast_grp = static_cast<int>(response.max_mcast_grp);
    attr.max_mcast_qp_attach = static_cast<int>(response.max_mcast_qp_attach);
    attr.max_total_mcast_qp_attach = static_cast<int>(response.max_total_mcast_qp_attach);
    attr.max_ah = static_cast<int>(response.max_ah);
    attr.max_srq = static_cast<int>(response.max_srq);
    attr.max_srq_wr = static_cast<int>(response.max_srq_wr);
    attr.max_srq_sge = static_cast<int>(response.max_srq_sge);
}

} // namespace

int query_device(ibv_context *context, const ibv_query_device_ex_input *input, ibv_device_attr_ex *attr,
                 size_t attr_size)
{
    ib_uverbs_ex_query_device request{};
    ib_uverbs_ex_query_device_resp response{};
    ibv_device_attr_ex known{};

    if (input != nullptr && input->comp_mask != 0)
        return EINVAL;
    if (const int error =
            execute(context, {extended(IB_USER_VERBS_EX_CMD_QUERY_DEVICE), &request, &response}))
        return error;

    read_identity(known.orig_attr, response.base);
    read_limits(known.orig_attr, response.base);
    known.device_cap_flags_ex = response.device_cap_flags_ex;
    known.phys_port_cnt_ex = response.base.phys_port_cnt;
    known.completion_timestamp_mask = response.timestamp_mask;
    known.hca_core_clock = response.hca_core_clock;
    known.odp_caps = {response.odp_caps.general_caps,
                      {response.odp_caps.per_transport_caps.rc_odp_caps,
                       response.odp_caps.per_transport_caps.uc_odp_caps,
                       response.odp_caps.per_transport_caps.ud_odp_caps}};
    known.xrc_odp_caps = response.xrc_odp_caps;
    // uverbs has no field for these.
    known.packet_pacing_caps = pacing_caps;
    give_sized(attr, attr_size, known);
    return 0;
}

int query_port(ibv_context *context, uint8_t port, ibv_port_attr *attr)
{
    ib_uverbs_query_port request{};
    ib_uverbs_query_port_resp response{};

    request.port_num = port;
    if (const int error = execute(context, {IB_USER_VERBS_CMD_QUERY_PORT, &request, &response}))
        return error;

    attr->state = static_cast<ibv_port_state>(response.state);
    attr->max_mtu = static_cast<ibv_mtu>(response.max_mtu);
    attr->active_mtu = static_cast<ibv_mtu>(response.active_mtu);
    attr->gid_tbl_len = static_cast<int>(response.gid_tbl_len);
    attr->port_cap_flags = response.port_cap_flags;
    attr->max_msg_sz = response.max_msg_sz;
    attr->bad_pkey_cntr = response.bad_pkey_cntr;
    attr->qkey_viol_cntr = response.qkey_viol_cntr;
    attr->pkey_tbl_len = response.pkey_tbl_len;
    attr->lid = response.lid;
    attr->sm_lid = response.sm_lid;
    attr->lmc = response.lmc;
    attr->max_vl_num = response.max_vl_num;
    attr->sm_sl = response.sm_sl;
    attr->subnet_timeout = response.subnet_timeout;
    attr->init_type_reply = response.init_type_reply;
    attr->active_width = response.active_width;
    attr->active_speed = response.active_speed;
    attr->phys_state = response.phys_state;
    attr->link_layer = response.link_layer;
    attr->flags = response.flags;
    return 0;
}

} // namespace zwarp
