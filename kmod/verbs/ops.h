/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_VERBS_OPS_H
#define ZWK_VERBS_OPS_H

struct net_device;

int zwk_device_add(const char *name, struct net_device *netdev);
int zwk_devices_init(void);
void zwk_devices_exit(void);

#endif
