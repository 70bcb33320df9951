// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "kmod/device/device.h"
#include "kmod/queue/ah.h"

int zwk_create_ah(struct ib_ah *ibah, struct rdma_ah_init_attr *init,
		  struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(ibah->device);
	struct zwk_ah *ah = zwk_ah(ibah);
	struct zwk_source local;
	struct in6_addr remote;

	ah->attr = *init->ah_attr;
	ah->attr.grh.sgid_attr = NULL;
	return zwk_check_udata(&device->ib, udata, 0) ?:
	       zwk_resolve_path(device, init->ah_attr, true, &local, &remote) ?:
	       zwk_device_charge(&device->ib, &device->ahs, ZW_MAX_AH,
				 "address handles", !udata);
}

int zwk_query_ah(struct ib_ah *ibah, struct rdma_ah_attr *attr)
{
	*attr = zwk_ah(ibah)->attr;
	return 0;
}

int zwk_destroy_ah(struct ib_ah *ibah, u32 flags)
{
	atomic_dec(&zwk_device(ibah->device)->ahs);
	return 0;
}
