// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * On-demand regions. Like an adapter, each has a table of the pages that its process has mapped,
 * which holds none of them. A fault fills it, in a worker (pager.c). Before the kernel unmaps,
 * moves, shares or cleans a page, a notifier takes it out, and so waits for any access.
 */
#include <linux/cred.h>
#include <linux/mmu_notifier.h>
#include <linux/sched/signal.h>

#include "kmod/base/compat.h"
#include "kmod/base/pools.h"
#include "kmod/mem/keys.h"
#include "kmod/mem/odp.h"

#define BATCH		32
#define WRITABLE_TAG	1

struct zwk_odp {
	struct kref refs;		/* the region's, and each fault's */
	struct mmu_interval_notifier notifier;
	struct zwk_pager *pager;
	const struct cred *cred;
	unsigned long start, count;	/* its first page's address, and how many it can have */

	rwlock_t lock;			/* read over each access, and written to change pages */
	atomic_t writers;
	struct xarray pages;

	spinlock_t faults_lock;
	struct list_head faults;
};

/* With bottom halves off, the rwlock's readers pass a waiting writer, and could for ever. */
static void lock_to_change(struct zwk_odp *odp) __acquires(&odp->lock)
{
	local_bh_disable();
	atomic_inc(&odp->writers);
	write_lock(&odp->lock);
}

static void unlock_changed(struct zwk_odp *odp) __releases(&odp->lock)
{
	write_unlock(&odp->lock);
	atomic_dec(&odp->writers);
	local_bh_enable();
}

/* Returns whether any are left. A page is good until the notifier returns. */
static bool forget_some(struct zwk_odp *odp, unsigned long *index, unsigned long last)
{
	for (int left = 16 * BATCH; left; left--) {
		if (!xa_find(&odp->pages, index, last, XA_PRESENT))
			return false;
		xa_erase_bh(&odp->pages, *index);
	}
	return true;
}

static bool invalidate(struct mmu_interval_notifier *notifier,
		       const struct mmu_notifier_range *range, unsigned long sequence)
{
	struct zwk_odp *odp = container_of(notifier, struct zwk_odp, notifier);
	unsigned long index = PFN_DOWN(max(range->start, odp->start) - odp->start);
	bool more;

	do {
		lock_to_change(odp);
		mmu_interval_set_seq(notifier, sequence);
		more = forget_some(odp, &index, PFN_DOWN(range->end - 1 - odp->start));
		unlock_changed(odp);
		if (mmu_notifier_range_blockable(range))
			cond_resched();
	} while (more);
	return true;
}

static const struct mmu_interval_notifier_ops notifier_ops = {
	.invalidate = invalidate,
};

struct zwk_odp *zwk_odp_create(unsigned long start, u64 length)
{
	struct zwk_odp *odp;
	int err = -ENOMEM;

	/* Beyond, an address may be a tagged name for another, which the notifier would not use. */
	start = untagged_addr(start);
	if (start >= TASK_SIZE_MAX)
		return ERR_PTR(-EFAULT);
	odp = kzalloc(sizeof(*odp), GFP_KERNEL_ACCOUNT);
	if (!odp)
		return ERR_PTR(err);
	kref_init(&odp->refs);
	odp->start = start & PAGE_MASK;
	odp->count = PFN_UP(offset_in_page(start) + min_t(u64, length, TASK_SIZE_MAX - start));
	rwlock_init(&odp->lock);
	xa_init_flags(&odp->pages, XA_FLAGS_LOCK_BH | XA_FLAGS_ACCOUNT);
	spin_lock_init(&odp->faults_lock);
	INIT_LIST_HEAD(&odp->faults);
	odp->pager = zwk_pager_get();
	if (!odp->pager)
		goto free;
	err = mmu_interval_notifier_insert(&odp->notifier, current->mm, odp->start,
					   odp->count << PAGE_SHIFT, &notifier_ops);
	if (!err) {
		odp->cred = get_current_cred();
		return odp;
	}

	zwk_pager_put(odp->pager);
free:
	kfree(odp);
	return ERR_PTR(err);
}

static void free_odp(struct kref *refs)
{
	struct zwk_odp *odp = container_of(refs, struct zwk_odp, refs);

	mmu_interval_notifier_remove(&odp->notifier);
	xa_destroy(&odp->pages);
	put_cred(odp->cred);
	zwk_pager_put(odp->pager);
	kfree(odp);
}

void zwk_odp_destroy(struct zwk_odp *odp)
{
	struct zwk_odp_fault *fault;

	spin_lock_bh(&odp->faults_lock);
	list_for_each_entry(fault, &odp->faults, node)
		zwk_fault_cancel(&fault->fault);
	spin_unlock_bh(&odp->faults_lock);
	kref_put(&odp->refs, free_odp);
}

