// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What the making of every kind of object has in common. */
#include <linux/random.h>

#include "compat.h"
#include "device.h"

int zwk_device_charge(struct ib_device *ibdev, atomic_t *count, int limit,
		      const char *what, bool kernel)
{
	if (atomic_inc_return(count) <= limit || kernel)
		return 0;
	atomic_dec(count);
	return zwk_refuse(ibdev, -ENOMEM, "already has %d %s", limit, what);
}

int zwk_check_udata(struct ib_device *ibdev, struct ib_udata *udata,
		    size_t known)
{
	if (udata && udata->inlen > known &&
	    !ib_is_udata_cleared(udata, known, udata->inlen - known))
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "the provider needs a newer module");
	return 0;
}

int zwk_respond(struct ib_udata *udata, void *resp, size_t size)
{
	if (!udata)
		return 0;
	if (udata->outlen < size)
		return -EINVAL;
	return ib_copy_to_udata(udata, resp, size);
}

int zwk_reserve_random(struct xarray *table, u32 *index)
{
	int err;

	do {
		*index = 2 + get_random_u32_below(0xffffff - 2);
		err = xa_insert(table, *index, NULL, GFP_KERNEL_ACCOUNT);
	} while (err == -EBUSY);
	return err;
}
