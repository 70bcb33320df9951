// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Joins a connected socket to a QP, and parts them again. */
#include <net/tcp.h>

#include "core/qp_state.h"
#include "kmod/base/compat.h"
#include "kmod/base/pools.h"
#include "kmod/net/sock.h"
#include "kmod/sched/wake.h"
#include "kmod/tcp/conn.h"
#include "kmod/tcp/keepalive.h"

struct zwk_conn *zwk_conn_create(struct socket *sock)
{
	struct zwk_conn *conn;

	/* A BPF socket map has claimed the socket and its callbacks. */
	if (sock->sk->sk_user_data)
		return ERR_PTR(-EBUSY);
	conn = kmem_cache_zalloc(zwk_caches[ZWK_CONN], GFP_KERNEL);
	if (!conn)
		return ERR_PTR(-ENOMEM);
	conn->sock = sock;
	conn->sk = sock->sk;
	__skb_queue_head_init(&conn->rx.held);
	INIT_LIST_HEAD(&conn->framing.pages);
	INIT_LIST_HEAD(&conn->zc_list.list);
	conn->zc_list.copy_until = jiffies;
	return conn;
}

void zwk_conn_cancel(struct zwk_conn *conn)
{
	kmem_cache_free(zwk_caches[ZWK_CONN], conn);
}

void zwk_conn_free(struct zwk_conn *conn)
{
	zwk_tx_destroy(conn);
	zwk_sock_close(conn->sock);
	kmem_cache_free(zwk_caches[ZWK_CONN], conn);
}

/* Room to send, a change of state or an error: all but arriving data. */
static int socket_woke(wait_queue_entry_t *watch, unsigned int mode, int flags,
		       void *key)
{
	zwk_wake(container_of(watch, struct zwk_conn, watch)->qp);
	return 0;
}

/*
 * TCP announces neither an acknowledgement nor an out-of-order segment. But after each
 * it calls sk_write_space, for as long as the socket is marked as short of room.
 */
static void segment_came(struct sock *sk)
{
	struct zwk_qp *qp = sk->sk_user_data;

	if ((qp->core.negotiated.early && !RB_EMPTY_ROOT(&tcp_sk(sk)->out_of_order_queue)) ||
	    (zw_qp_awaits_tcp(&qp->core) && tcp_sk(sk)->snd_una != qp->conn->confirmed_seq) ||
	    (zwk_tx_pending(&qp->conn->tx) && sk_stream_is_writeable(sk)))
		zwk_wake(qp);
}

void zwk_conn_watch_segments(struct zwk_conn *conn)
{
	const struct zw_negotiated *negotiated = &conn->qp->core.negotiated;

	if ((negotiated->extension && !negotiated->early) ||
	    conn->sk->sk_write_space == segment_came)
		return;
	WRITE_ONCE(conn->sk->sk_write_space, segment_came);
	set_bit(SOCK_NOSPACE, &conn->sock->flags);
}

void zwk_conn_confirm(struct zwk_conn *conn)
{
	struct zw_qp *core = &conn->qp->core;
	u64 position = zw_tx_position(core);

	/* Our own reset has moved TCP's numbers. */
	if (conn->phase == ZWK_CONN_RESET)
		return;
	conn->confirmed_seq = tcp_sk(conn->sk)->snd_una;
	/* The start-up frame and a FIN may be among those bytes. */
	position -= min_t(u64, position, zw_host_tx_unacknowledged(core));
	zw_qp_confirm(core, min(position, zwk_zc_reap(conn)));
}

void zwk_conn_tune(struct zwk_conn *conn)
{
	int mbps = ib_rate_to_mbps(conn->qp->direct.av.static_rate);
	unsigned long rate = zw_qp_rate(&conn->qp->core, mbps);
	struct sock *sk = conn->sk;

	/* What SO_MAX_PACING_RATE does, with the lock in hand. */
	if (rate != ~0UL)
		cmpxchg(&sk->sk_pacing_status, SK_PACING_NONE, SK_PACING_NEEDED);
	WRITE_ONCE(sk->sk_max_pacing_rate, rate);
	WRITE_ONCE(sk->sk_pacing_rate, min(sk->sk_pacing_rate, rate));
}

void zwk_conn_attach(struct zwk_qp *qp, struct zwk_conn *conn,
		     const struct zw_negotiated *negotiated, void (*data_ready)(struct sock *sk))
{
	struct sock *sk = conn->sk;

	lockdep_assert_held(&qp->sched.lock);
	zwk_keepalive_init(conn, zw_stream_transport(&qp->core));
	lock_sock(sk);
	conn->qp = qp;
	/* Pairs with hold_socket(). */
	smp_store_release(&qp->conn, conn);
	zw_qp_start(&qp->core, negotiated);
	zwk_history_established(qp);
	zwk_wq_publish(qp, false);
	zwk_conn_tune(conn);

	/* We send from the receive callback, on whichever task it interrupts. */
	zwk_sock_use_own_frag(sk);
	conn->saved_data_ready = sk->sk_data_ready;
	sk->sk_user_data = qp;
	WRITE_ONCE(sk->sk_data_ready, data_ready);
	conn->saved_write_space = sk->sk_write_space;
	zwk_conn_watch_segments(conn);
	init_waitqueue_func_entry(&conn->watch, socket_woke);
	add_wait_queue(sk_sleep(sk), &conn->watch);
}

void zwk_conn_detach(struct zwk_qp *qp)
{
	struct zwk_conn *conn = qp->conn;
	struct sock *sk = conn->sk;

	lockdep_assert_held(&qp->sched.lock);
	/* TCP calls these under the lock that we hold. */
	WRITE_ONCE(sk->sk_write_space, conn->saved_write_space);
	WRITE_ONCE(sk->sk_data_ready, conn->saved_data_ready);
	sk->sk_user_data = NULL;
	remove_wait_queue(sk_sleep(sk), &conn->watch);
	zwk_keepalive_hand_over(conn);
	zwk_zc_abandon(conn);
	zwk_framing_free(&conn->framing);
	__skb_queue_purge(&conn->rx.held);
	conn->qp = NULL;
	WRITE_ONCE(qp->conn, NULL);
	zwk_ring_quiesce(&qp->wq.send);
	release_sock(sk);
}
