/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* TCP sockets, up to the end of MPA start-up. Nothing here blocks on a peer. */
#ifndef ZWK_NET_SOCK_H
#define ZWK_NET_SOCK_H

#include <linux/in6.h>
#include <linux/net.h>
#include <linux/socket.h>

#include "kmod/net/owner.h"

/* Room for "[address]:port". */
#define ZWK_ENDPOINT_TEXT	56

struct zwk_route {
	struct net *net;
	struct sockaddr_storage local, remote;
	int ifindex;		/* of the interface to leave by */
	u8 traffic_class;
	bool looped;		/* connect the socket to itself */
};

/* Where a socket listens. */
struct zwk_bind_address {
	struct net *net;
	struct sockaddr_storage address;
	int ifindex;		/* 0 for every interface */
	bool v6only;
};

bool zwk_bind_address_equal(const struct zwk_bind_address *one,
			    const struct zwk_bind_address *other);
/* @ifindex is the scope of a link-local address. */
void zwk_sock_address(struct sockaddr_storage *to, const struct in6_addr *gid,
		      u16 port, int ifindex);
struct in6_addr zwk_sock_gid(const struct sockaddr_storage *address);
u16 zwk_sock_port(const struct sockaddr_storage *address);
void zwk_sock_set_port(struct sockaddr_storage *address, u16 port);
void zwk_sock_text(char *to, const struct in6_addr *gid, u16 port);
int zwk_sock_option(struct socket *sock, int level, int name, int value);
void zwk_sock_set_class(struct socket *sock, u8 traffic_class);
void zwk_sock_bind_interface(struct sock *sk, int ifindex);
/* For both families, if the kernel has IPv6. Also makes UDP sockets. */
struct socket *zwk_sock_open(struct net *net, int type, int ifindex,
			     const struct zwk_owner *owner);
int zwk_sock_bind(struct socket *sock, struct sockaddr_storage address);
int zwk_sock_bind_any(struct socket *sock, u16 port);
/* Whether rdma_cm may have chosen @port itself. */
bool zwk_port_is_ephemeral(struct net *net, u16 port);

struct socket *zwk_sock_udp(const struct zwk_bind_address *where,
			    const struct zwk_owner *owner);
struct socket *zwk_sock_connect(const struct zwk_route *route,
				const struct zwk_owner *owner);
/* With @shared, the caller has a socket for every interface on that port already. */
struct socket *zwk_sock_listen(const struct zwk_bind_address *where, bool shared,
			       int backlog);
int zwk_sock_accept(struct socket *listener, struct socket **sock);
/* Makes an accepted socket the owner's, if that one may reach its peer. */
int zwk_sock_adopt(struct socket *sock, const struct zwk_owner *owner);
void zwk_sock_close(struct socket *sock);
/* IPv4 addresses come in their own form, also from an IPv6 socket. */
int zwk_sock_names(struct socket *sock, struct sockaddr_storage *local,
		   struct sockaddr_storage *remote);
/* These return a length or an errno. The address is for UDP, and may be NULL. */
int zwk_sock_send(struct socket *sock, const u8 *from, u32 len, struct sockaddr_storage *to);
int zwk_sock_recv(struct socket *sock, u8 *to, u32 len, struct sockaddr_storage *from);

#endif
