/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Who may touch which registered memory. */
#ifndef ZW_CORE_REGION_H
#define ZW_CORE_REGION_H

#include "bytes.h"

struct zw_qp;

/* Numbered as verbs numbers them. Local reading is always allowed. */
#define ZW_LOCAL_WRITE	0x1
#define ZW_REMOTE_WRITE	0x2
#define ZW_REMOTE_READ	0x4
#define ZW_REMOTE_ATOMIC 0x8
#define ZW_BINDABLE	0x10
#define ZW_ZERO_BASED	0x20
#define ZW_REMOTE_RIGHTS (ZW_REMOTE_WRITE | ZW_REMOTE_READ | ZW_REMOTE_ATOMIC)

/* A key is 24 random bits that index the device's table, and 8 more. */
#define ZW_KEY_SHIFT	8

/* The host embeds this in its own record, and does not change it once in use. */
struct zw_region {
	const void *domain;
	u64 base;
	u64 length;
	u32 rights;
	bool revocable;		/* it can be invalidated while it is held */

	/* Of a window's binding, which only peers can use */
	struct zw_region *parent;
	const struct zw_qp *only;	/* if set, no other QP's peer may */
};

/* A request to open a window on a region. */
struct zw_binding {
	u64 length;
	u32 region_key;
	u8 rights;
	u8 key;			/* the low byte of the window's new key */
};

/* Whether @held, which may be NULL, is @region or a window on it. */
static inline bool zw_region_within(const struct zw_region *held,
				    const struct zw_region *region)
{
	return held && (held == region || held->parent == region);
}

/*
 * Describes in @window what @binding asks for at @addr of @parent, if that is
 * allowed. A window of type 2 is @tied to the QP that binds it.
 */
bool zw_window_describe(struct zw_region *window, const struct zw_qp *qp,
			struct zw_region *parent, u64 addr,
			const struct zw_binding *binding, bool tied);

struct zw_span {
	u64 addr;
	u32 length;
	u32 key;
	struct zw_region *region;	/* held, between bind and release */
};

enum zw_access {
	ZW_ACCESS_OK,
	ZW_ACCESS_BAD_KEY,
	ZW_ACCESS_BAD_DOMAIN,
	ZW_ACCESS_BAD_RIGHTS,
	ZW_ACCESS_WRAPS,
	ZW_ACCESS_BAD_BOUNDS,
};

/* An empty span needs no region, whatever its key and address. */
enum zw_access zw_span_bind(struct zw_qp *qp, struct zw_span *span, u32 rights);
void zw_span_release(struct zw_span *span);

/* Binds all or none. Returns an enum zw_status, and the total in @length. */
u8 zw_spans_bind(struct zw_qp *qp, const void *domain, struct zw_span *spans,
		 u32 count, u32 rights, u32 *length);
void zw_spans_release(struct zw_span *spans, u32 count);
bool zw_spans_use(const struct zw_span *spans, u32 count,
		  const struct zw_region *region);
bool zw_spans_have_ended(const struct zw_span *spans, u32 count);

/* A position in a list of spans; @offset may lie beyond the first. */
struct zw_cursor {
	const struct zw_span *span;
	u32 offset;
};

/*
 * Steps over up to @len bytes that lie in one span, which cursor->span then
 * names. The caller knows that @len more bytes exist, and that it is not 0.
 */
static inline u32 zw_cursor_next(struct zw_cursor *cursor, u32 len, u64 *addr)
{
	while (cursor->offset >= cursor->span->length) {
		cursor->offset -= cursor->span->length;
		cursor->span++;
	}
	len = zw_min(len, cursor->span->length - cursor->offset);
	*addr = cursor->span->addr + cursor->offset;
	cursor->offset += len;
	return len;
}

#endif
