/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_CM_IBCM_H
#define ZWK_CM_IBCM_H

#include <linux/in6.h>
#include <rdma/ib_mad.h>

struct zwk_device;
struct zwk_qp;

/* What is known of the ib_cm connection that a QP belongs to. */
struct zwk_ibcm {
	/* Under the lock of the device's QP1 */
	struct hlist_node node;		/* while its peer's id is unknown */
	u32 local_id, remote_id;	/* the communication ids */
	struct in6_addr peer;
	enum { ZWK_IBCM_NONE, ZWK_IBCM_CALLING, ZWK_IBCM_CONNECTED } state;

	/* While the QP is locked */
	bool lost;			/* and ib_cm has yet to hear of it */
};

/* For each MAD that QP1 sends. Returns true if it has put another in its place, to follow it. */
bool zwk_ibcm_sending(struct zwk_device *device, struct ib_mad *mad, const struct in6_addr *peer);
/* For each that arrives, with no QP locked. Returns true if it is to be dropped. */
bool zwk_ibcm_holds_back(struct zwk_device *device, struct ib_mad *mad);

/* These need the QP locked, and do nothing unless ib_cm has connected it. */
/* Before it gets a connection. */
void zwk_ibcm_prepare(struct zwk_qp *qp);
void zwk_ibcm_lose(struct zwk_qp *qp);
/* While it has no connection. */
void zwk_ibcm_advance(struct zwk_qp *qp);

/* At a reset, and after the last lookup. */
void zwk_ibcm_forget(struct zwk_qp *qp);

#endif
