// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A process's memory regions, and the kernel's DMA region. */
#include <rdma/ib_umem.h>

#include "kmod/base/pools.h"
#include "kmod/mem/mr.h"

#define ACCESS_FLAGS		(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | \
			 IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_ATOMIC | \
			 IB_ACCESS_MW_BIND)
/* Hints, which change nothing here. */
#define HARMLESS	(IB_ACCESS_HUGETLB | IB_ACCESS_OPTIONAL)

static_assert(ZW_LOCAL_WRITE == IB_ACCESS_LOCAL_WRITE);
static_assert(ZW_REMOTE_WRITE == IB_ACCESS_REMOTE_WRITE);
static_assert(ZW_REMOTE_READ == IB_ACCESS_REMOTE_READ);
static_assert(ZW_REMOTE_ATOMIC == IB_ACCESS_REMOTE_ATOMIC);
static_assert(ZW_BINDABLE == IB_ACCESS_MW_BIND);
static_assert(ZW_ZERO_BASED == IB_ZERO_BASED);
static_assert(ZW_ON_DEMAND == IB_ACCESS_ON_DEMAND);

static int pin(struct zwk_mr *mr, struct ib_device *ibdev, u64 start,
	       u64 length, int access)
{
	struct ib_umem *umem = ib_umem_get_va(ibdev, start, length, access);
	struct sg_page_iter iter;
	struct page **next;

	if (PTR_ERR(umem) == -ENOMEM || PTR_ERR(umem) == -EPERM)
		return zwk_refuse(ibdev, PTR_ERR(umem),
				  "cannot lock %llu bytes: is ulimit -l too low?",
				  length);
	if (IS_ERR(umem))
		return zwk_refuse(ibdev, PTR_ERR(umem),
				  "cannot register %llu bytes, which may be unmapped or read-only: %pe",
				  length, umem);
	mr->umem = umem;

	next = kvmalloc_array(ib_umem_num_pages(umem), sizeof(*next),
			      GFP_KERNEL_ACCOUNT);
	if (!next)
		return -ENOMEM;
	mr->region.pages = next;
	for_each_sgtable_page(&mr->umem->sgt_append.sgt, &iter, 0)
		*next++ = sg_page_iter_page(&iter);
	return 0;
}

static int follow(struct zwk_mr *mr, struct ib_device *ibdev, u64 start, u64 length)
{
	struct zwk_odp *odp = zwk_odp_create(start, length);

	if (IS_ERR(odp))
		return zwk_refuse(ibdev, PTR_ERR(odp), "cannot page %llu bytes on demand: %pe",
				  length, odp);
	mr->region.odp = odp;
	mr->region.core.on_demand = true;
	return 0;
}

static int check_region(struct ib_device *ibdev, u64 start, u64 length,
			u64 iova, int access)
{
	if (access & ~(ACCESS_FLAGS | HARMLESS | IB_ACCESS_ON_DEMAND))
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "access flags %#x are not supported", access);
	if (!zw_mr_is_possible(start, length, iova, access, PAGE_SIZE))
		return zwk_refuse(ibdev, -EINVAL,
				  "a region of %llu bytes at %#llx is not possible",
				  length, iova);
	return 0;
}

static int new_key(struct zwk_device *device, u32 *key)
{
	u32 index;
	int err = zwk_reserve_random(&device->regions, &index);

	*key = zwk_first_key(index);
	return err;
}

static struct zwk_mr *allocate(struct ib_pd *ibpd, u64 iova, u64 length, int access,
			       struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(ibpd->device);
	int err = zwk_device_charge(&device->ib, &device->mrs, ZW_MAX_MR, "MRs", !udata);
	struct zwk_mr *mr;

	if (err)
		return ERR_PTR(err);
	mr = kmem_cache_zalloc(zwk_caches[ZWK_MR], GFP_KERNEL);
	if (!mr) {
		atomic_dec(&device->mrs);
		return ERR_PTR(-ENOMEM);
	}
	mr->region.core = (struct zw_mr) {
		.pd = ibpd,
		.base = iova,
		.length = length,
		.access = access & ACCESS_FLAGS,
	};
	mr->region.origin = iova & PAGE_MASK;
	/* ib_core sets the type later; until then it must not pass for a fast MR. */
	mr->ib.type = IB_MR_TYPE_USER;
	mr->ib.iova = iova;
	mr->ib.length = length;
	mr->access = access;
	refcount_set(&mr->region.refs, 1);
	init_completion(&mr->unused);
	return mr;
}

static void free_mr(struct rcu_head *rcu)
{
	kmem_cache_free(zwk_caches[ZWK_MR],
			container_of(rcu, struct zwk_mr, region.rcu));
}

