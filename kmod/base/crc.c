// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Picks the faster CRC32c at load. The kernel's uses the CPU's instruction,
 * which an emulator runs several times slower than the core's table.
 */
#include <crypto/hash.h>
#include <linux/ktime.h>
#include <linux/mm.h>

#include "core/crc32c.h"
#include "core/host.h"
#include "kmod/base/crc.h"

#define TRIALS		8
/* Below this the call costs more than the sum. */
#define KERNEL_MIN	64

static struct crypto_shash *kernel_hash __read_mostly;

static u32 kernel_crc32c(u32 crc, const void *data, size_t len)
{
	SHASH_DESC_ON_STACK(desc, kernel_hash);
	u32 *state = shash_desc_ctx(desc);

	desc->tfm = kernel_hash;
	*state = crc;
	crypto_shash_update(desc, data, len);
	return *state;
}

u32 zw_host_crc32c(u32 crc, const void *data, size_t len)
{
	if (kernel_hash && len >= KERNEL_MIN)
		return kernel_crc32c(crc, data, len);
	return zw_crc32c(crc, data, len);
}

static u64 __init best_time(u32 (*sum)(u32, const void *, size_t),
			    const void *page, u32 *result)
{
	u64 best = U64_MAX;
	int trial;

	*result = ZW_CRC_SEED;
	for (trial = 0; trial < TRIALS; trial++) {
		u64 start = ktime_get_ns();

		*result = sum(*result, page, PAGE_SIZE);
		best = min(best, ktime_get_ns() - start);
	}
	return best;
}

void __init zwk_crc_init(void)
{
	const void *page = page_address(ZERO_PAGE(0));
	struct crypto_shash *hash;
	u32 theirs, ours;

	zw_crc32c_init();
	hash = crypto_alloc_shash("crc32c", 0, 0);
	if (IS_ERR(hash))
		return;
	kernel_hash = hash;
	/* Comparing the sums also proves that its state is the bare CRC. */
	if (best_time(kernel_crc32c, page, &theirs) >
	    best_time(zw_crc32c, page, &ours) || theirs != ours)
		zwk_crc_exit();
}

void zwk_crc_exit(void)
{
	if (kernel_hash)
		crypto_free_shash(kernel_hash);
	kernel_hash = NULL;
}