static bool has_page(struct zwk_odp *odp, unsigned long index, bool write)
{
	void *entry = xa_load(&odp->pages, index);

	return write ? xa_pointer_tag(entry) == WRITABLE_TAG : entry != NULL;
}

bool zwk_odp_enter(struct zwk_odp *odp, u64 offset, u32 len, bool write)
{
	atomic_cond_read_relaxed(&odp->writers, !VAL);
	read_lock_bh(&odp->lock);
	for (u64 index = PFN_DOWN(offset); index <= PFN_DOWN(offset + len - 1); index++) {
		if (!has_page(odp, index, write)) {
			read_unlock_bh(&odp->lock);
			return false;
		}
	}
	__release(&odp->lock);
	return true;
}

void *zwk_odp_map(struct zwk_odp *odp, u64 offset)
{
	struct page *page = xa_untag_pointer(xa_load(&odp->pages, PFN_DOWN(offset)));

	lockdep_assert_held_read(&odp->lock);
	return page_address(page) + offset_in_page(offset);
}

void zwk_odp_leave(struct zwk_odp *odp)
{
	__acquire(&odp->lock);
	read_unlock_bh(&odp->lock);
}

/* Returns how many are in the table now, or -ENOMEM if the first needs room there. */
static long note_pages(struct zwk_odp *odp, unsigned long first, struct page **pages, long count,
		       bool write)
{
	lockdep_assert_held_write(&odp->lock);
	for (long i = 0; i < count; i++) {
		void *entry = write ? xa_tag_pointer(pages[i], WRITABLE_TAG) : pages[i];

		if (!has_page(odp, first + i, write) &&
		    xa_is_err(xa_store_bh(&odp->pages, first + i, entry, GFP_NOWAIT | __GFP_NOWARN)))
			return i ?: -ENOMEM;
	}
	return count;
}

/* Returns how many pages it has brought in, which may be none, or an errno. */
static long fault_batch(struct zwk_odp *odp, unsigned long first, long count, unsigned int flags)
{
	struct mm_struct *mm = odp->notifier.mm;
	struct page *pages[BATCH];
	unsigned long sequence;
	int locked = 1;
	long noted = 0;

	if (first >= odp->count)
		return -EFAULT;
	if (mmap_read_lock_killable(mm))
		return -EINTR;
	/* Not before the lock, since whoever has it may well be unmapping something. */
	sequence = mmu_interval_read_begin(&odp->notifier);
	count = zwk_get_user_pages(mm, odp->start + (first << PAGE_SHIFT),
				   min_t(unsigned long, count, odp->count - first), flags, pages,
				   &locked);
	if (locked)
		mmap_read_unlock(mm);
	if (count <= 0)
		return count ?: -EFAULT;

	lock_to_change(odp);
	if (!mmu_interval_read_retry(&odp->notifier, sequence))
		noted = note_pages(odp, first, pages, count, flags & FOLL_WRITE);
	unlock_changed(odp);
	while (count--)
		put_page(pages[count]);
	return noted < 0 ? xa_reserve_bh(&odp->pages, first, GFP_KERNEL) : noted;
}

static int fault_range(struct zwk_odp *odp, unsigned long index, unsigned long end,
		       unsigned int flags)
{
	long batch = BATCH;

	while (index < end && !fatal_signal_pending(current)) {
		long done = fault_batch(odp, index, min_t(unsigned long, batch, end - index), flags);

		if (done == -EFAULT && (flags & FOLL_NOFAULT))
			done = 1;
		if (done < 0)
			return done;
		/* Any change in the region spoils a batch, so in a busy one only short ones pass. */
		batch = done ? min(2 * batch, (long)BATCH) : max(batch / 2, 1L);
		index += done;
		cond_resched();
	}
	return 0;
}

static int run_fault(struct zwk_fault *base)
{
	struct zwk_odp_fault *fault = container_of(base, struct zwk_odp_fault, fault);
	unsigned long ahead = fault->first + fault->needed;
	int err = fault_range(fault->odp, fault->first, ahead, fault->flags);

	if (!err)
		fault_range(fault->odp, ahead, fault->first + fault->wanted, fault->flags);
	return err;
}

static void free_fault(struct kref *refs)
{
	kmem_cache_free(zwk_caches[ZWK_FAULT], container_of(refs, struct zwk_odp_fault, refs));
}

static void retire_fault(struct zwk_fault *base)
{
	struct zwk_odp_fault *fault = container_of(base, struct zwk_odp_fault, fault);
	struct zwk_odp *odp = fault->odp;

	spin_lock_bh(&odp->faults_lock);
	list_del(&fault->node);
	spin_unlock_bh(&odp->faults_lock);
	kref_put(&fault->refs, free_fault);
	kref_put(&odp->refs, free_odp);
}

static unsigned long pages_spanned(u64 offset, u64 len)
{
	return PFN_UP(offset_in_page(offset) + len);
}

