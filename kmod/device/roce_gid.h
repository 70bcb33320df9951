/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_DEVICE_ROCE_GID_H
#define ZWK_DEVICE_ROCE_GID_H

#include "kmod/device/gid.h"

/* Each queues the device's gids.work, which holds no reference. */
int zwk_add_gid(const struct ib_gid_attr *attr, void **context);
int zwk_del_gid(const struct ib_gid_attr *attr, void **context);
/* During registration, once ib_core has entered the addresses that there are. */
void zwk_roce_gids_filled(struct zwk_device *device);

#endif
