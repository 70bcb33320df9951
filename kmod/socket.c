// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <net/ipv6.h>
#include <net/tcp.h>
#include <rdma/ib_addr.h>

#include "socket.h"

static int address_size(const struct sockaddr_storage *address)
{
	return rdma_addr_size((const struct sockaddr *)address);
}

/*
 * Not a "kernel" socket: it acts for the program that asked, whose security
 * policy applies, and it must keep its namespace alive while TCP winds it up.
 */
static struct socket *create(struct net *net, int family)
{
	struct socket *sock;
	int err;

	if (family != AF_INET && family != AF_INET6)
		return ERR_PTR(-EAFNOSUPPORT);
	err = __sock_create(net, family, SOCK_STREAM, IPPROTO_TCP, &sock, 0);
	if (err)
		return ERR_PTR(err);
	sock_set_reuseaddr(sock->sk);
	tcp_sock_set_nodelay(sock->sk);
	return sock;
}

static int bind_to(struct socket *sock, struct sockaddr_storage address)
{
	return kernel_bind(sock, (struct sockaddr *)&address,
			   address_size(&address));
}

static struct socket *dial(struct net *net, const struct sockaddr_storage *local,
			   struct sockaddr_storage remote)
{
	struct socket *sock = create(net, remote.ss_family);
	int err;

	if (IS_ERR(sock))
		return sock;
	err = bind_to(sock, *local) ?:
	      kernel_connect(sock, (struct sockaddr *)&remote,
			     address_size(&remote), O_NONBLOCK);
	if (!err || err == -EINPROGRESS)
		return sock;
	sock_release(sock);
	return ERR_PTR(err);
}

struct socket *zwk_socket_connect(struct net *net,
				  const struct sockaddr_storage *local,
				  const struct sockaddr_storage *remote)
{
	struct socket *sock = dial(net, local, *remote);
	struct sockaddr_storage any_port = *local;

	if (sock != ERR_PTR(-EADDRINUSE) && sock != ERR_PTR(-EADDRNOTAVAIL))
		return sock;
	/* rdma_cm chose the port without asking TCP. Both families keep it here. */
	((struct sockaddr_in *)&any_port)->sin_port = 0;
	return dial(net, &any_port, *remote);
}

struct socket *zwk_socket_listen(struct net *net,
				 const struct sockaddr_storage *local,
				 bool v6only, int backlog)
{
	struct socket *sock = create(net, local->ss_family);
	int err;

	if (IS_ERR(sock))
		return sock;
	if (local->ss_family == AF_INET6)
		sock->sk->sk_ipv6only = v6only;
	err = bind_to(sock, *local) ?: kernel_listen(sock, backlog);
	if (!err)
		return sock;
	sock_release(sock);
	return ERR_PTR(err);
}

static void unmap(struct sockaddr_storage *address)
{
	struct sockaddr_in6 six = *(struct sockaddr_in6 *)address;

	if (six.sin6_family != AF_INET6 || !ipv6_addr_v4mapped(&six.sin6_addr))
		return;
	memset(address, 0, sizeof(*address));
	*(struct sockaddr_in *)address = (struct sockaddr_in) {
		.sin_family = AF_INET,
		.sin_port = six.sin6_port,
		.sin_addr.s_addr = six.sin6_addr.s6_addr32[3],
	};
}

int zwk_socket_names(struct socket *sock, struct sockaddr_storage *local,
		     struct sockaddr_storage *remote)
{
	if (kernel_getsockname(sock, (struct sockaddr *)local) < 0 ||
	    kernel_getpeername(sock, (struct sockaddr *)remote) < 0)
		return -ECONNRESET;
	unmap(local);
	unmap(remote);
	return 0;
}

/* The first bytes on a socket always fit, unless memory has run out. */
int zwk_socket_send_startup(struct socket *sock, u8 *frame, u32 len)
{
	struct msghdr msg = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_EOR };
	struct kvec vec = { frame, len };
	int sent = kernel_sendmsg(sock, &msg, &vec, 1, len);

	if (sent == len)
		return 0;
	return sent < 0 && sent != -EAGAIN ? sent : -ENOMEM;
}

int zwk_socket_read_startup(struct socket *sock, struct zw_startup *peer)
{
	int result = ZW_STARTUP_MORE;

	while (result == ZW_STARTUP_MORE) {
		struct kvec vec = { peer->frame + peer->received,
				    zw_startup_wanted(peer) };
		struct msghdr msg = {};
		int got = kernel_recvmsg(sock, &msg, &vec, 1, vec.iov_len,
					 MSG_DONTWAIT);

		if (got == -EAGAIN)
			break;
		if (got <= 0)
			return got ?: -ECONNRESET;
		result = zw_startup_received(peer, got);
	}
	return result;
}
