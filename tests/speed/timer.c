// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Times zwarp.ko's CRC32c when it is loaded. It is linked with the same files,
 * so it chooses among the same routines in the same way.
 */
#include <linux/ktime.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/vmalloc.h>

#include "../core/crc32c.h"
#include "../core/host.h"
#include "../kmod/base/crc.h"

#define DURATION_US	(300 * USEC_PER_MSEC)

static unsigned int size;
module_param(size, uint, 0444);
MODULE_PARM_DESC(size, "Bytes in a message, a multiple of the page size");

static unsigned long long bytes_per_second;
module_param(bytes_per_second, ullong, 0444);
MODULE_PARM_DESC(bytes_per_second, "The result");

static u64 __init speed(const u8 *message)
{
	ktime_t start = ktime_get();
	u32 crc = ZW_CRC_SEED;
	u64 bytes = 0, elapsed;
	unsigned int at;

	do {
		/* Registered memory is summed a page at a time too. */
		for (at = 0; at < size; at += PAGE_SIZE)
			crc = zw_host_crc32c(crc, message + at, PAGE_SIZE);
		bytes += size;
		cond_resched();
		elapsed = ktime_us_delta(ktime_get(), start);
	} while (elapsed < DURATION_US);
	return div64_u64(bytes * USEC_PER_SEC, elapsed);
}

static int __init timer_load(void)
{
	u8 *message;

	if (!size || !PAGE_ALIGNED(size))
		return -EINVAL;
	message = vmalloc(size);
	if (!message)
		return -ENOMEM;
	get_random_bytes(message, size);
	zwk_crc_init();
	bytes_per_second = speed(message);
	zwk_crc_exit();
	vfree(message);
	return 0;
}

static void __exit timer_unload(void)
{
}

module_init(timer_load);
module_exit(timer_unload);
MODULE_DESCRIPTION("Times zwarp's CRC32c");
MODULE_LICENSE("Dual BSD/GPL");
