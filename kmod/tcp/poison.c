// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The headers and trailers of zero-copy frames.
 *
 * Such pages cannot be called back: they may wait in a queueing discipline, or in
 * the socket of a peer on this machine, ahead of any reset. But their framing
 * travels by reference too, so changing it here changes it wherever the payload
 * is still only a reference, and the receiver then drops the frame.
 *
 * A slot has one frame's trailer and the next one's header, which meet at a fixed
 * point. So they make one fragment, and can be poisoned without keeping a list.
 */
#include <linux/mm.h>

#include "core/wire.h"
#include "kmod/tcp/poison.h"

#define SLOT_SIZE	32
#define JOINT		8
/* Far more frames than TCP ever holds; only a hostile local reader gets here. */
#define PAGES_MAX	1024

static_assert(ZW_TRAILER_MAX <= JOINT && JOINT + ZW_HEADER_MAX <= SLOT_SIZE);

static void drop(struct zwk_framing *framing, struct page *page)
{
	list_del(&page->lru);
	framing->count--;
	put_page(page);
}

static bool add_page(struct zwk_framing *framing, gfp_t gfp)
{
	struct page *page, *next, *fresh = alloc_page(gfp);

	if (!fresh)
		return false;
	/* A page that only we refer to is in no packet. */
	list_for_each_entry_safe(page, next, &framing->pages, lru) {
		if (page_ref_count(page) > 1 && framing->count < PAGES_MAX)
			break;
		drop(framing, page);
	}
	list_add_tail(&fresh->lru, &framing->pages);
	framing->count++;
	framing->slot = 0;
	return true;
}

struct page *zwk_framing_write(struct zwk_framing *framing, enum zwk_framing_part part,
			       const u8 *from, u32 len, u32 *offset, gfp_t gfp)
{
	bool header = part == ZWK_FRAMING_HEADER;
	struct page *page;

	if (!framing->count || !header || framing->has_header) {
		if (framing->count && framing->slot + SLOT_SIZE < PAGE_SIZE)
			framing->slot += SLOT_SIZE;
		else if (!add_page(framing, gfp))
			return NULL;
	}
	framing->has_header = header;
	page = list_last_entry(&framing->pages, struct page, lru);
	*offset = framing->slot + JOINT - (header ? 0 : len);
	memcpy(page_address(page) + *offset, from, len);
	return page;
}

void zwk_framing_poison(struct zwk_framing *framing)
{
	struct page *page;
	u32 slot;

	list_for_each_entry(page, &framing->pages, lru) {
		for (slot = 0; slot < PAGE_SIZE; slot += SLOT_SIZE) {
			u8 *joint = page_address(page) + slot + JOINT;

			zw_poison_trailer(joint);
			zw_poison_header(joint);
		}
	}
	/* Whoever sees the payload change sees this; pairs with zw_read_barrier(). */
	smp_mb();
}

void zwk_framing_free(struct zwk_framing *framing)
{
	struct page *page, *next;

	list_for_each_entry_safe(page, next, &framing->pages, lru)
		drop(framing, page);
}
