// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Lending to a plain peer, which confirms nothing. The batch goes out with
 * MSG_ZEROCOPY, and the stack says when no packet refers to it any more. On a local
 * path the stack copies such packets, so that is safe there too, but slower than
 * copying at once.
 *
 * A loan can outlive its link and its socket. Whichever comes last frees it, its
 * return or its abandonment, and until then it holds the module.
 */
#include <linux/module.h>

#include "compat.h"
#include "link.h"
#include "main.h"

/* A capture also makes the stack copy, and may end; so lending is tried again. */
#define COPY_TIME	HZ

static void free_loan(struct zwk_loan *loan)
{
	kmem_cache_free(zwk_caches[ZWK_LOAN], loan);
	module_put(THIS_MODULE);
}

/* Called in any context, once for each reference that is dropped. */
static void released(struct sk_buff *skb, struct ubuf_info *ubuf, bool zerocopy)
{
	struct zwk_loan *loan = container_of(ubuf, struct zwk_loan, ubuf);
	unsigned long flags;
	bool abandoned;

	if (!zerocopy)
		WRITE_ONCE(loan->copied, true);
	if (!refcount_dec_and_test(&ubuf->refcnt))
		return;

	spin_lock_irqsave(&loan->lock, flags);
	loan->returned = true;
	abandoned = !loan->qp;
	if (!abandoned)
		zwk_engine_wake(loan->qp);
	spin_unlock_irqrestore(&loan->lock, flags);
	if (abandoned)
		free_loan(loan);
}

static const struct ubuf_info_ops loan_ops = {
	.complete = released,
};

bool zwk_loan_open(struct zwk_link *link)
{
	struct zwk_loan *loan;

	if (link->loans.open)
		return true;
	loan = kmem_cache_zalloc(zwk_caches[ZWK_LOAN], zwk_link_gfp(link));
	if (!loan)
		return false;
	/* Fails only while unloading, which is about to destroy the QP. */
	if (!try_module_get(THIS_MODULE)) {
		kmem_cache_free(zwk_caches[ZWK_LOAN], loan);
		return false;
	}
	zwk_ubuf_set_ops(&loan->ubuf, &loan_ops);
	loan->ubuf.flags = SKBFL_ZEROCOPY_FRAG | SKBFL_DONT_ORPHAN;
	refcount_set(&loan->ubuf.refcnt, 1);
	spin_lock_init(&loan->lock);
	loan->qp = link->qp;
	loan->start = link->qp->core.tx.position;
	list_add_tail(&loan->node, &link->loans.list);
	link->loans.open = loan;
	return true;
}

void zwk_loan_close(struct zwk_link *link)
{
	released(NULL, &link->loans.open->ubuf, true);
	link->loans.open = NULL;
}

static bool has_returned(struct zwk_loan *loan)
{
	unsigned long flags;
	bool returned;

	spin_lock_irqsave(&loan->lock, flags);
	returned = loan->returned;
	spin_unlock_irqrestore(&loan->lock, flags);
	return returned;
}

u64 zwk_loans_reap(struct zwk_link *link)
{
	struct zw_qp *core = &link->qp->core;
	struct zwk_loan *loan, *next;

	list_for_each_entry_safe(loan, next, &link->loans.list, node) {
		if (!has_returned(loan))
			return loan->start;
		if (loan->copied)
			link->loans.copy_until = jiffies + COPY_TIME;
		zw_host_count(core, loan->copied ? ZW_TX_COPIED_BYTES :
						   ZW_TX_ZEROCOPY_BYTES,
			      loan->bytes);
		list_del(&loan->node);
		free_loan(loan);
	}
	return U64_MAX;
}

bool zwk_loans_held(const struct zwk_link *link)
{
	struct zwk_loan *loan;

	list_for_each_entry(loan, &link->loans.list, node)
		if (!has_returned(loan))
			return true;
	return false;
}

void zwk_loans_abandon(struct zwk_link *link)
{
	struct zwk_loan *loan, *next;

	list_for_each_entry_safe(loan, next, &link->loans.list, node) {
		unsigned long flags;
		bool returned;

		list_del(&loan->node);
		spin_lock_irqsave(&loan->lock, flags);
		loan->qp = NULL;
		returned = loan->returned;
		spin_unlock_irqrestore(&loan->lock, flags);
		if (returned)
			free_loan(loan);
	}
}
