// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "caps.h"
#include "qp.h"

static bool covers(const struct zw_mr *mr, u64 addr, u64 length)
{
	u64 offset = addr - mr->base;

	return addr >= mr->base && offset <= mr->length &&
	       length <= mr->length - offset;
}

bool zw_mw_describe(struct zw_mr *mw, const struct zw_qp *qp,
		    struct zw_mr *parent, u64 addr,
		    const struct zw_binding *binding, bool tied)
{
	u32 needed = ZW_BINDABLE;

	if (binding->access & (ZW_REMOTE_WRITE | ZW_REMOTE_ATOMIC))
		needed |= ZW_LOCAL_WRITE;
	if (parent->pd != qp->pd || (parent->access & needed) != needed ||
	    !binding->length || !covers(parent, addr, binding->length) ||
	    (!tied && (binding->access & ZW_ZERO_BASED)))
		return false;
	*mw = (struct zw_mr) {
		.pd = parent->pd,
		.base = binding->access & ZW_ZERO_BASED ? 0 : addr,
		.length = binding->length,
		.access = binding->access & ZW_REMOTE_ACCESS,
		.revocable = true,
		.on_demand = parent->on_demand,
		.parent = parent,
		.only = tied ? qp : NULL,
		.skew = binding->access & ZW_ZERO_BASED ? addr % sizeof(u64) : 0,
	};
	return true;
}

bool zw_mr_is_possible(u64 start, u64 length, u64 iova, u32 access, u32 page_size)
{
	return length && (length <= ZW_MAX_MR_SIZE || (access & ZW_ON_DEMAND)) &&
	       iova + (length - 1) >= iova && start + length > start &&
	       !((iova - start) & (page_size - 1));
}

/* The errors are those of ibv_advise_mr(3). */
int zw_mr_check_prefetch(const struct zw_mr *mr, const void *pd, u64 addr, u32 length,
			 bool write)
{
	if (!mr)
		return -ENOENT;
	if (mr->parent || !mr->on_demand)
		return -EINVAL;
	if (mr->pd != pd || (write && !(mr->access & ZW_LOCAL_WRITE)))
		return -EPERM;
	return covers(mr, addr, length) ? 0 : -EFAULT;
}

static enum zw_access check(const struct zw_qp *qp, const void *pd,
			    const struct zw_mr *mr,
			    const struct zw_bound_sge *sge, u32 access)
{
	if (mr->parent && !(access & ZW_REMOTE_ACCESS))
		return ZW_ACCESS_BAD_KEY;
	if (mr->pd != pd || (mr->only && mr->only != qp))
		return ZW_ACCESS_BAD_PD;
	if (qp->setup.denied & access)
		return ZW_ACCESS_NOT_ENABLED;
	if ((mr->access & access) != access)
		return ZW_ACCESS_DENIED;
	if (sge->addr + (sge->length - 1) < sge->addr)
		return ZW_ACCESS_WRAPS;
	return covers(mr, sge->addr, sge->length) ? ZW_ACCESS_OK :
							  ZW_ACCESS_BAD_BOUNDS;
}

static enum zw_access bind_in(struct zw_qp *qp, const void *pd,
			      struct zw_bound_sge *sge, u32 access)
{
	enum zw_access verdict;

	sge->mr = NULL;
	if (!sge->length)
		return ZW_ACCESS_OK;
	sge->mr = zw_host_mr_get(qp, sge->key);
	if (!sge->mr)
		return ZW_ACCESS_BAD_KEY;
	verdict = check(qp, pd, sge->mr, sge, access);
	if (verdict == ZW_ACCESS_BAD_BOUNDS && sge->mr->alias && sge->addr >= sge->mr->alias) {
		sge->addr -= sge->mr->alias;
		verdict = check(qp, pd, sge->mr, sge, access);
	}
	if (verdict != ZW_ACCESS_OK)
		zw_sge_release(sge);
	return verdict;
}

enum zw_access zw_sge_bind(struct zw_qp *qp, struct zw_bound_sge *sge, u32 access)
{
	return bind_in(qp, qp->pd, sge, access);
}

void zw_sge_release(struct zw_bound_sge *sge)
{
	if (sge->mr)
		zw_host_mr_put(sge->mr);
	sge->mr = NULL;
}

u8 zw_sges_bind(struct zw_qp *qp, const void *pd, struct zw_bound_sge *sges,
		u32 count, u32 access, u32 *length)
{
	u64 total = 0;
	u32 i;

	for (i = 0; i < count; i++) {
		sges[i].mr = NULL;
		total += sges[i].length;
	}
	if (total > ZW_MAX_MESSAGE)
		return ZW_LOCAL_LENGTH_ERROR;
	for (i = 0; i < count; i++) {
		if (bind_in(qp, pd, &sges[i], access) != ZW_ACCESS_OK) {
			zw_sges_release(sges, i);
			return ZW_LOCAL_PROTECTION_ERROR;
		}
	}
	*length = total;
	return ZW_SUCCESS;
}

void zw_sges_release(struct zw_bound_sge *sges, u32 count)
{
	while (count--)
		zw_sge_release(&sges[count]);
}

bool zw_sges_use(const struct zw_bound_sge *sges, u32 count,
		 const struct zw_mr *mr)
{
	while (count--)
		if (sges[count].mr == mr)
			return true;
	return false;
}

bool zw_sges_have_ended(const struct zw_bound_sge *sges, u32 count)
{
	while (count--) {
		struct zw_mr *mr = sges[count].mr;

		if (mr && mr->revocable && zw_host_mr_has_ended(mr))
			return true;
	}
	return false;
}
