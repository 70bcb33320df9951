// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Memory windows. Each bind makes a new binding, which holds its region, so that a
 * message under way never sees its bounds change.
 */
#include "main.h"
#include "mr.h"
#include "qp.h"
#include "window.h"

struct zwk_window {
	struct list_head pd_node;
	struct rcu_head rcu;
	const void *domain;
	u32 index;
	bool tied;		/* type 2 */

	spinlock_t lock;	/* guards the next two */
	struct zwk_region __rcu *binding;
	bool freed;
};

struct zwk_region *zwk_window_binding(struct zwk_window *window)
{
	return rcu_dereference_check(window->binding,
				     lockdep_is_held(&window->lock));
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

static void replace(struct zwk_window *window, struct zwk_region *binding)
{
	struct zwk_region *old = rcu_replace_pointer(window->binding, binding,
						     lockdep_is_held(&window->lock));

	if (!old)
		return;
	zwk_region_end(old);
	atomic_dec(&zwk_mr_of(old->core.parent)->windows);
	zw_host_mr_put(&old->core);
}

static struct zwk_region *make_binding(struct zw_qp *core,
				       const struct zwk_window *window,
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
			    &req->binding, window->tied) ||
	    !atomic_inc_unless_negative(&zwk_mr_of(parent)->windows))
		goto free;
	binding->pages = zwk_region(parent)->pages;
	binding->origin = zwk_region(parent)->origin -
			  (req->remote_addr - binding->core.base);
	binding->key = window->index << ZW_KEY_SHIFT | req->binding.key;
	refcount_set(&binding->refs, 1);
	spin_lock_init(&binding->lock);
	return binding;

free:
	kmem_cache_free(zwk_caches[ZWK_BINDING], binding);
put:
	zw_host_mr_put(parent);
	return NULL;
}

static bool bind(struct zw_qp *core, struct zwk_window *window,
		 const struct zw_request *req)
{
	struct zwk_region *binding = NULL;

	if (window->freed || (window->tied && zwk_window_binding(window)))
		return false;
	if (window->tied || req->binding.length) {
		binding = make_binding(core, window, req);
		if (!binding)
			return false;
	}
	replace(window, binding);
	zwk_qp_of(core)->has_windows |= window->tied;
	return true;
}

bool zwk_window_bind(struct zwk_window *window, struct zw_qp *core,
		     const struct zw_request *req)
{
	bool done;

	if (window->domain != core->pd)
		return false;
	spin_lock_bh(&window->lock);
	done = bind(core, window, req);
	spin_unlock_bh(&window->lock);
	return done;
}

/* Anything but a tied window is shared by its domain's QPs, so no peer may end it. */
bool zwk_window_invalidate(struct zwk_window *window, const struct zw_qp *core,
			   u32 key, bool by_peer)
{
	struct zwk_region *binding;
	bool done;

	if (window->domain != core->pd || !window->tied)
		return false;
	spin_lock_bh(&window->lock);
	binding = zwk_window_binding(window);
	if (binding)
		done = binding->key == key && (!by_peer || binding->core.only == core);
	else
		done = !by_peer;
	if (done)
		replace(window, NULL);
	spin_unlock_bh(&window->lock);
	return done;
}

void zwk_windows_untie(struct zwk_qp *qp)
{
	struct zwk_pd *pd = zwk_pd(qp->ib->pd);
	struct zwk_region *binding;
	struct zwk_window *window;

	if (!qp->has_windows)
		return;
	mutex_lock(&pd->lock);
	list_for_each_entry(window, &pd->windows, pd_node) {
		spin_lock_bh(&window->lock);
		binding = zwk_window_binding(window);
		if (binding && binding->core.only == &qp->core)
			replace(window, NULL);
		spin_unlock_bh(&window->lock);
	}
	mutex_unlock(&pd->lock);
}

int zwk_alloc_window(struct ib_mw *ibmw, struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(ibmw->device);
	struct zwk_pd *pd = zwk_pd(ibmw->pd);
	struct zwk_window *window;
	int err;

	err = zwk_check_udata(&device->ib, udata, 0) ?:
	      zwk_device_charge(&device->ib, &device->windows, ZW_MAX_MW,
				"memory windows", false);
	if (err)
		return err;
	window = kzalloc(sizeof(*window), GFP_KERNEL_ACCOUNT);
	err = window ? zwk_reserve_random(&device->regions, &window->index) :
		       -ENOMEM;
	if (err) {
		kfree(window);
		atomic_dec(&device->windows);
		return err;
	}

	window->domain = &pd->ib;
	window->tied = ibmw->type == IB_MW_TYPE_2;
	spin_lock_init(&window->lock);
	container_of(ibmw, struct zwk_window_handle, ib)->window = window;
	ibmw->rkey = zwk_first_key(window->index);
	mutex_lock(&pd->lock);
	list_add(&window->pd_node, &pd->windows);
	mutex_unlock(&pd->lock);
	xa_store(&device->regions, window->index,
		 xa_tag_pointer(window, ZWK_WINDOW_TAG), GFP_KERNEL);
	return 0;
}

int zwk_dealloc_window(struct ib_mw *ibmw)
{
	struct zwk_window *window =
		container_of(ibmw, struct zwk_window_handle, ib)->window;
	struct zwk_device *device = zwk_device(ibmw->device);
	struct zwk_pd *pd = zwk_pd(ibmw->pd);

	zwk_pd_stop_if_dead(pd);
	xa_erase(&device->regions, window->index);
	spin_lock_bh(&window->lock);
	window->freed = true;
	replace(window, NULL);
	spin_unlock_bh(&window->lock);

	mutex_lock(&pd->lock);
	list_del(&window->pd_node);
	mutex_unlock(&pd->lock);
	kfree_rcu(window, rcu);
	atomic_dec(&device->windows);
	return 0;
}
