/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_CM_DIRECT_H
#define ZWK_CM_DIRECT_H

#include <rdma/ib_verbs.h>

#include "core/direct.h"
#include "kmod/cm/ibcm.h"
#include "kmod/device/gid.h"

struct zwk_passive;
struct zwk_qp;

/* How a QP that is connected by hand gets its connection. It needs the QP locked. */
struct zwk_direct {
	struct rdma_ah_attr av;
	struct zwk_source local;
	struct in6_addr remote;
	struct zw_pairing pairing;
	struct zw_retry retry;
	enum zwk_caller caller;		/* of the first attempt */
	int error;			/* of the latest attempt */
	struct zwk_port *listening;	/* the QP's port on its GID's interface, or NULL */
};

/* At RTR: before the core has the new attributes, and then after. */
int zwk_direct_prepare(struct zwk_qp *qp, const struct ib_qp_attr *attr);
void zwk_direct_begin(struct zwk_qp *qp);
/* Accepts or rejects the request, and frees it. */
void zwk_direct_answer(struct zwk_passive *passive);

extern const struct zwk_transport zwk_direct_transport;

#endif
