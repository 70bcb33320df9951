/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_NET_NETNS_H
#define ZWK_NET_NETNS_H

#include <net/net_namespace.h>

/* Count a socket after it has been made, and until before it is released. */
void zwk_netns_count(struct net *net, int change);

/* @remove is called for a deleted namespace, and may not sleep. */
int zwk_netns_init(void (*remove)(const struct net *net));
void zwk_netns_exit(void);

#endif
