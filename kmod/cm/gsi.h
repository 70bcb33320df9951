/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_CM_GSI_H
#define ZWK_CM_GSI_H

#include <linux/hashtable.h>
#include <rdma/ib_mad.h>

#include "kmod/udp/ud.h"

#define ZWK_RECENT	1024

/* What a RoCE link keeps for its QP1, which ib_core makes and destroys. */
struct zwk_gsi {
	struct zwk_ud_port port;
	spinlock_t lock;		/* guards the rest, and each QP's struct zwk_ibcm */
	struct list_head own_mads;	/* see zwk_gsi_receive() */

	/* See ibcm.c. */
	DECLARE_HASHTABLE(connecting, 8);	/* QPs that have sent a REQ or REP, by their ids */
	u32 callers[ZWK_RECENT];	/* the QP numbers in recent REQs */
	u32 told[ZWK_RECENT];		/* the ids that were given a DREQ of ours */
};

/* These set and clear device->gsi. */
int zwk_gsi_open(struct zwk_device *device);
void zwk_gsi_close(struct zwk_device *device);

/* Has QP1 receive MADs that come from nowhere, with none between them. This may sleep. */
void zwk_gsi_receive(struct zwk_device *device, const struct ib_mad *mads, int count);

extern const struct zwk_transport zwk_gsi_transport;

#endif
