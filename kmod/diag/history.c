// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Each turn in a connection's life is noted, counted, traced and logged from here. */
#include <net/inet_sock.h>

#include "kmod/diag/history.h"
#include "kmod/diag/trace.h"

const char *zwk_reason_of_attempt(int err)
{
	return zw_direct_hint(err) ?: "check the route, the firewall and the ports parameter";
}

static __printf(2, 3) const char *say(char *buffer, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(buffer, ZW_TEXT_SIZE, format, args);
	va_end(args);
	return buffer;
}

static const char *startup_text(int err, char *buffer)
{
	switch (err) {
	case -ECONNREFUSED:
		return "refused: nothing listens on that port";
	case -ETIMEDOUT:
		return "timed out: no answer to the connection request";
	case -ECONNRESET:
	case -EPIPE:
		return "the peer hung up during start-up";
	case -EHOSTUNREACH:
	case -ENETUNREACH:
		return "the peer is unreachable";
	case -EPROTO:
		return "the peer does not speak iWARP";
	default:
		return say(buffer, "start-up failed: %pe", ERR_PTR(err));
	}
}

/* Uses @buffer only for words that vary. */
static const char *words(char *buffer, enum zwk_reason kind, int detail)
{
	switch (kind) {
	case ZWK_NO_REASON:
		break;
	case ZWK_CLOSED_HERE:
		return "closed by this end";
	case ZWK_CLOSED_BY_PEER:
		return "closed by the peer";
	case ZWK_RESET:
		return "reset by the peer";
	case ZWK_REJECTED:
		return "rejected by the peer";
	case ZWK_OUTAGE:
		return "the network interface went down";
	case ZWK_REMOVAL:
		return "the device was removed";
	case ZWK_OVERRUN:
		return "its CQ overran";
	case ZWK_DEREGISTERED:
		return "a region was deregistered while in use";
	case ZWK_TERMINATE_SENT:
	case ZWK_TERMINATE_RECEIVED:
		return zw_terminate_text(buffer, detail, kind == ZWK_TERMINATE_RECEIVED);
	case ZWK_REQUEST_FAILED:
		return say(buffer, "a request failed: %s", ib_wc_status_msg(detail));
	case ZWK_RECEIVE_FAILED:
		return say(buffer, "a receive failed: %s", ib_wc_status_msg(detail));
	case ZWK_STARTUP_FAILED:
		return startup_text(detail, buffer);
	case ZWK_UNANSWERED:
		return say(buffer, "no answer: %s", zwk_reason_of_attempt(detail));
	case ZWK_PEER_TIMEOUT:
		return say(buffer, "its peer has fallen silent: %pe", ERR_PTR(detail));
	case ZWK_UNSENT:
		return say(buffer, "a datagram could not be sent: %pe", ERR_PTR(detail));
	}
	return "none";
}

const char *zwk_reason_text(char *buffer, enum zwk_reason kind, int detail)
{
	const char *text = words(buffer, kind, detail);

	if (text != buffer)
		strscpy(buffer, text, ZW_TEXT_SIZE);
	return buffer;
}

void zwk_history_reset(struct zwk_qp *qp)
{
	qp->history = (struct zwk_history) {
		.error = qp->history.error,
		.detail = qp->history.detail,
	};
}

void zwk_history_error(struct zwk_qp *qp, enum zwk_reason kind, int detail)
{
	if (qp->history.failed)
		return;
	qp->history.error = kind;
	qp->history.detail = detail;
	/* Datagrams fail each for its own reason. */
	qp->history.failed = qp->core.setup.transport != ZW_UD;
}

static struct zwk_endpoint endpoint_of(const struct sockaddr_storage *address)
{
	return (struct zwk_endpoint) { zwk_sock_gid(address), zwk_sock_port(address) };
}

static void start(struct zwk_qp *qp, struct zwk_endpoint local, struct zwk_endpoint peer,
		  bool initiator)
{
	qp->history = (struct zwk_history) {
		.local = local,
		.peer = peer,
		.error = qp->history.error,
		.detail = qp->history.detail,
		/* A QP connected by hand connects again to the same peer, unasked. */
		.failed = qp->history.failed && qp->core.setup.transport != ZW_IWARP,
		.initiator = initiator,
		.stage = ZWK_STAGE_CONNECTING,
	};
	trace_zwarp_startup(qp);
}

void zwk_history_connecting(struct zwk_qp *qp, const struct zwk_route *route,
			    struct socket *sock)
{
	struct zwk_endpoint local = endpoint_of(&route->local);

