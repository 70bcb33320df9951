// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What a device reports, and its operations. */
#include <linux/ethtool.h>
#include <rdma/ib_mad.h>

#include "kmod/cm/iwcm.h"
#include "kmod/cm/listen.h"
#include "kmod/device/iwarp_gid.h"
#include "kmod/device/roce_gid.h"
#include "kmod/mem/frmr.h"
#include "kmod/mem/mr.h"
#include "kmod/mem/mw.h"
#include "kmod/queue/ah.h"
#include "kmod/queue/srq.h"
#include "kmod/queue/ulp_poll.h"
#include "kmod/queue/ulp_post.h"
#include "kmod/queue/xrc.h"
#include "kmod/udp/mcast.h"
#include "kmod/verbs/ops.h"
#include "kmod/verbs/qp.h"
#include "kmod/verbs/qp_state.h"
#include "kmod/verbs/restrack.h"
#include "kmod/verbs/ucontext.h"
#include "kmod/verbs/xrcd.h"

static int query_device(struct ib_device *ibdev, struct ib_device_attr *attr,
			struct ib_udata *udata)
{
	*attr = (struct ib_device_attr) {
		.sys_image_guid = ibdev->node_guid,
		.vendor_id = ZW_VENDOR_ID,
		.vendor_part_id = ZW_DRIVER_ID,
		.device_cap_flags = IB_DEVICE_PORT_ACTIVE_EVENT |
				    IB_DEVICE_SYS_IMAGE_GUID |
				    IB_DEVICE_RC_RNR_NAK_GEN |
				    IB_DEVICE_MEM_MGT_EXTENSIONS |
				    IB_DEVICE_MEM_WINDOW |
				    IB_DEVICE_MEM_WINDOW_TYPE_2B |
				    IB_DEVICE_XRC |
				    ZW_DEVICE_ATOMIC_WRITE,
		.kernel_cap_flags = IBK_ALLOW_USER_UNREG,
		.max_mr_size = ZW_MAX_MR_SIZE,
		.page_size_cap = PAGE_SIZE,
		.max_pd = ZW_MAX_PD,
		.max_mr = ZW_MAX_MR,
		.max_fast_reg_page_list_len = ZWK_MAX_FAST_BLOCKS,
		.max_cq = ZW_MAX_CQ,
		.max_cqe = ZW_MAX_CQE,
		.max_qp = ZW_MAX_QP,
		.max_qp_wr = ZW_MAX_WR,
		.max_send_sge = ZW_MAX_SGE,
		.max_recv_sge = ZW_MAX_SGE,
		.max_sge_rd = ZW_MAX_SGE,
		.max_qp_rd_atom = ZW_MAX_READS,
		.max_qp_init_rd_atom = ZW_MAX_READS,
		.max_res_rd_atom = ZW_MAX_READS * ZW_MAX_QP,
		.atomic_cap = IB_ATOMIC_HCA,
		.max_mw = ZW_MAX_MW,
		.max_ah = ZW_MAX_AH,
		.max_srq = ZW_MAX_SRQ,
		.max_srq_wr = ZW_MAX_WR,
		.max_srq_sge = ZW_MAX_SGE,
		.max_mcast_grp = ZW_MAX_GROUPS,
		.max_mcast_qp_attach = ZW_MAX_MEMBERS,
		.max_total_mcast_qp_attach = ZW_MAX_GROUPS * ZW_MAX_MEMBERS,
		.timestamp_mask = U64_MAX,
		.hca_core_clock = USEC_PER_SEC,
		.max_pkeys = 1,
	};
	if (ZWK_HAS_ODP) {
		attr->kernel_cap_flags |= IBK_ON_DEMAND_PAGING;
		attr->odp_caps = (struct ib_odp_caps) {
			ZW_ODP_GENERAL, { ZW_ODP_RC, ZW_ODP_UC, ZW_ODP_UD, ZW_ODP_XRC }
		};
	}
	return 0;
}

