// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Makes the next task that drops a reference to a GID lose its CPU just before. */
#include <linux/delay.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <rdma/ib_cache.h>

#define STALL_MS	2000

static atomic_t claimed;
static bool over;
module_param(over, bool, 0444);
MODULE_PARM_DESC(over, "Whether the task has dropped its reference");

static void put_late(const struct ib_gid_attr *attr)
{
	msleep(STALL_MS);
	rdma_put_gid_attr(attr);
	WRITE_ONCE(over, true);
}

/* A probe may not sleep, so it sends the task to a function that may. */
static int divert(struct kprobe *probe, struct pt_regs *regs)
{
	if (atomic_xchg(&claimed, 1))
		return 0;
	instruction_pointer_set(regs, (unsigned long)put_late);
	return 1;
}

/* Without this, the probe may become a jump, which ignores the new address. */
static void keep_unoptimized(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

static struct kprobe probe = {
	.symbol_name = "rdma_put_gid_attr",
	.pre_handler = divert,
	.post_handler = keep_unoptimized,
};

static int __init stall_init(void)
{
	return register_kprobe(&probe);
}

static void __exit stall_exit(void)
{
	unregister_kprobe(&probe);
	synchronize_rcu_tasks();
}

module_init(stall_init);
module_exit(stall_exit);

MODULE_DESCRIPTION("Widens a race of device removal, for zwarp's tests");
MODULE_LICENSE("Dual BSD/GPL");
