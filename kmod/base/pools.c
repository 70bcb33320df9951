// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "kmod/base/pools.h"

struct kmem_cache *zwk_caches[ZWK_KINDS];
struct workqueue_struct *zwk_user_wq, *zwk_ulp_wq, *zwk_cm_wq, *zwk_paging_wq;

int __init zwk_pools_init(const struct zwk_cache_type *types)
{
	unsigned int flags = WQ_UNBOUND | WQ_MEM_RECLAIM;

	for (int kind = 0; kind < ZWK_KINDS; kind++) {
		zwk_caches[kind] = kmem_cache_create(types[kind].name, types[kind].size, 0,
						     SLAB_HWCACHE_ALIGN | SLAB_ACCOUNT, NULL);
		if (!zwk_caches[kind])
			return -ENOMEM;
	}
	zwk_user_wq = alloc_workqueue("zwarp", flags | WQ_HIGHPRI | WQ_SYSFS, 0);
	zwk_ulp_wq = alloc_workqueue("zwarp_kernel", flags | WQ_HIGHPRI | WQ_SYSFS, 0);
	zwk_cm_wq = alloc_workqueue("zwarp_cm", flags, 0);
	zwk_paging_wq = alloc_workqueue("zwarp_paging", WQ_UNBOUND, 0);
	return zwk_user_wq && zwk_ulp_wq && zwk_cm_wq && zwk_paging_wq ? 0 : -ENOMEM;
}

void zwk_pools_exit(void)
{
	struct workqueue_struct *queues[] = { zwk_paging_wq, zwk_cm_wq, zwk_ulp_wq, zwk_user_wq };

	for (int i = 0; i < ARRAY_SIZE(queues); i++)
		if (queues[i])
			destroy_workqueue(queues[i]);
	/* The last zero-copy send drops the module from within a callback of ours. */
	synchronize_rcu();
	/* QPs and MRs are freed after a grace period. */
	rcu_barrier();
	for (int kind = 0; kind < ZWK_KINDS; kind++)
		kmem_cache_destroy(zwk_caches[kind]);
}