	if (!IS_ERR(sock))
		local.port = ntohs(inet_sk(sock->sk)->inet_sport);
	start(qp, local, route->looped ? local : endpoint_of(&route->remote), true);
}

void zwk_history_accepting(struct zwk_qp *qp, struct socket *sock)
{
	struct sockaddr_storage local = {}, remote = {};

	/* If the peer has gone already, so has its address. */
	zwk_sock_names(sock, &local, &remote);
	start(qp, endpoint_of(&local), endpoint_of(&remote), false);
}

/* An error that has been noted takes the place of @kind. */
static void end(struct zwk_qp *qp, enum zwk_reason kind)
{
	struct zwk_history *history = &qp->history;

	if (history->failed) {
		history->stage = ZWK_STAGE_FAILED;
		kind = history->error;
	} else {
		history->stage = kind == ZWK_CLOSED_HERE ? ZWK_STAGE_CLOSED_HERE :
							  ZWK_STAGE_CLOSED_BY_PEER;
	}
	trace_zwarp_closed(qp, kind, history->detail);
}

void zwk_history_unconnected(struct zwk_qp *qp, enum zwk_reason kind, int err)
{
	char peer[ZWK_ENDPOINT_TEXT], buffer[ZW_TEXT_SIZE];

	/* Otherwise it was closed meanwhile, for a reason of its own. */
	if (qp->core.state == ZW_IDLE) {
		zwk_history_error(qp, kind, err);
		zwk_count(qp->device, ZWK_CONNECT_FAILURES, 1);
		zwk_sock_text(peer, &qp->history.peer.address, qp->history.peer.port);
		ibdev_notice_ratelimited(&qp->device->ib, "QP %u: cannot connect to %s: %s\n",
					 qp->ib->qp_num, peer,
					 zwk_reason_text(buffer, kind, err));
	}
	end(qp, ZWK_CLOSED_HERE);
}

/* That is no error yet: one of the two ends is always early. */
void zwk_history_attempt_failed(struct zwk_qp *qp, int err)
{
	if (qp->core.state != ZW_IDLE)
		return end(qp, ZWK_CLOSED_HERE);
	qp->history.stage = ZWK_STAGE_WAITING;
	trace_zwarp_closed(qp, ZWK_UNANSWERED, err);
}

void zwk_history_negotiated(struct zwk_qp *qp)
{
	qp->history.negotiated = qp->core.negotiated;
	qp->history.frame_size = zw_tx_frame_size(&qp->core);
}

void zwk_history_established(struct zwk_qp *qp)
{
	qp->history.stage = ZWK_STAGE_ESTABLISHED;
	qp->history.failed = false;
	zwk_history_negotiated(qp);
	zwk_count(qp->device, ZWK_CONNECTIONS, 1);
	trace_zwarp_established(qp);
}

/* This end has not yet closed the socket, so its state is the peer's doing. */
void zwk_history_closed(struct zwk_qp *qp, const struct sock *sk)
{
	struct zw_qp *core = &qp->core;
	bool had_fin = sock_flag(sk, SOCK_DONE);

	zwk_history_negotiated(qp);
	if (core->error) {
		trace_zwarp_terminate(qp);
		zwk_history_notice(qp, core->peer_terminated ? ZWK_TERMINATE_RECEIVED :
							      ZWK_TERMINATE_SENT, core->error);
	} else if (zw_sq_failure(core)) {
		zwk_history_error(qp, ZWK_REQUEST_FAILED, zw_sq_failure(core));
	} else if (!qp->history.failed && !had_fin && (core->lost || sk->sk_state == TCP_CLOSE)) {
		zwk_history_error(qp, ZWK_RESET, 0);
		zwk_count(qp->device, ZWK_PEER_RESETS, 1);
	}
	end(qp, had_fin ? ZWK_CLOSED_BY_PEER : ZWK_CLOSED_HERE);
}

void zwk_history_stopped(struct zwk_qp *qp)
{
	struct zwk_history *history = &qp->history;

	if (history->stage == ZWK_STAGE_CONNECTING || history->stage == ZWK_STAGE_WAITING)
		history->stage = history->failed ? ZWK_STAGE_FAILED : ZWK_STAGE_CLOSED_HERE;
	/* It outlived its peer, until a request went unanswered. */
	else if (history->stage == ZWK_STAGE_CLOSED_BY_PEER && history->failed)
		history->stage = ZWK_STAGE_FAILED;
}


