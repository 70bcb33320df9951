/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_LOAN_H
#define ZWK_LOAN_H

#include <linux/skbuff.h>

struct zwk_link;
struct zwk_qp;

/* One batch's lent pages, towards a plain peer. */
struct zwk_loan {
	struct ubuf_info ubuf;
	struct list_head node;
	u64 start;		/* of its first lent frame, as the core counts */
	u32 bytes;
	bool copied;		/* the stack took a copy after all */

	spinlock_t lock;	/* guards the next two */
	bool returned;
	struct zwk_qp *qp;	/* to wake; NULL once abandoned */
};

struct zwk_loans {
	struct list_head list;		/* oldest first */
	struct zwk_loan *open;		/* that of the batch in hand */
	unsigned long copy_until;	/* lending was found to be no use */
};

/* Makes sure that the batch in hand has a loan. */
bool zwk_loan_open(struct zwk_link *link);
/* TCP has been given all of the batch that it is going to get. */
void zwk_loan_close(struct zwk_link *link);

/* Frees the loans that have come back. Returns where the next starts, or U64_MAX. */
u64 zwk_loans_reap(struct zwk_link *link);
bool zwk_loans_held(const struct zwk_link *link);
void zwk_loans_abandon(struct zwk_link *link);

#endif
