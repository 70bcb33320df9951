/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_INPUT_H
#define ZWK_INPUT_H

#include <linux/skbuff.h>

struct tcp_sock;
struct zwk_qp;

/* Bytes on offer that are contiguous in memory. */
struct zwk_view {
	const u8 *bytes;
	u32 at, len;
};

/* The bytes on offer to the core: those held, then those of the current skb. */
struct zwk_input {
	struct sk_buff_head held;
	u32 held_bytes;
	u32 held_memory;
	struct sk_buff *skb;
	u32 offset;
	struct zwk_view view;	/* where the core last read, within this offer */
	struct tcp_sock *early;	/* if set, they are those behind its gaps */
};

enum zwk_input_result {
	ZWK_INPUT_DONE,		/* the socket is empty, or the core is stalled */
	ZWK_INPUT_MORE,
	ZWK_INPUT_NO_MEMORY,
};

enum zwk_input_result zwk_input_run(struct zwk_qp *qp, u32 budget);
/* Offers the core what TCP holds out of order, and leaves it there. */
void zwk_input_early(struct zwk_qp *qp);

#endif
