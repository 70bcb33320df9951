/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_DEVICE_IWARP_GID_H
#define ZWK_DEVICE_IWARP_GID_H

#include "kmod/device/gid.h"

void zwk_iwarp_gids_init(struct zwk_device *device);
/* Any context. Takes over a reference from zwk_device_get(). */
void zwk_iwarp_gids_refresh(struct zwk_device *device);
int zwk_query_gid(struct ib_device *ibdev, u32 port, int index,
		  union ib_gid *gid);

int zwk_gid_notifiers_init(void);
void zwk_gid_notifiers_exit(void);

#endif
