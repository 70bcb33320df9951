// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Zero-copy towards a plain peer, which confirms nothing. The batch goes out with
 * MSG_ZEROCOPY, and the stack says when no packet refers to it any more. On a local
 * path the stack copies such packets, so that is safe there too, but slower than
 * copying at once.
 *
 * A batch's record can outlive its connection. Whichever comes last frees it, its
 * return or its abandonment, and until then it holds the module.
 */
#include <linux/module.h>

#include "kmod/base/compat.h"
#include "kmod/base/pools.h"
#include "kmod/sched/wake.h"
#include "kmod/tcp/conn.h"
#include "kmod/tcp/zerocopy.h"

/* A capture also makes the stack copy, and may end; so zero-copy is tried again. */
#define COPY_TIME	HZ

static void free_zc(struct zwk_zc *zc)
{
	kmem_cache_free(zwk_caches[ZWK_ZC], zc);
	module_put(THIS_MODULE);
}

/* Called in any context, once for each reference that is dropped. */
static void released(struct sk_buff *skb, struct ubuf_info *ubuf, bool zerocopy)
{
	struct zwk_zc *zc = container_of(ubuf, struct zwk_zc, ubuf);
	unsigned long flags;
	bool abandoned;

	if (!zerocopy)
		WRITE_ONCE(zc->copied, true);
	if (!refcount_dec_and_test(&ubuf->refcnt))
		return;

	spin_lock_irqsave(&zc->lock, flags);
	zc->returned = true;
	abandoned = !zc->qp;
	if (!abandoned)
		zwk_wake(zc->qp);
	spin_unlock_irqrestore(&zc->lock, flags);
	if (abandoned)
		free_zc(zc);
}

static const struct ubuf_info_ops zc_ops = {
	.complete = released,
};

bool zwk_zc_open(struct zwk_conn *conn)
{
	struct zwk_zc *zc;

	if (conn->zc_list.open)
		return true;
	zc = kmem_cache_zalloc(zwk_caches[ZWK_ZC], zwk_conn_gfp(conn));
	if (!zc)
		return false;
	/* Fails only while unloading, which is about to destroy the QP. */
	if (!try_module_get(THIS_MODULE)) {
		kmem_cache_free(zwk_caches[ZWK_ZC], zc);
		return false;
	}
	zwk_ubuf_set_ops(&zc->ubuf, &zc_ops);
	zc->ubuf.flags = SKBFL_ZEROCOPY_FRAG | SKBFL_DONT_ORPHAN;
	refcount_set(&zc->ubuf.refcnt, 1);
	spin_lock_init(&zc->lock);
	zc->qp = conn->qp;
	zc->start = zw_tx_position(&conn->qp->core);
	list_add_tail(&zc->node, &conn->zc_list.list);
	conn->zc_list.open = zc;
	return true;
}

void zwk_zc_close(struct zwk_conn *conn)
{
	released(NULL, &conn->zc_list.open->ubuf, true);
	conn->zc_list.open = NULL;
}

static bool has_returned(struct zwk_zc *zc)
{
	unsigned long flags;
	bool returned;

	spin_lock_irqsave(&zc->lock, flags);
	returned = zc->returned;
	spin_unlock_irqrestore(&zc->lock, flags);
	return returned;
}

u64 zwk_zc_reap(struct zwk_conn *conn)
{
	struct zw_qp *core = &conn->qp->core;
	struct zwk_zc *zc, *next;

	list_for_each_entry_safe(zc, next, &conn->zc_list.list, node) {
		if (!has_returned(zc))
			return zc->start;
		if (zc->copied)
			conn->zc_list.copy_until = jiffies + COPY_TIME;
		zw_host_count(core, zc->copied ? ZW_TX_COPIED_BYTES :
						   ZW_TX_ZEROCOPY_BYTES,
			      zc->bytes);
		list_del(&zc->node);
		free_zc(zc);
	}
	return U64_MAX;
}

bool zwk_zc_held(const struct zwk_conn *conn)
{
	struct zwk_zc *zc;

	list_for_each_entry(zc, &conn->zc_list.list, node)
		if (!has_returned(zc))
			return true;
	return false;
}

void zwk_zc_abandon(struct zwk_conn *conn)
{
	struct zwk_zc *zc, *next;

	list_for_each_entry_safe(zc, next, &conn->zc_list.list, node) {
		unsigned long flags;
		bool returned;

		list_del(&zc->node);
		spin_lock_irqsave(&zc->lock, flags);
		zc->qp = NULL;
		returned = zc->returned;
		spin_unlock_irqrestore(&zc->lock, flags);
		if (returned)
			free_zc(zc);
	}
}
