// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Sockets are bound to their device's interface. Such a socket reaches none of the host's
 * other interfaces, and such a listener cannot answer them. So a connection to one is made from
 * the very address that it is for.
 */
#include <net/ip6_route.h>
#include <net/l3mdev.h>
#include <net/route.h>

#include "kmod/net/route.h"

static int within_host_ipv4(struct net *net, int vrf, __be32 from, __be32 to)
{
	struct flowi4 flow = { .flowi4_oif = vrf, .saddr = from, .daddr = to };
	struct rtable *route = ip_route_output_key(net, &flow);
	int ifindex;

	if (IS_ERR(route))
		return 0;
	ifindex = route->rt_type == RTN_LOCAL ? route->rt_iif ?: route->dst.dev->ifindex : 0;
	ip_rt_put(route);
	return ifindex;
}

static int within_host_ipv6(struct net *net, int vrf, const struct in6_addr *from,
			    const struct in6_addr *to)
{
	struct flowi6 flow = { .flowi6_oif = vrf, .saddr = *from, .daddr = *to };
	struct rt6_info *route = container_of(ip6_route_output(net, NULL, &flow),
					      struct rt6_info, dst);
	int ifindex = route->rt6i_flags & RTF_LOCAL ? route->rt6i_idev->dev->ifindex : 0;

	ip6_rt_put(route);
	return ifindex;
}

int zwk_route_within_host(struct net *net, int ifindex, const struct in6_addr *from,
			  const struct in6_addr *to)
{
	int vrf = l3mdev_master_ifindex_by_index(net, ifindex);

	if (ipv6_addr_v4mapped(to))
		return within_host_ipv4(net, vrf, from->s6_addr32[3], to->s6_addr32[3]);
	/* Another interface's link-local address is on another link. */
	if (!IS_ENABLED(CONFIG_IPV6) || ipv6_iface_scope_id(to, ifindex))
		return 0;
	return within_host_ipv6(net, vrf, from, to);
}

int zwk_route_check(const struct sock *sk, const struct in6_addr *from,
		    const struct sockaddr_storage *to)
{
	const struct sockaddr_in *four = (const struct sockaddr_in *)to;
	struct flowi4 flow = {
		.flowi4_oif = l3mdev_master_ifindex_by_index(sock_net(sk), sk->sk_bound_dev_if),
		.flowi4_mark = sk->sk_mark,
		.flowi4_proto = sk->sk_protocol,
		.flowi4_uid = sk->sk_uid,
		.saddr = from->s6_addr32[3],
		.daddr = four->sin_addr.s_addr,
		.fl4_dport = four->sin_port,
		.fl4_sport = inet_sk(sk)->inet_sport,
	};
	struct rtable *route;

	if (to->ss_family != AF_INET)
		return 0;
	route = ip_route_output_key(sock_net(sk), &flow);
	if (IS_ERR(route))
		return PTR_ERR(route);
	ip_rt_put(route);
	return 0;
}

void zwk_route_steer(struct zwk_route *route)
{
	struct in6_addr from = zwk_sock_gid(&route->local), to = zwk_sock_gid(&route->remote);
	int theirs = zwk_route_within_host(route->net, route->ifindex, &from, &to);

	if (!theirs)
		return;
	if (theirs != zwk_route_within_host(route->net, route->ifindex, &from, &from))
		zwk_sock_address(&route->local, &to, zwk_sock_port(&route->local), theirs);
	route->ifindex = theirs;
}

bool zwk_route_claim(struct sock *sk, int ifindex, const struct sockaddr_storage *local,
		     const struct sockaddr_storage *remote)
{
	struct in6_addr from = zwk_sock_gid(local), to = zwk_sock_gid(remote);
	/* TCP leaves it where IP_PKTOPTIONS reads it. */
	int arrival = local->ss_family == AF_INET ? inet_sk(sk)->mc_index :
						    inet6_sk(sk)->mcast_oif;

	if (sk->sk_bound_dev_if)
		return sk->sk_bound_dev_if == ifindex;
	if (zwk_route_within_host(sock_net(sk), ifindex, &from, &to))
		return true;
	if (arrival == ifindex)
		zwk_sock_bind_interface(sk, ifindex);
	return arrival == ifindex;
}
