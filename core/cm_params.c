// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "bytes.h"
#include "cm_params.h"

#define FLAG_CARRIES_DATA	0x01
#define FLAG_SRQ		0x02
#define FLAG_FLOW_CONTROL	0x04

#define RETRY_MASK		7
#define TIMEOUT_MASK		31
#define QP_NUM_MASK		0xffffff

void zw_cm_params_encode(const struct zw_cm_params *params, u8 *to)
{
	to[0] = (params->carries_data ? FLAG_CARRIES_DATA : 0) | (params->srq ? FLAG_SRQ : 0) |
		(params->flow_control ? FLAG_FLOW_CONTROL : 0);
	to[1] = params->space;
	to[2] = params->retry_count;
	to[3] = params->rnr_retry_count;
	to[4] = params->responder_resources;
	to[5] = params->initiator_depth;
	to[6] = params->traffic_class;
	to[7] = params->timeout;
	zw_put16(to + 8, params->source_port);
	zw_put16(to + 10, params->destination_port);
	zw_put32(to + 12, params->qp_num);
	memcpy(to + 16, &params->gid, sizeof(params->gid));
}

void zw_cm_params_decode(struct zw_cm_params *params, const u8 *from)
{
	*params = (struct zw_cm_params) {
		.present = true,
		.carries_data = from[0] & FLAG_CARRIES_DATA,
		.srq = from[0] & FLAG_SRQ,
		.flow_control = from[0] & FLAG_FLOW_CONTROL,
		.space = from[1],
		.retry_count = from[2] & RETRY_MASK,
		.rnr_retry_count = from[3] & RETRY_MASK,
		.responder_resources = zw_min(from[4], ZW_MAX_READS),
		.initiator_depth = zw_min(from[5], ZW_MAX_READS),
		.traffic_class = from[6],
		.timeout = from[7] & TIMEOUT_MASK,
		.source_port = zw_get16(from + 8),
		.destination_port = zw_get16(from + 10),
		.qp_num = zw_get32(from + 12) & QP_NUM_MASK,
	};
	memcpy(&params->gid, from + 16, sizeof(params->gid));
}
