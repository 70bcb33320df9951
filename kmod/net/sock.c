// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <net/ip.h>
#include <net/ipv6.h>
#include <net/tcp.h>
#include <rdma/ib_addr.h>

#include "core/host.h"
#include "kmod/base/compat.h"
#include "kmod/net/netns.h"
#include "kmod/net/route.h"
#include "kmod/net/sock.h"

static int address_size(const struct sockaddr_storage *address)
{
	return rdma_addr_size((const struct sockaddr *)address);
}

bool zwk_bind_address_equal(const struct zwk_bind_address *one,
			    const struct zwk_bind_address *other)
{
	return net_eq(one->net, other->net) && one->ifindex == other->ifindex &&
	       one->v6only == other->v6only &&
	       !memcmp(&one->address, &other->address, address_size(&one->address));
}

void zwk_sock_address(struct sockaddr_storage *to, const struct in6_addr *gid,
		      u16 port, int ifindex)
{
	memset(to, 0, sizeof(*to));
	if (ipv6_addr_v4mapped(gid))
		*(struct sockaddr_in *)to = (struct sockaddr_in) {
			.sin_family = AF_INET,
			.sin_port = htons(port),
			.sin_addr.s_addr = gid->s6_addr32[3],
		};
	else
		*(struct sockaddr_in6 *)to = (struct sockaddr_in6) {
			.sin6_family = AF_INET6,
			.sin6_port = htons(port),
			.sin6_addr = *gid,
			.sin6_scope_id = ipv6_iface_scope_id(gid, ifindex),
		};
}

struct in6_addr zwk_sock_gid(const struct sockaddr_storage *address)
{
	struct in6_addr gid;

	if (address->ss_family == AF_INET6)
		return ((const struct sockaddr_in6 *)address)->sin6_addr;
	ipv6_addr_set_v4mapped(((const struct sockaddr_in *)address)->sin_addr.s_addr,
			       &gid);
	return gid;
}

/* Both families keep the port in the same place. */
u16 zwk_sock_port(const struct sockaddr_storage *address)
{
	return ntohs(((const struct sockaddr_in *)address)->sin_port);
}

void zwk_sock_set_port(struct sockaddr_storage *address, u16 port)
{
	((struct sockaddr_in *)address)->sin_port = htons(port);
}

void zwk_sock_text(char *to, const struct in6_addr *gid, u16 port)
{
	struct sockaddr_storage address;

	zwk_sock_address(&address, gid, port, 0);
	snprintf(to, ZWK_ENDPOINT_TEXT, "%pISpc", &address);
}

int zwk_sock_option(struct socket *sock, int level, int name, int value)
{
	return sock->ops->setsockopt(sock, level, name, KERNEL_SOCKPTR(&value),
				     sizeof(value));
}

void zwk_sock_set_class(struct socket *sock, u8 traffic_class)
{
	ip_sock_set_tos(sock->sk, traffic_class);
	if (sock->sk->sk_family == AF_INET6)
		zwk_sock_option(sock, SOL_IPV6, IPV6_TCLASS, traffic_class);
}

/* To change a binding takes a capability, which the program need not have. */
void zwk_sock_bind_interface(struct sock *sk, int ifindex)
{
	const struct cred *own = override_creds(zwk_owner_cred(&zwk_kernel_owner));

	sock_bindtoindex(sk, ifindex, true);
	revert_creds(own);
}

/*
 * Not a "kernel" socket: it acts for its owner, whose security policy applies, and it
 * must keep its namespace alive while TCP winds it up.
 */
static struct socket *create(struct net *net, int family, int type, int ifindex,
			     const struct cred *cred)
{
	const struct cred *own;
	struct socket *sock;
	int err;

	if (family != AF_INET && family != AF_INET6)
		return ERR_PTR(-EAFNOSUPPORT);
	own = override_creds(cred);
	err = __sock_create(net, family, type, 0, &sock, 0);
	revert_creds(own);
	if (err)
		return ERR_PTR(err);
	zwk_netns_count(net, 1);
	zwk_sock_bind_interface(sock->sk, ifindex);
	if (type == SOCK_STREAM)
		tcp_sock_set_nodelay(sock->sk);
	return sock;
}

