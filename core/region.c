// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "qp.h"

static enum zw_access check(const struct zw_qp *qp,
			    const struct zw_region *region,
			    const struct zw_span *span, u32 rights)
{
	u64 offset = span->addr - region->base;

	if (region->domain != qp->domain)
		return ZW_ACCESS_BAD_DOMAIN;
	if ((region->rights & rights) != rights)
		return ZW_ACCESS_BAD_RIGHTS;
	if (span->addr + (span->length - 1) < span->addr)
		return ZW_ACCESS_WRAPS;
	if (span->addr < region->base || offset > region->length ||
	    span->length > region->length - offset)
		return ZW_ACCESS_BAD_BOUNDS;
	return ZW_ACCESS_OK;
}

enum zw_access zw_span_bind(struct zw_qp *qp, struct zw_span *span, u32 rights)
{
	enum zw_access verdict;

	span->region = NULL;
	if (!span->length)
		return ZW_ACCESS_OK;
	span->region = zw_host_region_get(qp, span->key);
	if (!span->region)
		return ZW_ACCESS_BAD_KEY;
	verdict = check(qp, span->region, span, rights);
	if (verdict != ZW_ACCESS_OK)
		zw_span_release(span);
	return verdict;
}

void zw_span_release(struct zw_span *span)
{
	if (span->region)
		zw_host_region_put(span->region);
	span->region = NULL;
}

u8 zw_spans_bind(struct zw_qp *qp, struct zw_span *spans, u32 count, u32 rights,
		 u32 *length)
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
		if (zw_span_bind(qp, &spans[i], rights) != ZW_ACCESS_OK) {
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
