// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Protection domains and pinned memory regions.
 *
 * A key is 24 random bits that index the device's table, and 8 more. A region is
 * found under RCU and then counted. Only a QP's engine does that, so once the key
 * is gone, locking each QP of the domain finds every lasting reference.
 */
#include <rdma/ib_umem.h>

#include "engine.h"
#include "main.h"
#include "mr.h"

#define KEY_SHIFT	8
#define RIGHTS		(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | \
			 IB_ACCESS_REMOTE_READ)
/* Programs ask for these out of habit; they grant nothing here. */
#define HARMLESS	(IB_ACCESS_REMOTE_ATOMIC | IB_ACCESS_MW_BIND | \
			 IB_ACCESS_HUGETLB | IB_ACCESS_OPTIONAL)

static_assert(ZW_LOCAL_WRITE == IB_ACCESS_LOCAL_WRITE);
static_assert(ZW_REMOTE_WRITE == IB_ACCESS_REMOTE_WRITE);
static_assert(ZW_REMOTE_READ == IB_ACCESS_REMOTE_READ);

int zwk_alloc_pd(struct ib_pd *ibpd, struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(ibpd->device);
	struct zwk_pd *pd = zwk_pd(ibpd);

	mutex_init(&pd->lock);
	INIT_LIST_HEAD(&pd->qps);
	return zwk_check_udata(&device->ib, udata, 0) ?:
	       zwk_device_charge(&device->ib, &device->pds, ZWK_MAX_PD, "PDs");
}

int zwk_dealloc_pd(struct ib_pd *ibpd, struct ib_udata *udata)
{
	atomic_dec(&zwk_device(ibpd->device)->pds);
	return 0;
}

static int pin(struct zwk_mr *mr, struct ib_device *ibdev, u64 start,
	       u64 length, int access)
{
	struct sg_page_iter iter;
	struct page **next;

	mr->umem = ib_umem_get(ibdev, start, length, access);
	if (PTR_ERR(mr->umem) == -ENOMEM)
		return zwk_refuse(ibdev, -ENOMEM,
				  "cannot lock %llu bytes: is ulimit -l too low?",
				  length);
	if (IS_ERR(mr->umem))
		return PTR_ERR(mr->umem);

	mr->pages = kvmalloc_array(ib_umem_num_pages(mr->umem),
				   sizeof(*mr->pages), GFP_KERNEL_ACCOUNT);
	if (!mr->pages) {
		ib_umem_release(mr->umem);
		return -ENOMEM;
	}
	next = mr->pages;
	for_each_sgtable_page(&mr->umem->sgt_append.sgt, &iter, 0)
		*next++ = sg_page_iter_page(&iter);
	return 0;
}

static void unpin(struct zwk_mr *mr)
{
	kvfree(mr->pages);
	ib_umem_release(mr->umem);
}

static int check_region(struct ib_device *ibdev, u64 start, u64 length,
			u64 iova, int access)
{
	if (access & ~(RIGHTS | HARMLESS))
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "access flags %#x are not supported", access);
	if (!length || length > ZWK_MAX_MR_SIZE || iova + (length - 1) < iova ||
	    offset_in_page(iova) != offset_in_page(start))
		return zwk_refuse(ibdev, -EINVAL,
				  "a region of %llu bytes at %#llx is not possible",
				  length, iova);
	return 0;
}

struct ib_mr *zwk_reg_mr(struct ib_pd *ibpd, u64 start, u64 length, u64 iova,
			 int access, struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(ibpd->device);
	struct zwk_mr *mr;
	u32 index;
	int err;

	err = zwk_check_udata(&device->ib, udata, 0) ?:
	      check_region(&device->ib, start, length, iova, access) ?:
	      zwk_device_charge(&device->ib, &device->mrs, ZWK_MAX_MR, "MRs");
	if (err)
		return ERR_PTR(err);
	err = -ENOMEM;
	mr = kmem_cache_zalloc(zwk_caches[ZWK_MR], GFP_KERNEL);
	if (!mr)
		goto uncharge;
	err = pin(mr, &device->ib, start, length, access);
	if (err)
		goto free;
	err = zwk_reserve_random(&device->regions, &index);
	if (err)
		goto unpin;

	mr->region = (struct zw_region) {
		.domain = ibpd,
		.base = iova,
		.length = length,
		.rights = access & RIGHTS,
	};
	mr->ib.lkey = index << KEY_SHIFT | get_random_u8();
	mr->ib.rkey = mr->ib.lkey;
	refcount_set(&mr->refs, 1);
	init_completion(&mr->unused);
	xa_store(&device->regions, index, mr, GFP_KERNEL);
	return &mr->ib;

unpin:
	unpin(mr);
free:
	kmem_cache_free(zwk_caches[ZWK_MR], mr);
uncharge:
	atomic_dec(&device->mrs);
	return ERR_PTR(err);
}

static void recall(struct zwk_mr *mr)
{
	struct zwk_pd *pd = zwk_pd(mr->ib.pd);
	struct zwk_qp *qp;

	mutex_lock(&pd->lock);
	list_for_each_entry(qp, &pd->qps, pd_node) {
		if (!refcount_read(&mr->refs))
			break;
		zwk_engine_revoke(qp, &mr->region);
	}
	mutex_unlock(&pd->lock);
}

static void free_mr(struct rcu_head *rcu)
{
	kmem_cache_free(zwk_caches[ZWK_MR], container_of(rcu, struct zwk_mr, rcu));
}

int zwk_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata)
{
	struct zwk_mr *mr = container_of(ibmr, struct zwk_mr, ib);
	struct zwk_device *device = zwk_device(ibmr->device);

	xa_erase(&device->regions, ibmr->lkey >> KEY_SHIFT);
	if (!refcount_dec_and_test(&mr->refs)) {
		recall(mr);
		/* A QP of another domain holds it just long enough to see that. */
		wait_for_completion(&mr->unused);
	}
	unpin(mr);
	call_rcu(&mr->rcu, free_mr);
	atomic_dec(&device->mrs);
	return 0;
}

struct zw_region *zw_host_region_get(struct zw_qp *core, u32 key)
{
	struct zwk_mr *mr;

	rcu_read_lock();
	mr = xa_load(&zwk_qp_of(core)->device->regions, key >> KEY_SHIFT);
	if (mr && (mr->ib.lkey != key || !refcount_inc_not_zero(&mr->refs)))
		mr = NULL;
	rcu_read_unlock();
	return mr ? &mr->region : NULL;
}

void zw_host_region_put(struct zw_region *region)
{
	struct zwk_mr *mr = container_of(region, struct zwk_mr, region);

	if (refcount_dec_and_test(&mr->refs))
		complete(&mr->unused);
}

/* Every region here is shared by its domain's QPs, so no peer may end it. */
bool zw_host_invalidate(struct zw_qp *core, u32 key)
{
	return false;
}