void zwk_mr_free(struct zwk_device *device, struct zwk_mr *mr)
{
	if (zwk_region_is_on_demand(&mr->region.core))
		zwk_odp_destroy(mr->region.odp);
	kvfree(mr->region.pages);
	ib_umem_release(mr->umem);
	call_rcu(&mr->region.rcu, free_mr);
	atomic_dec(&device->mrs);
}

/* Takes over @key from the region that has it, unless it is 0. Frees @mr on failure. */
static struct ib_mr *publish(struct zwk_device *device, struct zwk_mr *mr, u32 key)
{
	int err = key ? 0 : new_key(device, &key);

	if (err) {
		zwk_mr_free(device, mr);
		return ERR_PTR(err);
	}
	mr->region.key = key;
	mr->ib.lkey = key;
	mr->ib.rkey = key;
	xa_store(&device->regions, key >> ZW_KEY_SHIFT, &mr->region, GFP_KERNEL);
	/* Pairs with the read in zw_host_mr_get(). */
	smp_store_release(zwk_region_shortcut(device, key), &mr->region);
	return &mr->ib;
}

static struct ib_mr *create(struct ib_pd *ibpd, u64 start, u64 length, u64 iova,
			    int access, struct ib_udata *udata, u32 key)
{
	struct zwk_device *device = zwk_device(ibpd->device);
	struct zwk_mr *mr;
	int err;

	err = zwk_check_udata(&device->ib, udata, 0) ?:
	      check_region(&device->ib, start, length, iova, access);
	if (err)
		return ERR_PTR(err);
	mr = allocate(ibpd, iova, length, access, udata);
	if (IS_ERR(mr))
		return ERR_CAST(mr);
	mr->start = start;
	if (ZWK_HAS_ODP && (access & IB_ACCESS_ON_DEMAND))
		err = follow(mr, &device->ib, start, length);
	else
		err = pin(mr, &device->ib, start, length, access);
	if (!err)
		return publish(device, mr, key);
	zwk_mr_free(device, mr);
	return ERR_PTR(err);
}

/* A process cannot make a DMA handle on this device. */
struct ib_mr *zwk_reg_mr(struct ib_pd *ibpd, u64 start, u64 length, u64 iova,
			 int access, zwk_after_dmah(struct ib_udata *udata))
{
	return create(ibpd, start, length, iova, access, udata, 0);
}

/* Each kernel PD gets its own, so that no process's QP can use it. */
struct ib_mr *zwk_get_dma_mr(struct ib_pd *ibpd, int access)
{
	struct zwk_mr *mr = allocate(ibpd, 0, U64_MAX, access & ~IB_ACCESS_MW_BIND, NULL);

	if (IS_ERR(mr))
		return ERR_CAST(mr);
	mr->region.dma = true;
	return publish(zwk_device(ibpd->device), mr, 0);
}

int zwk_mr_forbid_mws(struct zwk_mr *mr)
{
	if (atomic_cmpxchg(&mr->mws, 0, -1) <= 0)
		return 0;
	return zwk_refuse(mr->ib.device, -EBUSY,
			  "a region still has windows bound to it");
}

/* ib_core puts the new region in the old one's place, and deregisters that. */
struct ib_mr *zwk_rereg_mr(struct ib_mr *ibmr, int flags, u64 start, u64 length,
			   u64 iova, int access, struct ib_pd *ibpd,
			   struct ib_udata *udata)
{
	struct zwk_mr *old = container_of(ibmr, struct zwk_mr, ib);
	int err = zwk_mr_forbid_mws(old);
	struct ib_mr *fresh;

	if (err)
		return ERR_PTR(err);
	if (!(flags & IB_MR_REREG_TRANS)) {
		start = old->start;
		length = old->region.core.length;
		iova = old->region.core.base;
	}
	if (!(flags & IB_MR_REREG_ACCESS))
		access = old->access;
	/* A key that a peer has been given must not come to name other memory. */
	fresh = create(ibpd, start, length, iova, access, udata,
		       flags & ~IB_MR_REREG_ACCESS ? 0 : old->region.key);
	if (IS_ERR(fresh))
		atomic_set(&old->mws, 0);
	return fresh;
}

bool zwk_mr_unpublish(struct zwk_mr *mr)
{
	struct zwk_device *device = zwk_device(mr->ib.device);

	cmpxchg(zwk_region_shortcut(device, mr->region.key), &mr->region, NULL);
	xa_cmpxchg(&device->regions, mr->region.key >> ZW_KEY_SHIFT, &mr->region, NULL, 0);
	return refcount_dec_and_test(&mr->region.refs);
}
