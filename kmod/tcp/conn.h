/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A QP's TCP connection. While attached, it needs the QP locked. */
#ifndef ZWK_TCP_CONN_H
#define ZWK_TCP_CONN_H

#include "core/keepalive.h"
#include "kmod/qp.h"
#include "kmod/tcp/close.h"
#include "kmod/tcp/rx.h"
#include "kmod/tcp/zerocopy.h"
#include "kmod/tcp/tx.h"
#include "kmod/tcp/poison.h"
#include "kmod/net/sock_work.h"

/* When to try again after an allocation has failed. */
#define ZWK_RETRY_TIME	(HZ / 50)

enum zwk_phase {
	ZWK_CONN_OPEN,
	ZWK_CONN_CLOSING,
	ZWK_CONN_RESET,
};

struct zwk_conn {
	struct socket *sock;
	struct sock *sk;
	struct zwk_qp *qp;		/* while attached */
	wait_queue_entry_t watch;
	void (*saved_data_ready)(struct sock *sk);
	void (*saved_write_space)(struct sock *sk);

	enum zwk_phase phase;
	enum zwk_urgency urgency;
	unsigned long deadline;		/* of the phase */
	unsigned long ack_deadline;	/* of an abrupt close */
	struct zw_peer_watch keepalive;
	u32 confirmed_seq;		/* TCP's snd_una, when last looked at */
	bool unreachable;			/* the network is gone: do not linger */
	bool aligned;			/* see zw_tx_is_aligned() */

	struct zwk_rx rx;
	struct zwk_framing framing;
	struct zwk_zc_list zc_list;
	struct zwk_sock_work linger;
	struct zwk_tx tx;
};

/* For the memory that an attached connection takes as it runs. */
static inline gfp_t zwk_conn_gfp(const struct zwk_conn *conn)
{
	return conn->sk->sk_allocation | __GFP_NOWARN |
	       (zwk_qp_is_ulp(conn->qp) ? 0 : __GFP_ACCOUNT);
}

/* Takes over @sock if it succeeds. */
struct zwk_conn *zwk_conn_create(struct socket *sock);
/* Undoes that, before it is attached: the socket stays open. */
void zwk_conn_cancel(struct zwk_conn *conn);
void zwk_conn_free(struct zwk_conn *conn);

/* With the QP locked, as it still is afterwards. */
void zwk_conn_attach(struct zwk_qp *qp, struct zwk_conn *conn,
		     const struct zw_negotiated *negotiated, void (*data_ready)(struct sock *sk));
void zwk_conn_detach(struct zwk_qp *qp);
/* Applies the QP's attributes to the socket. */
void zwk_conn_tune(struct zwk_conn *conn);

/* Has the QP woken for each segment, if what was negotiated needs that. It can change. */
void zwk_conn_watch_segments(struct zwk_conn *conn);
/* For a plain peer: confirms what TCP has had acknowledged, and has let go of. */
void zwk_conn_confirm(struct zwk_conn *conn);

#endif
