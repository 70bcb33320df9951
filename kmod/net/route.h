/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Keeps a device's traffic to its network interface, or within the host. */
#ifndef ZWK_NET_ROUTE_H
#define ZWK_NET_ROUTE_H

#include "kmod/net/sock.h"

/*
 * If packets from interface @ifindex and address @from to @to stay within the host, returns
 * the index of the interface that has @to. Otherwise 0.
 */
int zwk_route_within_host(struct net *net, int ifindex, const struct in6_addr *from,
			  const struct in6_addr *to);
/*
 * Where an IPv4 route is missing or prohibited, a bound socket takes its peer to be on the
 * link. This returns the errno that an unbound socket of the same owner would get, or 0.
 */
int zwk_route_check(const struct sock *sk, const struct in6_addr *from,
		    const struct sockaddr_storage *to);
/* Makes a route to another interface of this host fit for bound sockets. */
void zwk_route_steer(struct zwk_route *route);
/* Whether an accepted connection came in by this interface. If so, it is kept to it. */
bool zwk_route_claim(struct sock *sk, int ifindex, const struct sockaddr_storage *local,
		     const struct sockaddr_storage *remote);

#endif