static int gid_count(const struct zwk_device *device)
{
	return device->roce ? ZWK_ROCE_GIDS : ZW_GIDS;
}

static int query_port(struct ib_device *ibdev, u32 port,
		      struct ib_port_attr *attr)
{
	struct zwk_device *device = zwk_device(ibdev);
	struct net_device *netdev = device->netdev;
	bool active = zwk_netdev_is_active(netdev);

	attr->state = active ? IB_PORT_ACTIVE : IB_PORT_DOWN;
	attr->phys_state = active ? IB_PORT_PHYS_STATE_LINK_UP :
				    IB_PORT_PHYS_STATE_DISABLED;
	attr->max_mtu = IB_MTU_4096;
	attr->active_mtu = zwk_device_mtu(device);
	attr->port_cap_flags = IB_PORT_CM_SUP | READ_ONCE(device->port_caps);
	attr->ip_gids = device->roce;
	attr->max_msg_sz = ZW_MAX_MESSAGE;
	attr->gid_tbl_len = gid_count(device);
	attr->pkey_tbl_len = 1;
	/* ib_core would log a line at each query of a netdev that has no speed. */
	attr->active_speed = IB_SPEED_QDR;
	attr->active_width = IB_WIDTH_1X;
	if (!netdev->ethtool_ops->get_link_ksettings)
		return 0;
	return ib_get_eth_speed(ibdev, port, &attr->active_speed,
				&attr->active_width);
}

static int get_port_immutable(struct ib_device *ibdev, u32 port,
			      struct ib_port_immutable *immutable)
{
	immutable->gid_tbl_len = gid_count(zwk_device(ibdev));
	immutable->pkey_tbl_len = 1;
	immutable->core_cap_flags = RDMA_CORE_PORT_IWARP;
	if (zwk_device(ibdev)->roce) {
		/* Scripts count on mlx5's indexes, which both types make, and SMC-R needs v1. */
		immutable->core_cap_flags = RDMA_CORE_PORT_IBA_ROCE |
					    RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;
		immutable->max_mad_size = IB_MGMT_MAD_SIZE;
	}
	return 0;
}

static int modify_port(struct ib_device *ibdev, u32 port, int mask, struct ib_port_modify *change)
{
	if (mask)
		return -EOPNOTSUPP;
	set_mask_bits(&zwk_device(ibdev)->port_caps, change->clr_port_cap_mask,
		      change->set_port_cap_mask);
	return 0;
}

/* On 6.1, SMC-R passes over a device without this. */
static struct net_device *get_netdev(struct ib_device *ibdev, u32 port)
{
	struct net_device *netdev = zwk_device(ibdev)->netdev;

	dev_hold(netdev);
	return netdev;
}

static int enable_roce(struct ib_device *ibdev)
{
	zwk_roce_gids_filled(zwk_device(ibdev));
	return 0;
}

static int query_pkey(struct ib_device *ibdev, u32 port, u16 index, u16 *pkey)
{
	*pkey = IB_DEFAULT_PKEY_FULL;
	return index ? -EINVAL : 0;
}

static enum rdma_link_layer get_link_layer(struct ib_device *ibdev, u32 port)
{
	return IB_LINK_LAYER_ETHERNET;
}

