// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Makes one mistake for lockdep to report, and one for KASAN. Neither does harm. */
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/slab.h>

static DEFINE_MUTEX(one);
static DEFINE_MUTEX(other);

static void take_both(struct mutex *first, struct mutex *second)
{
	mutex_lock(first);
	mutex_lock(second);
	mutex_unlock(second);
	mutex_unlock(first);
}

static int __init faulty_init(void)
{
	char *freed = kzalloc(64, GFP_KERNEL);

	if (!freed)
		return -ENOMEM;

	/* First, because a report of KASAN's turns lockdep off. */
	take_both(&one, &other);
	take_both(&other, &one);

	kfree(freed);
	OPTIMIZER_HIDE_VAR(freed);
	pr_info("faulty: read %d\n", freed[0]);
	return 0;
}
module_init(faulty_init);

MODULE_DESCRIPTION("Provokes the reports that zwarp's tests rely on");
MODULE_LICENSE("Dual BSD/GPL");
