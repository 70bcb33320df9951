// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Joins a connected socket to a QP, and parts them again. */
#include <net/tcp.h>

#include "compat.h"
#include "link.h"
#include "main.h"
#include "socket.h"

struct zwk_link *zwk_link_create(struct socket *sock)
{
	struct zwk_link *link;

	/* A BPF socket map has claimed the socket and its callbacks. */
	if (sock->sk->sk_user_data)
		return ERR_PTR(-EBUSY);
	link = kmem_cache_zalloc(zwk_caches[ZWK_LINK], GFP_KERNEL);
	if (!link)
		return ERR_PTR(-ENOMEM);
	link->sock = sock;
	link->sk = sock->sk;
	__skb_queue_head_init(&link->input.held);
	INIT_LIST_HEAD(&link->seals.pages);
	INIT_LIST_HEAD(&link->loans.list);
	link->loans.copy_until = jiffies;
	return link;
}

void zwk_link_cancel(struct zwk_link *link)
{
	kmem_cache_free(zwk_caches[ZWK_LINK], link);
}

void zwk_link_free(struct zwk_link *link)
{
	zwk_output_destroy(link);
	zwk_socket_close(link->sock);
	kmem_cache_free(zwk_caches[ZWK_LINK], link);
}

/* Room to send, a change of state or an error: all but arriving data. */
static int socket_woke(wait_queue_entry_t *watch, unsigned int mode, int flags,
		       void *key)
{
	zwk_engine_wake(container_of(watch, struct zwk_link, watch)->qp);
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
	    (zw_qp_awaits_tcp(&qp->core) && tcp_sk(sk)->snd_una != qp->link->confirmed_seq) ||
	    (zwk_output_pending(&qp->link->output) && sk_stream_is_writeable(sk)))
		zwk_engine_wake(qp);
}

void zwk_link_watch_segments(struct zwk_link *link)
{
	const struct zw_negotiated *terms = &link->qp->core.negotiated;

	if ((terms->extension && !terms->early) || link->sk->sk_write_space == segment_came)
		return;
	WRITE_ONCE(link->sk->sk_write_space, segment_came);
	set_bit(SOCK_NOSPACE, &link->sock->flags);
}

void zwk_link_confirm(struct zwk_link *link)
{
	struct zw_qp *core = &link->qp->core;
	u64 position = core->tx.position;

	/* Our own reset has moved TCP's numbers. */
	if (link->phase == ZWK_LINK_RESET)
		return;
	link->confirmed_seq = tcp_sk(link->sk)->snd_una;
	/* The start-up frame and a FIN may be among those bytes. */
	position -= min_t(u64, position, zw_host_tx_unacknowledged(core));
	zw_qp_confirm(core, min(position, zwk_loans_reap(link)));
}

void zwk_link_tune(struct zwk_link *link)
{
	unsigned long rate = zwk_qp_rate(link->qp);
	struct sock *sk = link->sk;

	/* What SO_MAX_PACING_RATE does, with the lock in hand. */
	if (rate != ~0UL)
		cmpxchg(&sk->sk_pacing_status, SK_PACING_NONE, SK_PACING_NEEDED);
	WRITE_ONCE(sk->sk_max_pacing_rate, rate);
	WRITE_ONCE(sk->sk_pacing_rate, min(sk->sk_pacing_rate, rate));
}

void zwk_link_attach(struct zwk_qp *qp, struct zwk_link *link,
		     const struct zw_negotiated *terms)
{
	struct sock *sk = link->sk;

	lockdep_assert_held(&qp->lock);
	zwk_silence_init(link, qp->core.setup.transport);
	lock_sock(sk);
	link->qp = qp;
	qp->link = link;
	if (qp->core.setup.transport == ZW_IWARP)
		qp->state = IB_QPS_RTS;
	zw_qp_start(&qp->core, terms);
	zwk_record_established(qp);
	zwk_queues_publish(qp, false);
	zwk_link_tune(link);

	/* We send from the receive callback, on whichever task it interrupts. */
	zwk_sock_use_own_frag(sk);
	link->saved_data_ready = sk->sk_data_ready;
	sk->sk_user_data = qp;
	WRITE_ONCE(sk->sk_data_ready, zwk_engine_data_ready);
	link->saved_write_space = sk->sk_write_space;
	zwk_link_watch_segments(link);
	init_waitqueue_func_entry(&link->watch, socket_woke);
	add_wait_queue(sk_sleep(sk), &link->watch);
	/* The deadline for connecting would wake an idle QP. */
	timer_delete(&qp->timer);
	/* Nothing will announce what has arrived already. */
	zwk_engine_wake(qp);
}

void zwk_link_detach(struct zwk_qp *qp)
{
	struct zwk_link *link = qp->link;
	struct sock *sk = link->sk;

	lockdep_assert_held(&qp->lock);
	/* TCP calls these under the lock that we hold. */
	WRITE_ONCE(sk->sk_write_space, link->saved_write_space);
	WRITE_ONCE(sk->sk_data_ready, link->saved_data_ready);
	sk->sk_user_data = NULL;
	remove_wait_queue(sk_sleep(sk), &link->watch);
	zwk_silence_hand_over(link);
	zwk_loans_abandon(link);
	zwk_seals_free(&link->seals);
	__skb_queue_purge(&link->input.held);
	WRITE_ONCE(qp->awaits_visit, 0);
	link->qp = NULL;
	qp->link = NULL;
	release_sock(sk);
}
