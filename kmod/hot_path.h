/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The steps of the data path. Each is compiled once, with its callees inlined; any
 * other call that they make leaves hot_path.c, or is for something rare.
 */
#ifndef ZWK_HOT_PATH_H
#define ZWK_HOT_PATH_H

#include "core/internal.h"
#include "kmod/base/compat.h"
#include "kmod/tcp/conn.h"

noinline __flatten bool zw_sq_next(struct zw_qp *qp, struct zw_message *message);
noinline __flatten bool zw_frame_put(struct zw_qp *qp, struct zw_message *message);
noinline __flatten u32 zw_rx_run(struct zw_qp *qp, u32 len);
noinline __flatten void zw_host_complete(struct zw_qp *qp,
					 const struct zw_completion *done);

/* What paging, markers and atomics need stays out of those. */
struct cursor;
static noinline __flatten bool continue_on_demand(struct zw_qp *qp, struct cursor *cursor);
static noinline __flatten bool take_marked(struct zw_qp *qp, struct cursor *cursor);
static noinline bool source_is_present(struct zw_qp *qp);
noinline bool zw_rdmap_lose_sink(struct zw_qp *qp, u32 error);
noinline __flatten u32 zw_responder_atomic(struct zw_qp *qp, const u8 *body);
noinline __flatten u32 zw_response_atomic(struct zw_qp *qp, const u8 *body);

#endif
