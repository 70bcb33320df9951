/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_TCP_POISON_H
#define ZWK_TCP_POISON_H

#include <linux/mm_types.h>

struct zwk_framing {
	struct list_head pages;	/* oldest first, linked by their lru */
	u32 count;
	u32 slot;		/* offset of the one in use, in the last page */
	bool has_header;	/* whether that slot's header is taken */
};

enum zwk_framing_part {
	ZWK_FRAMING_HEADER,
	ZWK_FRAMING_TRAILER,
};

/* Stores the bytes, and returns their page and offset; NULL without memory. */
struct page *zwk_framing_write(struct zwk_framing *framing, enum zwk_framing_part part,
			       const u8 *from, u32 len, u32 *offset, gfp_t gfp);
/* Call at most once. */
void zwk_framing_poison(struct zwk_framing *framing);
void zwk_framing_free(struct zwk_framing *framing);

#endif
