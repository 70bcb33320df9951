/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_SEAL_H
#define ZWK_SEAL_H

#include <linux/mm_types.h>

struct zwk_seals {
	struct list_head pages;	/* oldest first, linked by their lru */
	u32 count;
	u32 slot;		/* offset of the one in use, in the last page */
	bool has_header;	/* whether that slot's header is taken */
};

enum zwk_seal_part {
	ZWK_SEAL_HEADER,
	ZWK_SEAL_TRAILER,
};

/* Stores the bytes, and returns their page and offset; NULL without memory. */
struct page *zwk_seals_write(struct zwk_seals *seals, enum zwk_seal_part part,
			     const u8 *from, u32 len, u32 *offset, gfp_t gfp);
/* Call at most once. */
void zwk_seals_spoil(struct zwk_seals *seals);
void zwk_seals_free(struct zwk_seals *seals);

#endif
