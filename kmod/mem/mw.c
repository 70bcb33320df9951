// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Memory windows. Each bind makes a new binding, which holds its region, so that a
 * message under way never sees its bounds change.
 */
#include "kmod/base/pools.h"
#include "kmod/mem/mr.h"
#include "kmod/mem/mw.h"
#include "kmod/qp.h"

struct zwk_mw {
	struct list_head pd_node;
	struct rcu_head rcu;
	const void *pd;
	u32 index;
	bool type2;		/* type 2 */

	spinlock_t lock;	/* guards the next two */
	struct zwk_region __rcu *binding;
	bool freed;
};

struct zwk_region *zwk_mw_binding(struct zwk_mw *mw)
{
	return rcu_dereference_check(mw->binding,
				     lockdep_is_held(&mw->lock));
}

static void free_binding(struct rcu_head *rcu)
{
	kmem_cache_free(zwk_caches[ZWK_BINDING],
			container_of(rcu, struct zwk_region, rcu));
}

void zwk_binding_free(struct zwk_region *binding)
{
	zw_host_mr_put(binding->core.parent);
	call_rcu(&binding->rcu, free_binding);
}

static void replace(struct zwk_mw *mw, struct zwk_region *binding)
{
	struct zwk_region *old = rcu_replace_pointer(mw->binding, binding,
						     lockdep_is_held(&mw->lock));

	if (!old)
		return;
	zwk_region_end(old);
	atomic_dec(&zwk_mr_of(old->core.parent)->mws);
	zw_host_mr_put(&old->core);
}

static struct zwk_region *make_binding(struct zw_qp *core,
				       const struct zwk_mw *mw,
				       const struct zw_request *req)
{
	struct zw_mr *parent = zw_host_mr_get(core, req->binding.lkey);
	struct zwk_region *binding;

	if (!parent)
		return NULL;
	binding = kmem_cache_zalloc(zwk_caches[ZWK_BINDING],
				    GFP_ATOMIC | __GFP_NOWARN);
	if (!binding)
		goto put;
	/* No window is bindable, so the parent is then a registered region. */
	if (!zw_mw_describe(&binding->core, core, parent, req->remote_addr,
			    &req->binding, mw->type2) ||
	    !atomic_inc_unless_negative(&zwk_mr_of(parent)->mws))
		goto free;
	binding->pages = zwk_region(parent)->pages;
	binding->odp = zwk_region(parent)->odp;
	binding->origin = zwk_region(parent)->origin -
			  (req->remote_addr - binding->core.base);
	binding->key = mw->index << ZW_KEY_SHIFT | req->binding.key;
	refcount_set(&binding->refs, 1);
	spin_lock_init(&binding->lock);
	return binding;

free:
	kmem_cache_free(zwk_caches[ZWK_BINDING], binding);
put:
	zw_host_mr_put(parent);
	return NULL;
}

static bool bind(struct zw_qp *core, struct zwk_mw *mw,
		 const struct zw_request *req)
{
	struct zwk_region *binding = NULL;

	if (mw->freed || (mw->type2 && zwk_mw_binding(mw)))
		return false;
	if (mw->type2 || req->binding.length) {
		binding = make_binding(core, mw, req);
		if (!binding)
			return false;
	}
	replace(mw, binding);
	zwk_qp_of(core)->has_mws |= mw->type2;
	return true;
}

bool zwk_mw_bind(struct zwk_mw *mw, struct zw_qp *core,
		 const struct zw_request *req)
{
	bool done;

	if (mw->pd != core->pd)
		return false;
	spin_lock_bh(&mw->lock);
	done = bind(core, mw, req);
	spin_unlock_bh(&mw->lock);
	return done;
}

/* Anything but a window of type 2 is shared by its PD's QPs, so no peer may end it. */
bool zwk_mw_invalidate(struct zwk_mw *mw, const struct zw_qp *core,
		       u32 key, bool by_peer)
{
	struct zwk_region *binding;
	bool done;

	if (mw->pd != core->pd || !mw->type2)
		return false;
	spin_lock_bh(&mw->lock);
	binding = zwk_mw_binding(mw);
	if (binding)
		done = binding->key == key && (!by_peer || binding->core.only == core);
	else
		done = !by_peer;
	if (done)
		replace(mw, NULL);
	spin_unlock_bh(&mw->lock);
	return done;
}

void zwk_mw_invalidate_for_qp(struct zwk_qp *qp)
{
	struct zwk_pd *pd = zwk_pd(qp->ib->pd);
	struct zwk_region *binding;
	struct zwk_mw *mw;

	if (!qp->has_mws)
		return;
	mutex_lock(&pd->lock);
	list_for_each_entry(mw, &pd->mws, pd_node) {
		spin_lock_bh(&mw->lock);
		binding = zwk_mw_binding(mw);
		if (binding && binding->core.only == &qp->core)
			replace(mw, NULL);
		spin_unlock_bh(&mw->lock);
	}
	mutex_unlock(&pd->lock);
}

int zwk_alloc_mw(struct ib_mw *ibmw, struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(ibmw->device);
	struct zwk_pd *pd = zwk_pd(ibmw->pd);
	struct zwk_mw *mw;
	int err;

	err = zwk_check_udata(&device->ib, udata, 0) ?:
	      zwk_device_charge(&device->ib, &device->mws, ZW_MAX_MW,
				"memory windows", false);
	if (err)
		return err;
	mw = kzalloc(sizeof(*mw), GFP_KERNEL_ACCOUNT);
	err = mw ? zwk_reserve_random(&device->regions, &mw->index) :
		       -ENOMEM;
	if (err) {
		kfree(mw);
		atomic_dec(&device->mws);
		return err;
	}

	mw->pd = &pd->ib;
	mw->type2 = ibmw->type == IB_MW_TYPE_2;
	spin_lock_init(&mw->lock);
	container_of(ibmw, struct zwk_mw_handle, ib)->mw = mw;
	ibmw->rkey = zwk_first_key(mw->index);
	mutex_lock(&pd->lock);
	list_add(&mw->pd_node, &pd->mws);
	mutex_unlock(&pd->lock);
	xa_store(&device->regions, mw->index,
		 xa_tag_pointer(mw, ZWK_MW_TAG), GFP_KERNEL);
	return 0;
}

void zwk_mw_free(struct ib_mw *ibmw)
{
	struct zwk_mw *mw =
		container_of(ibmw, struct zwk_mw_handle, ib)->mw;
	struct zwk_device *device = zwk_device(ibmw->device);
	struct zwk_pd *pd = zwk_pd(ibmw->pd);

	xa_erase(&device->regions, mw->index);
	spin_lock_bh(&mw->lock);
	mw->freed = true;
	replace(mw, NULL);
	spin_unlock_bh(&mw->lock);

	mutex_lock(&pd->lock);
	list_del(&mw->pd_node);
	mutex_unlock(&pd->lock);
	kfree_rcu(mw, rcu);
	atomic_dec(&device->mws);
}
