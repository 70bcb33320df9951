// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * rdma_cm chooses ports from TCP's range without asking TCP, and the program has been
 * told its port before we hear of it. TCP will not bind a port that a connection has,
 * although it tells connections apart by both their ends. So we overrule it, unless the
 * port is a listener's, or has been bound for one.
 */
#include <net/ip.h>
#include <rdma/ib_addr.h>

#include "bind.h"
#include "compat.h"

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

int zwk_bind(struct socket *sock, struct sockaddr_storage address)
{
	int size = rdma_addr_size_kss(&address);
	int err = kernel_bind(sock, (void *)&address, size);

	if (err != -EADDRINUSE)
		return err;
	/* It stays set, because listening claims the port once more. */
	sock->sk->sk_reuse = SK_FORCE_REUSE;
	err = kernel_bind(sock, (void *)&address, size);
	return !err && shares_reserved_port(sock->sk) ? -EADDRINUSE : err;
}

bool zwk_port_is_ephemeral(struct net *net, u16 port)
{
	int low, high;

	inet_get_local_port_range(net, &low, &high);
	return port >= low && port <= high;
}