static struct socket *create_at(const struct zwk_bind_address *where, int type,
				const struct cred *cred)
{
	struct socket *sock = create(where->net, where->address.ss_family, type,
				     where->ifindex, cred);

	if (!IS_ERR(sock) && where->address.ss_family == AF_INET6)
		sock->sk->sk_ipv6only = where->v6only;
	return sock;
}

static struct socket *adopt_new(const struct zwk_owner *owner, struct socket *sock)
{
	int err = IS_ERR(sock) ? 0 : zwk_owner_adopt(owner, sock, false);

	if (!err)
		return sock;
	zwk_sock_close(sock);
	return ERR_PTR(err);
}

struct socket *zwk_sock_udp(const struct zwk_bind_address *where,
			    const struct zwk_owner *owner)
{
	return adopt_new(owner, create_at(where, SOCK_DGRAM, zwk_owner_cred(owner)));
}

int zwk_sock_accept(struct socket *listener, struct socket **sock)
{
	int err = kernel_accept(listener, sock, O_NONBLOCK);

	if (!err)
		zwk_netns_count(sock_net(listener->sk), 1);
	return err;
}

void zwk_sock_close(struct socket *sock)
{
	struct file *owners = sock->file;

	zwk_netns_count(sock_net(sock->sk), -1);
	sock_release(sock);
	/* With a file, that leaves the inode to it, but an owner's file has another. */
	if (owners) {
		iput(SOCK_INODE(sock));
		fput(owners);
	}
}

int zwk_sock_bind(struct socket *sock, struct sockaddr_storage address)
{
	return kernel_bind(sock, (void *)&address, address_size(&address));
}

struct socket *zwk_sock_open(struct net *net, int type, int ifindex,
			     const struct zwk_owner *owner)
{
	struct zwk_bind_address any = {
		.net = net,
		.address.ss_family = ipv6_mod_enabled() ? AF_INET6 : AF_INET,
		.ifindex = ifindex,
	};

	return adopt_new(owner, create_at(&any, type, zwk_owner_cred(owner)));
}

int zwk_sock_bind_any(struct socket *sock, u16 port)
{
	struct sockaddr_storage any = { .ss_family = sock->sk->sk_family };

	zwk_sock_set_port(&any, port);
	return zwk_sock_bind(sock, any);
}

static bool reserves_port(const struct sock *sk)
{
	int state = READ_ONCE(sk->sk_state);

	return state == TCP_LISTEN || (state == TCP_CLOSE && !sk->sk_reuse);
}

static bool shares_reserved_port(struct sock *sk)
{
	struct inet_hashinfo *table = sock_net(sk)->ipv4.tcp_death_row.hashinfo;
	u32 slot = inet_bhashfn(sock_net(sk), inet_sk(sk)->inet_num, table->bhash_size);
	bool reserved;

	spin_lock_bh(&table->bhash[slot].lock);
	reserved = zwk_any_bound(inet_csk(sk)->icsk_bind_hash, reserves_port);
	spin_unlock_bh(&table->bhash[slot].lock);
	return reserved;
}

/*
 * rdma_cm chooses ports from TCP's range without asking TCP, and the program has been
 * told its port before we hear of it. TCP will not bind a port that a connection has,
 * although it tells connections apart by both their ends. So we overrule it, unless the
 * port is a listener's, or has been bound for one.
 *
 * After a failure the socket is fit only to be closed.
 */
static int bind_anyway(struct socket *sock, struct sockaddr_storage address)
{
	int err = zwk_sock_bind(sock, address);

	if (err != -EADDRINUSE)
		return err;
	/* It stays set, because listening claims the port once more. */
	sock->sk->sk_reuse = SK_FORCE_REUSE;
	err = zwk_sock_bind(sock, address);
	return !err && shares_reserved_port(sock->sk) ? -EADDRINUSE : err;
}

bool zwk_port_is_ephemeral(struct net *net, u16 port)
{
	int low, high;

	inet_get_local_port_range(net, &low, &high);
	return port >= low && port <= high;
}