static struct zwk_odp_fault *new_fault(struct zwk_odp *odp, u64 offset, u32 len, gfp_t gfp)
{
	struct zwk_odp_fault *fault = kmem_cache_zalloc(zwk_caches[ZWK_FAULT], gfp);

	if (!fault)
		return NULL;
	fault->fault.run = run_fault;
	fault->fault.finish = retire_fault;
	fault->fault.cred = odp->cred;
	kref_init(&fault->refs);
	fault->odp = odp;
	fault->first = PFN_DOWN(offset);
	fault->needed = pages_spanned(offset, len);
	fault->wanted = fault->needed;
	return fault;
}

/* The caller holds the region, so that it cannot be destroyed meanwhile. Failure frees @fault. */
static bool start_fault(struct zwk_odp_fault *fault, struct zwk_qp *qp)
{
	struct zwk_odp *odp = fault->odp;
	bool started;

	/* The worker takes this lock before it drops its references. */
	spin_lock_bh(&odp->faults_lock);
	started = zwk_fault_start(&fault->fault, odp->pager, qp);
	if (started) {
		kref_get(&odp->refs);
		if (!fault->fault.background)
			kref_get(&fault->refs);
		list_add(&fault->node, &odp->faults);
	}
	spin_unlock_bh(&odp->faults_lock);
	if (!started)
		kref_put(&fault->refs, free_fault);
	return started;
}

struct zwk_odp_fault *zwk_odp_fault(struct zwk_odp *odp, struct zwk_qp *qp, u64 offset, u32 len,
				    u32 ahead, bool write)
{
	struct zwk_odp_fault *fault = new_fault(odp, offset, len, GFP_ATOMIC | __GFP_NOWARN);

	if (!fault)
		return NULL;
	fault->wanted = pages_spanned(offset, (u64)len + ahead);
	fault->flags = write ? FOLL_WRITE : 0;
	return start_fault(fault, qp) ? fault : NULL;
}

void zwk_odp_fault_put(struct zwk_odp_fault *fault)
{
	zwk_fault_cancel(&fault->fault);
	kref_put(&fault->refs, free_fault);
}

/* Returns NULL if there is nothing to wait for. */
static struct zwk_odp_fault *start_prefetch(struct zwk_region *region, const struct ib_sge *sge,
					    unsigned int flags, bool background)
{
	struct zwk_odp *odp = region->odp;
	struct zwk_odp_fault *fault;

	if (!sge->length)
		return NULL;
	fault = new_fault(odp, sge->addr - region->origin, sge->length, GFP_KERNEL);
	if (!fault)
		return ERR_PTR(-ENOMEM);
	fault->flags = flags;
	fault->fault.background = background;
	if (!start_fault(fault, NULL))
		return ERR_PTR(-ENOMEM);
	return background ? NULL : fault;
}

/* A device cannot go while one of its verbs is under way. */
static int await(struct zwk_device *device, struct zwk_odp_fault *fault)
{
	long left;
	int err;

	do
		left = wait_for_completion_killable_timeout(&fault->fault.done, HZ / 10);
	while (!left && !READ_ONCE(device->gone));
	err = left > 0 ? READ_ONCE(fault->fault.status) : left ? -EINTR : -EIO;
	zwk_odp_fault_put(fault);
	return err == -ECANCELED ? -ENOENT : err;
}

static int advise(struct ib_pd *ibpd, const struct ib_sge *sge, unsigned int flags,
		  bool background)
{
	struct zwk_device *device = zwk_device(ibpd->device);
	struct zw_mr *region = zwk_region_get(device, sge->lkey);
	int err = zw_mr_check_prefetch(region, ibpd, sge->addr, sge->length, flags & FOLL_WRITE);
	struct zwk_odp_fault *fault;

	fault = err ? ERR_PTR(err) : start_prefetch(zwk_region(region), sge, flags, background);
	/* Before the wait, which must not hold up deregistration. */
	if (region)
		zw_host_mr_put(region);
	return IS_ERR_OR_NULL(fault) ? PTR_ERR(fault) : await(device, fault);
}

int zwk_advise_mr(struct ib_pd *ibpd, enum ib_uverbs_advise_mr_advice advice, u32 flags,
		  struct ib_sge *sges, u32 count, struct uverbs_attr_bundle *attrs)
{
	unsigned int how = 0;

	if (advice == IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE)
		how = FOLL_WRITE;
	else if (advice == IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		how = FOLL_NOFAULT;
	else if (advice != IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH)
		return zwk_refuse(ibpd->device, -EOPNOTSUPP, "advice %u is not supported", advice);
	for (; count; count--, sges++) {
		int err = advise(ibpd, sges, how, !(flags & IB_UVERBS_ADVISE_MR_FLAG_FLUSH));

		if (err)
			return zwk_refuse(ibpd->device, err, "cannot prefetch %u bytes: %pe",
					  sges->length, ERR_PTR(err));
	}
	return 0;
}
