/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_TCP_ZEROCOPY_H
#define ZWK_TCP_ZEROCOPY_H

#include <linux/skbuff.h>

struct zwk_conn;
struct zwk_qp;

/* One batch's zero-copy pages, towards a plain peer. */
struct zwk_zc {
	struct ubuf_info ubuf;
	struct list_head node;
	u64 start;		/* of its first zero-copy frame, as the core counts */
	u32 bytes;
	bool copied;		/* the stack took a copy after all */

	spinlock_t lock;	/* guards the next two */
	bool returned;
	struct zwk_qp *qp;	/* to wake; NULL once abandoned */
};

struct zwk_zc_list {
	struct list_head list;		/* oldest first */
	struct zwk_zc *open;		/* that of the batch in hand */
	unsigned long copy_until;	/* zero-copy was found to be no use */
};

/* Makes sure that the batch in hand has a record. */
bool zwk_zc_open(struct zwk_conn *conn);
/* TCP has been given all of the batch that it is going to get. */
void zwk_zc_close(struct zwk_conn *conn);

/* Frees the records whose pages are back. Returns where the next starts, or U64_MAX. */
u64 zwk_zc_reap(struct zwk_conn *conn);
bool zwk_zc_held(const struct zwk_conn *conn);
void zwk_zc_abandon(struct zwk_conn *conn);

#endif
