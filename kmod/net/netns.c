// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Notices that a network namespace has been deleted.
 *
 * Our sockets hold their namespace, which is what makes it safe for TCP to wind them
 * up after we have gone. So the kernel neither removes it nor says anything. When they
 * are all that holds it, its devices are removed, and that closes them.
 */
#include <net/netns/generic.h>

#include "kmod/base/compat.h"
#include "kmod/net/netns.h"

struct namespace {
	struct net *net;
	struct delayed_work watch;
	spinlock_t lock;	/* guards sockets */
	unsigned int sockets;
};

static unsigned int namespace_id;
static void (*remove_devices)(const struct net *net);

static void watch_later(struct namespace *space)
{
	queue_delayed_work(system_power_efficient_wq, &space->watch,
			   round_jiffies_relative(HZ));
}

void zwk_netns_count(struct net *net, int change)
{
	struct namespace *space;

	if (net_eq(net, &init_net))
		return;
	space = net_generic(net, namespace_id);
	spin_lock(&space->lock);
	if (!space->sockets)
		watch_later(space);
	space->sockets += change;
	spin_unlock(&space->lock);
}

static void watch(struct work_struct *item)
{
	struct namespace *space = container_of(item, struct namespace, watch.work);

	spin_lock(&space->lock);
	if (space->sockets) {
		if (ns_ref_read(space->net) == space->sockets)
			remove_devices(space->net);
		watch_later(space);
	}
	spin_unlock(&space->lock);
}

static int __net_init namespace_init(struct net *net)
{
	struct namespace *space = net_generic(net, namespace_id);

	space->net = net;
	spin_lock_init(&space->lock);
	INIT_DELAYED_WORK(&space->watch, watch);
	return 0;
}

static void __net_exit namespace_exit(struct net *net)
{
	struct namespace *space = net_generic(net, namespace_id);

	cancel_delayed_work_sync(&space->watch);
}

static struct pernet_operations namespace_ops = {
	.init = namespace_init,
	.exit = namespace_exit,
	.id = &namespace_id,
	.size = sizeof(struct namespace),
};

int zwk_netns_init(void (*remove)(const struct net *net))
{
	remove_devices = remove;
	return register_pernet_subsys(&namespace_ops);
}

void zwk_netns_exit(void)
{
	unregister_pernet_subsys(&namespace_ops);
}
