// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qp.h"

static bool covers(const struct zw_region *region, u64 addr, u64 length)
{
	u64 offset = addr - region->base;

	return addr >= region->base && offset <= region->length &&
	       length <= region->length - offset;
}

bool zw_window_describe(struct zw_region *window, const struct zw_qp *qp,
			struct zw_region *parent, u64 addr,
			const struct zw_binding *binding, bool tied)
{
	u32 needed = ZW_BINDABLE;

	if (binding->rights & (ZW_REMOTE_WRITE | ZW_REMOTE_ATOMIC))
		needed |= ZW_LOCAL_WRITE;
	if (parent->domain != qp->domain || (parent->rights & needed) != needed ||
	    !binding->length || !covers(parent, addr, binding->length) ||
	    (!tied && (binding->rights & ZW_ZERO_BASED)))
		return false;
	*window = (struct zw_region) {
		.domain = parent->domain,
		.base = binding->rights & ZW_ZERO_BASED ? 0 : addr,
		.length = binding->length,
		.rights = binding->rights & ZW_REMOTE_RIGHTS,
		.revocable = true,
		.parent = parent,
		.only = tied ? qp : NULL,
	};
	return true;
}

static enum zw_access check(const struct zw_qp *qp, const void *domain,
			    const struct zw_region *region,
			    const struct zw_span *span, u32 rights)
{
	if (region->parent && !(rights & ZW_REMOTE_RIGHTS))
		return ZW_ACCESS_BAD_KEY;
	if (region->domain != domain || (region->only && region->only != qp))
		return ZW_ACCESS_BAD_DOMAIN;
	if ((region->rights & rights) != rights || (qp->setup.denied & rights))
		return ZW_ACCESS_BAD_RIGHTS;
	if (span->addr + (span->length - 1) < span->addr)
		return ZW_ACCESS_WRAPS;
	return covers(region, span->addr, span->length) ? ZW_ACCESS_OK :
							  ZW_ACCESS_BAD_BOUNDS;
}

static enum zw_access bind_in(struct zw_qp *qp, const void *domain,
			      struct zw_span *span, u32 rights)
{
	enum zw_access verdict;

	span->region = NULL;
	if (!span->length)
		return ZW_ACCESS_OK;
	span->region = zw_host_region_get(qp, span->key);
	if (!span->region)
		return ZW_ACCESS_BAD_KEY;
	verdict = check(qp, domain, span->region, span, rights);
	if (verdict != ZW_ACCESS_OK)
		zw_span_release(span);
	return verdict;
}

enum zw_access zw_span_bind(struct zw_qp *qp, struct zw_span *span, u32 rights)
{
	return bind_in(qp, qp->domain, span, rights);
}

void zw_span_release(struct zw_span *span)
{
	if (span->region)
		zw_host_region_put(span->region);
	span->region = NULL;
}

u8 zw_spans_bind(struct zw_qp *qp, const void *domain, struct zw_span *spans,
		 u32 count, u32 rights, u32 *length)
{
	u64 total = 0;
	u32 i;

	for (i = 0; i < count; i++) {
		spans[i].region = NULL;
		total += spans[i].length;
	}
	if (total > ZW_MAX_MESSAGE)
		return ZW_LOCAL_LENGTH_ERROR;
	for (i = 0; i < count; i++) {
		if (bind_in(qp, domain, &spans[i], rights) != ZW_ACCESS_OK) {
			zw_spans_release(spans, i);
			return ZW_LOCAL_PROTECTION_ERROR;
		}
	}
	*length = total;
	return ZW_SUCCESS;
}

void zw_spans_release(struct zw_span *spans, u32 count)
{
	while (count--)
		zw_span_release(&spans[count]);
}

bool zw_spans_use(const struct zw_span *spans, u32 count,
		  const struct zw_region *region)
{
	while (count--)
		if (spans[count].region == region)
			return true;
	return false;
}

bool zw_spans_have_ended(const struct zw_span *spans, u32 count)
{
	while (count--) {
		struct zw_region *region = spans[count].region;

		if (region && region->revocable && zw_host_region_has_ended(region))
			return true;
	}
	return false;
}
