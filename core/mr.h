/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Who may touch which registered memory. */
#ifndef ZW_CORE_MR_H
#define ZW_CORE_MR_H

#include "bytes.h"

struct zw_qp;

/* Numbered as verbs numbers them. Local reading is always allowed. */
#define ZW_LOCAL_WRITE	0x1
#define ZW_REMOTE_WRITE	0x2
#define ZW_REMOTE_READ	0x4
#define ZW_REMOTE_ATOMIC 0x8
#define ZW_BINDABLE	0x10
#define ZW_ZERO_BASED	0x20
#define ZW_ON_DEMAND	0x40
#define ZW_REMOTE_ACCESS (ZW_REMOTE_WRITE | ZW_REMOTE_READ | ZW_REMOTE_ATOMIC)

/* A key is 24 random bits that index the device's table, and 8 more. */
#define ZW_KEY_SHIFT	8

/* The host embeds this in its own record, and does not change it once in use. */
struct zw_mr {
	const void *pd;
	u64 base;
	u64 length;
	u32 access;
	bool revocable;		/* it can be invalidated while it is held */
	bool on_demand;		/* its pages come and go; see odp.c */

	/* Of a window's binding, which only peers can use */
	struct zw_mr *parent;
	const struct zw_qp *only;	/* if set, no other QP's peer may */
	u8 skew;		/* its addresses lie this far below the parent's, modulo 8 */

	u64 alias;		/* if not 0, each address has a second name this much higher */
};

/* Whether a process may register this extent. On demand, that may be the whole address space. */
bool zw_mr_is_possible(u64 start, u64 length, u64 iova, u32 access, u32 page_size);

/* Returns 0 if that much of @mr, which may be NULL, can be prefetched; or a negative errno. */
int zw_mr_check_prefetch(const struct zw_mr *mr, const void *pd, u64 addr, u32 length,
			 bool write);

/* A request to open a window on a region. */
struct zw_binding {
	u64 length;
	u32 lkey;
	u8 access;
	u8 key;			/* the low byte of the window's new key */
};

/* Whether @held, which may be NULL, is @mr or a window on it. */
static inline bool zw_mr_within(const struct zw_mr *held,
				const struct zw_mr *mr)
{
	return held && (held == mr || held->parent == mr);
}

/*
 * Describes in @mw what @binding asks for at @addr of @parent, if that is
 * allowed. A window of type 2 is @tied to the QP that binds it.
 */
bool zw_mw_describe(struct zw_mr *mw, const struct zw_qp *qp,
		    struct zw_mr *parent, u64 addr,
		    const struct zw_binding *binding, bool tied);

struct zw_bound_sge {
	u64 addr;
	u32 length;
	u32 key;
	struct zw_mr *mr;	/* held, between bind and release */
};

enum zw_access {
	ZW_ACCESS_OK,
	ZW_ACCESS_BAD_KEY,
	ZW_ACCESS_BAD_PD,
	ZW_ACCESS_DENIED,
	ZW_ACCESS_NOT_ENABLED,	/* by the QP's own flags */
	ZW_ACCESS_WRAPS,
	ZW_ACCESS_BAD_BOUNDS,
};

/* An empty SGE needs no region, whatever its key and address. */
enum zw_access zw_sge_bind(struct zw_qp *qp, struct zw_bound_sge *sge, u32 access);
void zw_sge_release(struct zw_bound_sge *sge);

/* Binds all or none. Returns an enum zw_status, and the total in @length. */
u8 zw_sges_bind(struct zw_qp *qp, const void *pd, struct zw_bound_sge *sges,
		u32 count, u32 access, u32 *length);
void zw_sges_release(struct zw_bound_sge *sges, u32 count);
bool zw_sges_use(const struct zw_bound_sge *sges, u32 count,
		 const struct zw_mr *mr);
bool zw_sges_have_ended(const struct zw_bound_sge *sges, u32 count);

static inline bool zw_sges_are_on_demand(const struct zw_bound_sge *sges, u32 count)
{
	while (count--)
		if (sges[count].mr && sges[count].mr->on_demand)
			return true;
	return false;
}

/* Whether a bound SGE starts at an aligned word of memory. A zero-based window may not. */
static inline bool zw_sge_is_aligned(const struct zw_bound_sge *sge)
{
	return !((sge->addr + sge->mr->skew) % sizeof(u64));
}

/* A position in a list of SGEs; @offset may lie beyond the first. */
struct zw_cursor {
	const struct zw_bound_sge *sge;
	u32 offset;
};

/*
 * Steps over up to @len bytes that lie in one SGE, which cursor->sge then
 * names. The caller knows that @len more bytes exist, and that it is not 0.
 */
static inline u32 zw_cursor_next(struct zw_cursor *cursor, u32 len, u64 *addr)
{
	while (cursor->offset >= cursor->sge->length) {
		cursor->offset -= cursor->sge->length;
		cursor->sge++;
	}
	len = zw_min(len, cursor->sge->length - cursor->offset);
	*addr = cursor->sge->addr + cursor->offset;
	cursor->offset += len;
	return len;
}

#endif
