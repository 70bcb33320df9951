/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_TCP_RX_H
#define ZWK_TCP_RX_H

#include <linux/skbuff.h>

struct tcp_sock;
struct zwk_qp;

/* Bytes on offer that are contiguous in memory. */
struct zwk_view {
	const u8 *bytes;
	u32 at, len;
};

/* The bytes on offer to the core: those held, then those of the current skb. */
struct zwk_rx {
	struct sk_buff_head held;
	u32 held_bytes;
	u32 held_memory;
	struct sk_buff *skb;
	u32 offset;
	struct zwk_view view;	/* where the core last read, within this offer */
	struct tcp_sock *early;	/* if set, they are those behind its gaps */
};

enum zwk_rx_result {
	ZWK_RX_DONE,		/* the socket is empty, or the core is stalled */
	ZWK_RX_MORE,
	ZWK_RX_NO_MEMORY,
};

enum zwk_rx_result zwk_rx_run(struct zwk_qp *qp, u32 budget);
/* Offers the core what TCP holds out of order, and leaves it there. */
void zwk_rx_early(struct zwk_qp *qp);

#endif
