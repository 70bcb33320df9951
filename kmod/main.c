// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Loading and unloading. */
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <rdma/rdma_netlink.h>

#include "crc.h"
#include "link.h"
#include "main.h"
#include "mr.h"
#include "namespace.h"
#include "qp.h"
#include "trace.h"

static char *netdev;
module_param(netdev, charp, 0444);
MODULE_PARM_DESC(netdev, "Network interfaces to make devices on, such as eth0,eth1");

struct kmem_cache *zwk_caches[ZWK_KINDS];
struct workqueue_struct *zwk_engine_queue, *zwk_kernel_queue;

static void destroy_caches(void)
{
	int kind;

	/* QPs and MRs are freed after a grace period. */
	rcu_barrier();
	for (kind = 0; kind < ZWK_KINDS; kind++)
		kmem_cache_destroy(zwk_caches[kind]);
}

static int __init create_caches(void)
{
	static const struct {
		const char *name;
		unsigned int size;
	} kinds[ZWK_KINDS] = {
		[ZWK_QP] = { "zwarp_qp", sizeof(struct zwk_qp) },
		[ZWK_MR] = { "zwarp_mr", sizeof(struct zwk_mr) },
		[ZWK_BINDING] = { "zwarp_binding", sizeof(struct zwk_region) },
		[ZWK_LINK] = { "zwarp_link", sizeof(struct zwk_link) },
		[ZWK_LOAN] = { "zwarp_loan", sizeof(struct zwk_loan) },
	};
	int kind;

	for (kind = 0; kind < ZWK_KINDS; kind++) {
		zwk_caches[kind] = kmem_cache_create(kinds[kind].name,
						     kinds[kind].size, 0,
						     SLAB_HWCACHE_ALIGN |
						     SLAB_ACCOUNT, NULL);
		if (!zwk_caches[kind])
			return -ENOMEM;
	}
	return 0;
}

static int __init create_queues(void)
{
	unsigned int flags = WQ_UNBOUND | WQ_HIGHPRI | WQ_MEM_RECLAIM | WQ_SYSFS;

	zwk_engine_queue = alloc_workqueue("zwarp", flags, 0);
	if (!zwk_engine_queue)
		return -ENOMEM;
	zwk_kernel_queue = alloc_workqueue("zwarp_kernel", flags, 0);
	if (zwk_kernel_queue)
		return 0;
	destroy_workqueue(zwk_engine_queue);
	return -ENOMEM;
}

static void destroy_queues(void)
{
	destroy_workqueue(zwk_kernel_queue);
	destroy_workqueue(zwk_engine_queue);
}

static int __init add_named(const char *name)
{
	struct net_device *ndev;
	int err;

	ndev = dev_get_by_name(current->nsproxy->net_ns, name);
	/* The manual's word for the default, unless an interface has that name. */
	if (!ndev && !strcasecmp(name, "none"))
		return 0;
	if (!ndev) {
		pr_err("netdev=: there is no network interface named \"%s\"\n",
		       name);
		return -ENODEV;
	}
	err = zwk_device_add("zwarp%d", ndev);
	dev_put(ndev);
	return err;
}

static int __init add_listed(void)
{
	char *list, *rest, *name;
	int err = 0;

	list = kstrdup(netdev ?: "", GFP_KERNEL);
	if (!list)
		return -ENOMEM;
	rest = list;
	while (!err && (name = strsep(&rest, ", \t\r\n")))
		if (*name)
			err = add_named(name);
	kfree(list);
	return err;
}

static int __init zwk_init(void)
{
	int err;

	zwk_crc_init();
	zwk_trace_init();
	err = create_caches() ?: create_queues();
	if (err)
		goto free_caches;
	err = zwk_namespaces_init();
	if (err)
		goto free_queues;
	err = zwk_tasks_init();
	if (err)
		goto leave_namespaces;
	err = zwk_devices_init();
	if (err)
		goto stop_tasks;
	err = add_listed();
	if (err)
		goto remove_devices;
	return 0;

remove_devices:
	zwk_devices_exit();
stop_tasks:
	zwk_tasks_exit();
	zwk_owners_exit();
leave_namespaces:
	zwk_namespaces_exit();
free_queues:
	destroy_queues();
free_caches:
	destroy_caches();
	zwk_crc_exit();
	return err;
}

static void __exit zwk_exit(void)
{
	/* Takes every QP and listener with it; only tasks outlive a device. */
	zwk_devices_exit();
	zwk_tasks_exit();
	zwk_owners_exit();
	zwk_namespaces_exit();
	destroy_queues();
	/* The last loan drops the module from within a callback of ours. */
	synchronize_rcu();
	destroy_caches();
	zwk_crc_exit();
}

module_init(zwk_init);
module_exit(zwk_exit);

MODULE_DESCRIPTION("iWARP RDMA over kernel TCP");
MODULE_LICENSE("Dual BSD/GPL");
MODULE_ALIAS_RDMA_LINK("zwarp");
/* Programs reach a device through these, and nothing else would load them. */
MODULE_SOFTDEP("pre: ib_uverbs rdma_ucm");
