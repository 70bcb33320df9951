// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Each turn in a connection's life is noted, counted, traced and logged from here. */
#include <net/inet_sock.h>

#include "link.h"
#include "socket.h"
#include "trace.h"

void zwk_record_reset(struct zwk_qp *qp)
{
	qp->record = (struct zwk_record) {
		.error = qp->record.error,
		.detail = qp->record.detail,
	};
}

void zwk_record_error(struct zwk_qp *qp, enum zwk_cause_kind kind, int detail)
{
	if (qp->record.blamed)
		return;
	qp->record.error = kind;
	qp->record.detail = detail;
	/* Datagrams fail each for its own reason. */
	qp->record.blamed = qp->core.setup.transport != ZW_UD;
}

static struct zwk_endpoint endpoint_of(const struct sockaddr_storage *address)
{
	return (struct zwk_endpoint) { zwk_socket_gid(address), zwk_socket_port(address) };
}

static void start(struct zwk_qp *qp, struct zwk_endpoint local, struct zwk_endpoint peer,
		  bool initiator)
{
	qp->record = (struct zwk_record) {
		.local = local,
		.peer = peer,
		.error = qp->record.error,
		.detail = qp->record.detail,
		/* A QP connected by hand calls again for the same peer, unasked. */
		.blamed = qp->record.blamed && qp->core.setup.transport != ZW_IWARP,
		.initiator = initiator,
		.stage = ZWK_STAGE_CONNECTING,
	};
	trace_zwarp_startup(qp);
}

void zwk_record_calling(struct zwk_qp *qp, const struct zwk_route *route,
			struct socket *sock)
{
	struct zwk_endpoint local = endpoint_of(&route->local);

	if (!IS_ERR(sock))
		local.port = ntohs(inet_sk(sock->sk)->inet_sport);
	start(qp, local, route->looped ? local : endpoint_of(&route->remote), true);
}

void zwk_record_called(struct zwk_qp *qp, struct socket *sock)
{
	struct sockaddr_storage local = {}, remote = {};

	/* If the caller has gone already, so has its address. */
	zwk_socket_names(sock, &local, &remote);
	start(qp, endpoint_of(&local), endpoint_of(&remote), false);
}

/* An error that has been noted takes the place of @kind. */
static void end(struct zwk_qp *qp, enum zwk_cause_kind kind)
{
	struct zwk_record *record = &qp->record;

	if (record->blamed) {
		record->stage = ZWK_STAGE_FAILED;
		kind = record->error;
	} else {
		record->stage = kind == ZWK_CLOSED_HERE ? ZWK_STAGE_CLOSED_HERE :
							  ZWK_STAGE_CLOSED_BY_PEER;
	}
	trace_zwarp_closed(qp, kind, record->detail);
}

void zwk_record_unconnected(struct zwk_qp *qp, enum zwk_cause_kind kind, int err)
{
	char peer[ZWK_ENDPOINT_TEXT], buffer[ZWK_CAUSE_TEXT];

	/* Otherwise it was closed meanwhile, for a reason of its own. */
	if (qp->core.state == ZW_IDLE) {
		zwk_record_error(qp, kind, err);
		zwk_count(qp->device, ZWK_CONNECT_FAILURES, 1);
		zwk_socket_text(peer, &qp->record.peer.address, qp->record.peer.port);
		ibdev_notice_ratelimited(&qp->device->ib, "QP %u: cannot connect to %s: %s\n",
					 qp->ib->qp_num, peer,
					 zwk_cause_text(buffer, kind, err));
	}
	end(qp, ZWK_CLOSED_HERE);
}

/* That is no error yet: one of the two ends is always early. */
void zwk_record_call_failed(struct zwk_qp *qp, int err)
{
	if (qp->core.state != ZW_IDLE)
		return end(qp, ZWK_CLOSED_HERE);
	qp->record.stage = ZWK_STAGE_WAITING;
	trace_zwarp_closed(qp, ZWK_UNANSWERED, err);
}

void zwk_record_terms(struct zwk_qp *qp)
{
	qp->record.terms = qp->core.negotiated;
	qp->record.frame_size = zw_tx_frame_size(&qp->core);
}

void zwk_record_established(struct zwk_qp *qp)
{
	qp->record.stage = ZWK_STAGE_ESTABLISHED;
	qp->record.blamed = false;
	zwk_record_terms(qp);
	zwk_count(qp->device, ZWK_CONNECTIONS, 1);
	trace_zwarp_established(qp);
}

/* This end has not yet closed the socket, so its state is the peer's doing. */
void zwk_record_closed(struct zwk_qp *qp)
{
	struct zw_qp *core = &qp->core;
	struct sock *sk = qp->link->sk;
	bool had_fin = sock_flag(sk, SOCK_DONE);

	zwk_record_terms(qp);
	if (core->error) {
		trace_zwarp_terminate(qp);
		zwk_record_notice(qp, core->peer_terminated ? ZWK_TERMINATE_RECEIVED :
							      ZWK_TERMINATE_SENT, core->error);
	} else if (zw_sq_failure(core)) {
		zwk_record_error(qp, ZWK_REQUEST_FAILED, zw_sq_failure(core));
	} else if (!qp->record.blamed && !had_fin && (core->lost || sk->sk_state == TCP_CLOSE)) {
		zwk_record_error(qp, ZWK_RESET, 0);
		zwk_count(qp->device, ZWK_PEER_RESETS, 1);
	}
	end(qp, had_fin ? ZWK_CLOSED_BY_PEER : ZWK_CLOSED_HERE);
}

void zwk_record_stopped(struct zwk_qp *qp)
{
	struct zwk_record *record = &qp->record;

	if (record->stage == ZWK_STAGE_CONNECTING || record->stage == ZWK_STAGE_WAITING)
		record->stage = record->blamed ? ZWK_STAGE_FAILED : ZWK_STAGE_CLOSED_HERE;
	/* It outlived its peer, until a request went unanswered. */
	else if (record->stage == ZWK_STAGE_CLOSED_BY_PEER && record->blamed)
		record->stage = ZWK_STAGE_FAILED;
}
