// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The tracepoints' bodies, and what they work out when they are on. */
#include <linux/random.h>
#include <linux/siphash.h>

#include "kmod/qp.h"
#include "kmod/net/sock.h"

#define CREATE_TRACE_POINTS
#include "kmod/diag/trace.h"

static siphash_key_t disguise __read_mostly;

void zwk_trace_init(void)
{
	get_random_bytes(&disguise, sizeof(disguise));
}

u64 zwk_trace_id(const struct zwk_qp *qp, u64 id)
{
	return zwk_qp_is_ulp(qp) ? siphash_1u64(id, &disguise) : id;
}

/* The core has not added the SGEs up yet. */
u64 zwk_trace_length(const struct zw_request *req)
{
	u64 length = req->inline_data ? req->length : 0;

	for (int i = 0; i < req->num_sge; i++)
		length += req->sges[i].length;
	return length;
}

/* A ULP's may be an address in its peer's kernel. */
u64 zwk_trace_remote_addr(const struct zwk_qp *qp, const struct zw_request *req)
{
	if (zwk_qp_is_ulp(qp) || req->status || req->op < ZW_OP_WRITE ||
	    req->op > ZW_OP_FETCH_ADD)
		return 0;
	return req->remote_addr;
}