struct socket *zwk_sock_connect(const struct zwk_route *route,
				const struct zwk_owner *owner)
{
	struct sockaddr_storage local = route->local, remote = route->remote;
	struct in6_addr from = zwk_sock_gid(&local);
	struct socket *sock;
	int err;

	sock = create(route->net, remote.ss_family, SOCK_STREAM, route->ifindex,
		      zwk_owner_cred(owner));
	if (IS_ERR(sock))
		return sock;
	sock_set_reuseaddr(sock->sk);
	/* A port that connect() chooses can serve several destinations. */
	zwk_sock_option(sock, SOL_IP, IP_BIND_ADDRESS_NO_PORT, !route->looped);
	zwk_sock_set_class(sock, route->traffic_class);
	err = zwk_owner_adopt(owner, sock, true) ?: bind_anyway(sock, local) ?:
	      zwk_route_check(sock->sk, &from, &remote);
	/* TCP's simultaneous open then makes the socket its own peer. */
	if (route->looped) {
		remote = local;
		zwk_sock_set_port(&remote, inet_sk(sock->sk)->inet_num);
	}
	if (!err)
		err = kernel_connect(sock, (void *)&remote, address_size(&remote),
				     O_NONBLOCK);
	if (!err || err == -EINPROGRESS)
		return sock;
	zwk_sock_close(sock);
	return ERR_PTR(err);
}

struct socket *zwk_sock_listen(const struct zwk_bind_address *where, bool shared,
			       int backlog)
{
	struct socket *sock = create_at(where, SOCK_STREAM, current_cred());
	int err;

	if (IS_ERR(sock))
		return sock;
	/* A VRF has ports of its own, of which the other socket proves nothing. */
	sock->sk->sk_reuse = shared && !inet_sk_bound_l3mdev(sock->sk) ? SK_FORCE_REUSE :
									 SK_CAN_REUSE;
	err = bind_anyway(sock, where->address) ?: kernel_listen(sock, backlog);
	if (!err)
		return sock;
	zwk_sock_close(sock);
	return ERR_PTR(err);
}

static void unmap(struct sockaddr_storage *address)
{
	struct sockaddr_in6 six = *(struct sockaddr_in6 *)address;

	if (six.sin6_family == AF_INET6 && ipv6_addr_v4mapped(&six.sin6_addr))
		zwk_sock_address(address, &six.sin6_addr, ntohs(six.sin6_port), 0);
}

int zwk_sock_names(struct socket *sock, struct sockaddr_storage *local,
		   struct sockaddr_storage *remote)
{
	if (kernel_getsockname(sock, (struct sockaddr *)local) < 0 ||
	    kernel_getpeername(sock, (struct sockaddr *)remote) < 0)
		return -ECONNRESET;
	unmap(local);
	unmap(remote);
	return 0;
}

int zwk_sock_adopt(struct socket *sock, const struct zwk_owner *owner)
{
	struct sockaddr_storage local, remote;
	struct in6_addr from;
	int err = zwk_owner_adopt(owner, sock, false) ?: zwk_sock_names(sock, &local, &remote);

	if (err)
		return err;
	from = zwk_sock_gid(&local);
	return zwk_route_check(sock->sk, &from, &remote);
}

int zwk_sock_send(struct socket *sock, const u8 *from, u32 len, struct sockaddr_storage *to)
{
	struct msghdr msg = {
		.msg_name = to,
		.msg_namelen = to ? address_size(to) : 0,
		.msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_EOR,
	};

	return kernel_sendmsg(sock, &msg, &(struct kvec){ (void *)from, len }, 1, len);
}

int zwk_sock_recv(struct socket *sock, u8 *to, u32 len, struct sockaddr_storage *from)
{
	struct msghdr msg = { .msg_name = from };

	return kernel_recvmsg(sock, &msg, &(struct kvec){ to, len }, 1, len, MSG_DONTWAIT);
}

int zw_host_startup_send(void *socket, const u8 *from, u32 len)
{
	struct socket *sock = socket;
	int sent, state = inet_sk_state_load(sock->sk);

	if (state == TCP_SYN_SENT || (state == TCP_SYN_RECV && !tcp_passive_fastopen(sock->sk)))
		return -EAGAIN;
	if (state == TCP_CLOSE)
		return sock_error(sock->sk) ?: -ECONNRESET;

	/* The first bytes on a socket always fit, unless memory has run out. */
	sent = zwk_sock_send(sock, from, len, NULL);
	if (sent == len)
		return 0;
	/* Another frame would pass for the rest of this one. */
	if (sent > 0)
		kernel_sock_shutdown(sock, SHUT_WR);
	return sent < 0 && sent != -EAGAIN ? sent : -ENOMEM;
}

int zw_host_startup_recv(void *sock, u8 *to, u32 len)
{
	return zwk_sock_recv(sock, to, len, NULL);
}
