// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Ends a connection so that its flush can be trusted.
 *
 * With no zero-copy page in flight, all that TCP has is copies: the socket goes on to deliver
 * them by itself, and the QP is flushed at once.
 *
 * A ULP sends its requests again after a flush, perhaps by another path, so
 * none may arrive later. What the peer does not acknowledge soon is dropped by a reset.
 *
 * With such pages, a graceful close first waits for the peer to close too, so
 * that our last ack or Terminate gets there. An abrupt one does so only briefly, and
 * only if a request waits for that ack. Then the zero-copy frames are poisoned and the
 * connection is reset. The flush comes when this machine's transmit queues have
 * let go of the pages, because a frame's trailer may have left before a
 * retransmission of its payload, and a plain peer ignores trailers without CRC.
 */
#include <net/tcp.h>

#include "kmod/queue/events.h"
#include "kmod/sched/wake.h"
#include "kmod/tcp/close.h"
#include "kmod/tcp/conn.h"

#define PEER_TIME	(5 * HZ)
#define ULP_TIME	HZ
#define DRAIN_TIME	(HZ / 10)
#define LINGER_TIME	msecs_to_jiffies(ZW_LINGER_TIME)

/*
 * Closing a socket that still receives would reset it, and lose what the peer has not
 * read yet. So after its QP has gone, it lingers.
 */
static long linger_run(struct zwk_sock_work *work)
{
	struct zwk_conn *conn = container_of(work, struct zwk_conn, linger);
	struct msghdr msg = {};
	bool sent;
	int ret;

	lock_sock(conn->sk);
	sent = zwk_tx_finish(conn);
	release_sock(conn->sk);

	/* With MSG_TRUNC, TCP drops the bytes without using the buffer. */
	ret = kernel_recvmsg(conn->sock, &msg, &(struct kvec){ NULL, SZ_1M }, 1,
			     SZ_1M, MSG_TRUNC | MSG_DONTWAIT);
	if ((ret < 0 && ret != -EAGAIN) || (!ret && sent) ||
	    time_after_eq(jiffies, conn->deadline))
		return ZWK_WORK_DONE;
	if (ret > 0)
		return 0;
	return sent ? LINGER_TIME : HZ;
}

static void linger_free(struct zwk_sock_work *work)
{
	zwk_conn_free(container_of(work, struct zwk_conn, linger));
}

static const struct zwk_sock_work_ops linger_ops = {
	.run = linger_run,
	.free = linger_free,
};

static void linger(struct zwk_conn *conn)
{
	conn->deadline = jiffies + LINGER_TIME;
	if (zwk_sock_work_start(&conn->linger, conn->sock, &linger_ops))
		zwk_conn_free(conn);
}

static void begin(struct zwk_qp *qp)
{
	struct zwk_conn *conn = qp->conn;

	conn->phase = ZWK_CONN_CLOSING;
	conn->deadline = jiffies + (zwk_qp_is_ulp(qp) ? ULP_TIME : PEER_TIME);
	zwk_history_closed(qp, conn->sk);
	zwk_qp_raise(qp, zw_qp_terminate_event(&qp->core));
	zwk_tx_fill_last(qp);
	conn->ack_deadline = jiffies;
	if (zw_qp_ack_is_at_risk(&qp->core))
		conn->ack_deadline += msecs_to_jiffies(ZW_ACK_TIME);
}

static bool may_linger(struct zwk_qp *qp)
{
	const struct zwk_conn *conn = qp->conn;
	u32 fin = conn->sk->sk_shutdown & SEND_SHUTDOWN ? 1 : 0;

	if (conn->unreachable || zw_qp_zc_in_flight(&qp->core))
		return false;
	return !zwk_qp_is_ulp(qp) || zw_host_tx_unacknowledged(&qp->core) <= fin;
}

static unsigned long deadline_of(const struct zwk_qp *qp)
{
	const struct zwk_conn *conn = qp->conn;

	if (conn->urgency == ZWK_ABRUPT && zw_qp_zc_in_flight(&qp->core))
		return conn->ack_deadline;
	return conn->deadline;
}

static bool worth_waiting(const struct zwk_qp *qp)
{
	const struct zwk_conn *conn = qp->conn;

	if (conn->unreachable || conn->urgency == ZWK_NOW || conn->sk->sk_state == TCP_CLOSE ||
	    time_after_eq(jiffies, deadline_of(qp)))
		return false;
	/* The acknowledgement of our FIN will wake us. */
	if (!zw_qp_zc_in_flight(&qp->core))
		return true;
	return !qp->core.peer_terminated && !(conn->sk->sk_shutdown & RCV_SHUTDOWN);
}

static void reset(struct zwk_conn *conn)
{
	zwk_framing_poison(&conn->framing);
	zwk_tx_drop(conn);
	conn->sk->sk_prot->disconnect(conn->sk, 0);
	conn->phase = ZWK_CONN_RESET;
	conn->deadline = jiffies + DRAIN_TIME;
}

static bool pages_are_queued(const struct zwk_conn *conn)
{
	return zwk_zc_held(conn) || (sk_wmem_alloc_get(conn->sk) &&
				     time_before(jiffies, conn->deadline));
}

void zwk_close_advance(struct zwk_qp *qp)
{
	struct zwk_conn *conn = qp->conn;

	if (conn->phase == ZWK_CONN_OPEN)
		begin(qp);

	if (conn->phase == ZWK_CONN_CLOSING) {
		bool finished = zwk_tx_finish(conn);

		if (may_linger(qp)) {
			zwk_conn_detach(qp);
			linger(conn);
			return;
		}
		if (worth_waiting(qp)) {
			zwk_wake_by(qp, finished ? deadline_of(qp) :
							  jiffies + ZWK_RETRY_TIME);
			return;
		}
		reset(conn);
	}

	if (conn->urgency != ZWK_NOW && pages_are_queued(conn)) {
		/* A zero-copy notification wakes us; the socket's count does not. */
		if (!zwk_zc_held(conn) || time_before(jiffies, conn->deadline))
			zwk_wake_by(qp, jiffies + 1);
		return;
	}
	zwk_conn_detach(qp);
	zwk_conn_free(conn);
}
