/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_VERBS_LINK_H
#define ZWK_VERBS_LINK_H

#include <linux/netdevice.h>

int zwk_link_add(const char *name, struct net_device *netdev, bool roce);
int zwk_links_init(void);
void zwk_links_exit(void);

#endif
