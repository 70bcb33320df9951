/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_NAMESPACE_H
#define ZWK_NAMESPACE_H

struct net;

/* Count a socket after it has been made, and until before it is released. */
void zwk_namespace_count(struct net *net, int change);

int zwk_namespaces_init(void);
void zwk_namespaces_exit(void);

#endif
