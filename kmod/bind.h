/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Taking the TCP port that rdma_cm has given out. */
#ifndef ZWK_BIND_H
#define ZWK_BIND_H

#include <linux/net.h>

/* After a failure the socket is fit only to be closed. */
int zwk_bind(struct socket *sock, struct sockaddr_storage address);
/* Whether rdma_cm may have chosen @port itself. */
bool zwk_port_is_ephemeral(struct net *net, u16 port);

#endif
