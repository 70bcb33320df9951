/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_TCP_COPY_H
#define ZWK_TCP_COPY_H

#include <linux/string.h>

#define ZWK_SHORT_COPY	64

/* A frame is made of several short parts, for which calling memcpy() is most of the cost. */
static __always_inline void zwk_copy(u8 *to, const u8 *from, u32 len)
{
	if (len > ZWK_SHORT_COPY) {
		memcpy(to, from, len);
		return;
	}
	for (; len >= sizeof(u64); len -= sizeof(u64), to += sizeof(u64), from += sizeof(u64))
		memcpy(to, from, sizeof(u64));
	if (len >= sizeof(u32)) {
		memcpy(to, from, sizeof(u32));
		len -= sizeof(u32);
		to += sizeof(u32);
		from += sizeof(u32);
	}
	while (len--)
		*to++ = *from++;
	/* The source may change, so the compiler must not read it in place of the copy. */
	barrier();
}

#endif
