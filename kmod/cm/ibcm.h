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
	struct hlist_node node;		/* until the RTU */
	u32 local_id, remote_id;	/* the communication ids */
	struct in6_addr peer;
	bool passive;
	enum { ZWK_IBCM_NONE, ZWK_IBCM_CALLING, ZWK_IBCM_CONNECTED } state;
	/* The passive QP's token, for the REP or from it. */
	u64 token;
	u32 psn;			/* of a REP that may have it */
	u64 due;			/* from the RTU on: when it must have a TCP connection */

	/* While the QP is locked */
	bool lost;			/* and ib_cm has yet to hear of it */
	bool met;			/* it had a TCP connection then */
	bool left;			/* it was lost once, and is now like one by hand */
};

/* What one datagram carries to QP1. */
struct zwk_mad {
	struct ib_mad mad;
	__be64 token;			/* left out if it is 0 */
};

/* Which end opens the TCP connection. */
enum zwk_caller { ZWK_EITHER_CALLS, ZWK_WE_CALL, ZWK_PEER_CALLS };

/* For each that QP1 sends; this may add the token. */
void zwk_ibcm_sending(struct zwk_device *device, struct zwk_mad *out, const struct in6_addr *to);
/* Returns true if it has replaced a MAD that was sent by one that is to follow. */
bool zwk_ibcm_follow(struct zwk_device *device, struct ib_mad *mad);
/* For each that arrives, with no QP locked. Returns false if it is to be dropped. */
bool zwk_ibcm_receiving(struct zwk_device *device, struct zwk_mad *in, const struct in6_addr *from);

/* These need the QP locked, and do nothing unless ib_cm has connected it. */
/* At RTR, once its pairing has begun. */
enum zwk_caller zwk_ibcm_pair(struct zwk_qp *qp, u32 rq_psn);
/* Whether ib_cm has connected it, and it has not been lost since. */
bool zwk_ibcm_manages(struct zwk_qp *qp);
/* Before it gets a connection. */
void zwk_ibcm_prepare(struct zwk_qp *qp);
void zwk_ibcm_lose(struct zwk_qp *qp);
/* While it has no connection. */
bool zwk_ibcm_is_overdue(struct zwk_qp *qp);
void zwk_ibcm_advance(struct zwk_qp *qp);

/* At a reset, and after the last lookup. */
void zwk_ibcm_forget(struct zwk_qp *qp);

#endif
