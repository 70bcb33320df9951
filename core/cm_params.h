/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What InfiniBand's connection manager tells a peer, and MPA has no place for. Ends that
 * both look like RoCE add it to their start-up frames; see Documentation/wire.md.
 */
#ifndef ZW_CORE_CM_PARAMS_H
#define ZW_CORE_CM_PARAMS_H

#include "work.h"

#define ZW_CM_PARAMS_SIZE	32

/* rdma_cm's. */
enum zw_port_space {
	ZW_SPACE_TCP,
	ZW_SPACE_UDP,
	ZW_SPACE_IB,
	ZW_SPACE_IPOIB,
	ZW_SPACES
};

struct zw_cm_params {
	bool present;
	/* The stream can be the QP's; in a reply, it is. Otherwise the QPs connect by hand. */
	bool carries_data;
	bool srq, flow_control;
	u8 space;
	u8 retry_count, rnr_retry_count;
	u8 responder_resources, initiator_depth;
	u8 traffic_class, timeout;	/* of the path, which is the active side's to choose */
	u16 source_port, destination_port;
	u32 qp_num;
	struct zw_gid gid;	/* the sender's */
};

void zw_cm_params_encode(const struct zw_cm_params *params, u8 *to);
void zw_cm_params_decode(struct zw_cm_params *params, const u8 *from);

#endif
