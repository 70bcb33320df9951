/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_TCP_TX_H
#define ZWK_TCP_TX_H

#include <linux/bvec.h>
#include <linux/mm_types.h>

#define ZWK_BATCH_PIECES	128

struct zwk_conn;
struct zwk_qp;

struct zwk_extent {
	u32 pieces;
	u32 bytes;
	u32 zc_bytes;
	u32 zc_copied_bytes;	/* of zero-copy frames, but copied */
};

/* A batch of frames on its way to TCP. Each piece holds its page. */
struct zwk_tx {
	struct zwk_extent size;
	struct zwk_extent limit;
	u32 first;			/* the pieces before it are TCP's now */
	struct page_frag stage;		/* where copies go */

	/* The frame being added */
	struct zwk_extent before;
	bool zerocopy;
	bool failed;

	struct bio_vec pieces[ZWK_BATCH_PIECES];
};

static inline bool zwk_tx_pending(const struct zwk_tx *tx)
{
	return tx->size.bytes;
}

/* Has the core fill the empty batch; returns whether it has more. */
bool zwk_tx_fill(struct zwk_qp *qp, u32 budget);
/* Adds a closing core's last frames, for which room is always kept. */
void zwk_tx_fill_last(struct zwk_qp *qp);
/* Returns whether the batch is empty afterwards. */
bool zwk_tx_push(struct zwk_conn *conn);
/* The same, and sends a FIN behind it. */
bool zwk_tx_finish(struct zwk_conn *conn);
void zwk_tx_drop(struct zwk_conn *conn);
void zwk_tx_destroy(struct zwk_conn *conn);

#endif
