/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* TCP sockets, up to the end of MPA start-up. Nothing here blocks on a peer. */
#ifndef ZWK_SOCKET_H
#define ZWK_SOCKET_H

#include <linux/net.h>
#include <linux/socket.h>

#include "../core/startup.h"

struct socket *zwk_socket_connect(struct net *net,
				  const struct sockaddr_storage *local,
				  const struct sockaddr_storage *remote);
struct socket *zwk_socket_listen(struct net *net,
				 const struct sockaddr_storage *local,
				 bool v6only, int backlog);
/* IPv4 addresses come in their own form, also from an IPv6 socket. */
int zwk_socket_names(struct socket *sock, struct sockaddr_storage *local,
		     struct sockaddr_storage *remote);

int zwk_socket_send_startup(struct socket *sock, u8 *frame, u32 len);
/* Returns an enum zw_startup_result, or an errno if the connection has ended. */
int zwk_socket_read_startup(struct socket *sock, struct zw_startup *peer);

#endif
