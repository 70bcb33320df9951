// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Loading and unloading. */
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <rdma/rdma_netlink.h>

#include "kmod/base/crc.h"
#include "kmod/base/pools.h"
#include "kmod/diag/trace.h"
#include "kmod/mem/mr.h"
#include "kmod/net/netns.h"
#include "kmod/tcp/conn.h"
#include "kmod/verbs/link.h"

static char *netdev;
module_param(netdev, charp, 0444);
MODULE_PARM_DESC(netdev, "Network interfaces to make iWARP links on, such as eth0,eth1");

static char *roce;
module_param(roce, charp, 0444);
MODULE_PARM_DESC(roce, "Network interfaces to make RoCE links on");

static const struct zwk_cache_type cache_types[ZWK_KINDS] __initconst = {
	[ZWK_QP] = { "zwarp_qp", sizeof(struct zwk_qp) },
	[ZWK_MR] = { "zwarp_mr", sizeof(struct zwk_mr) },
	[ZWK_BINDING] = { "zwarp_binding", sizeof(struct zwk_region) },
	[ZWK_CONN] = { "zwarp_conn", sizeof(struct zwk_conn) },
	[ZWK_ZC] = { "zwarp_zc", sizeof(struct zwk_zc) },
	[ZWK_FAULT] = { "zwarp_fault", sizeof(struct zwk_odp_fault) },
};

static int __init add_named(const char *name, bool as_roce)
{
	struct net_device *ndev;
	int err;

	ndev = dev_get_by_name(current->nsproxy->net_ns, name);
	/* The manual's word for the default, unless an interface has that name. */
	if (!ndev && !strcasecmp(name, "none"))
		return 0;
	if (!ndev) {
		pr_err("%s=: there is no network interface named \"%s\"\n",
		       as_roce ? "roce" : "netdev", name);
		return -ENODEV;
	}
	err = zwk_link_add("zwarp%d", ndev, as_roce);
	dev_put(ndev);
	return err;
}

static int __init add_listed(const char *names, bool as_roce)
{
	char *list, *rest, *name;
	int err = 0;

	list = kstrdup(names ?: "", GFP_KERNEL);
	if (!list)
		return -ENOMEM;
	rest = list;
	while (!err && (name = strsep(&rest, ", \t\r\n")))
		if (*name)
			err = add_named(name, as_roce);
	kfree(list);
	return err;
}

static int __init zwk_init(void)
{
	int err;

	zwk_crc_init();
	zwk_trace_init();
	err = zwk_pools_init(cache_types) ?: zwk_netns_init(zwk_devices_remove_in);
	if (err)
		goto free_pools;
	err = zwk_links_init();
	if (err)
		goto leave_netns;
	/* rdma_cm prefers the older of two links on one interface. */
	err = add_listed(roce, true) ?: add_listed(netdev, false);
	if (err)
		goto remove_devices;
	return 0;

remove_devices:
	zwk_links_exit();
	if (ZWK_HAS_ODP)
		zwk_pagers_exit();
	zwk_sock_work_exit();
	zwk_owners_exit();
leave_netns:
	zwk_netns_exit();
free_pools:
	zwk_pools_exit();
	zwk_crc_exit();
	return err;
}

static void __exit zwk_exit(void)
{
	/* Takes every QP and listener with it; only faults and socket work outlive a device. */
	zwk_links_exit();
	if (ZWK_HAS_ODP)
		zwk_pagers_exit();
	zwk_sock_work_exit();
	zwk_owners_exit();
	zwk_netns_exit();
	zwk_pools_exit();
	zwk_crc_exit();
}

module_init(zwk_init);
module_exit(zwk_exit);

MODULE_DESCRIPTION("iWARP RDMA over kernel TCP");
MODULE_LICENSE("Dual BSD/GPL");
MODULE_ALIAS_RDMA_LINK("zwarp");
MODULE_ALIAS_RDMA_LINK("zwarp_roce");
/* Programs reach a device through these, and nothing else would load them. */
MODULE_SOFTDEP("pre: ib_uverbs rdma_ucm");