static const struct ib_device_ops device_ops = {
	.owner = THIS_MODULE,
	.driver_id = ZWK_DRIVER_ID,
	.uverbs_abi_ver = ZW_ABI_VERSION,

	.query_device = query_device,
	.query_port = query_port,
	.query_pkey = query_pkey,
	.get_port_immutable = get_port_immutable,
	.get_link_layer = get_link_layer,
	.alloc_hw_port_stats = zwk_alloc_stats,
	.get_hw_stats = zwk_get_stats,
	.fill_res_qp_entry = zwk_describe_qp,

	.alloc_ucontext = zwk_alloc_ucontext,
	.dealloc_ucontext = zwk_dealloc_ucontext,
	.disassociate_ucontext = zwk_disassociate_ucontext,
	.mmap = zwk_ring_mmap,
	.mmap_free = zwk_ring_mmap_free,
	.alloc_pd = zwk_alloc_pd,
	.dealloc_pd = zwk_dealloc_pd,
	.reg_user_mr = zwk_reg_mr,
	.rereg_user_mr = zwk_rereg_mr,
	.dereg_mr = zwk_dereg_mr,
	.advise_mr = ZWK_HAS_ODP ? zwk_advise_mr : NULL,
	.alloc_xrcd = zwk_alloc_xrcd,
	.dealloc_xrcd = zwk_dealloc_xrcd,
	.alloc_mw = zwk_alloc_mw,
	.dealloc_mw = zwk_dealloc_mw,
	.create_user_ah = zwk_create_ah,
	.destroy_ah = zwk_destroy_ah,
	.attach_mcast = zwk_attach_mcast,
	.detach_mcast = zwk_detach_mcast,
	.create_srq = zwk_create_srq,
	.modify_srq = zwk_modify_srq,
	.query_srq = zwk_query_srq,
	.destroy_srq = zwk_destroy_srq,
	.create_cq = zwk_create_cq,
	.req_notify_cq = zwk_notify_cq,
	.resize_user_cq = zwk_resize_cq,
	.destroy_cq = zwk_destroy_cq,
	.create_qp = zwk_create_qp,
	.modify_qp = zwk_modify_qp,
	.query_qp = zwk_query_qp,
	.destroy_qp = zwk_destroy_qp,

	.post_send = zwk_post_send,
	.post_recv = zwk_post_recv,
	.post_srq_recv = zwk_post_srq_recv,
	.poll_cq = zwk_poll_cq,
	.get_dma_mr = zwk_get_dma_mr,
	.alloc_mr = zwk_alloc_frmr,
	.map_mr_sg = zwk_map_frmr,

	INIT_RDMA_OBJ_SIZE(ib_ucontext, zwk_ucontext, ib),
	INIT_RDMA_OBJ_SIZE(ib_pd, zwk_pd, ib),
	INIT_RDMA_OBJ_SIZE(ib_cq, zwk_cq, ib),
	INIT_RDMA_OBJ_SIZE(ib_qp, zwk_qp_handle, ib),
	INIT_RDMA_OBJ_SIZE(ib_srq, zwk_srq, ib),
	INIT_RDMA_OBJ_SIZE(ib_xrcd, zwk_xrcd, ib),
	INIT_RDMA_OBJ_SIZE(ib_mw, zwk_mw_handle, ib),
	INIT_RDMA_OBJ_SIZE(ib_ah, zwk_ah, ib),
};

static const struct ib_device_ops iwarp_ops = {
	.query_gid = zwk_query_gid,
	.enable_driver = zwk_enable_device,
	.iw_get_qp = zwk_iw_get_qp,
	.iw_add_ref = zwk_iw_add_ref,
	.iw_rem_ref = zwk_iw_rem_ref,
	.iw_connect = zwk_connect,
	.iw_accept = zwk_accept,
	.iw_reject = zwk_reject,
	.iw_create_listen = zwk_create_listen,
	.iw_destroy_listen = zwk_destroy_listen,
};

static const struct ib_device_ops roce_ops = {
	.add_gid = zwk_add_gid,
	.del_gid = zwk_del_gid,
	.enable_driver = enable_roce,
	.get_netdev = get_netdev,
	.modify_port = modify_port,
	.create_ah = zwk_create_ah,
	.query_ah = zwk_query_ah,
};

void zwk_ops_set(struct zwk_device *device)
{
	ib_set_device_ops(&device->ib, &device_ops);
	ib_set_device_ops(&device->ib, device->roce ? &roce_ops : &iwarp_ops);
	zwk_claim_port_events(&device->ib);
}
