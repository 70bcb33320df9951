/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_RENDEZVOUS_H
#define ZWK_RENDEZVOUS_H

#include <linux/in6.h>

#include "../core/direct.h"

struct zwk_caller;
struct zwk_qp;

/* How a QP that is connected by hand gets its link. It belongs to the engine. */
struct zwk_rendezvous {
	struct in6_addr local, remote;
	struct zw_pairing pairing;
	struct zw_retry search;
	int error;			/* of the latest call */
	bool expecting;			/* counted by its port */
};

/* At RTR. */
int zwk_rendezvous_begin(struct zwk_qp *qp);
/* While the QP has no link. Returns whether there is more to do at once. */
bool zwk_rendezvous_advance(struct zwk_qp *qp);
/* Any context: the link is proven, or the QP wants none any more. */
void zwk_rendezvous_settle(struct zwk_qp *qp);
/* The link has gone, and the QP lives on. */
void zwk_rendezvous_again(struct zwk_qp *qp, bool was_used);
/* Accepts or rejects the caller, and frees it. */
void zwk_rendezvous_answer(struct zwk_caller *caller);

#endif
