/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What has become of a QP's latest connection. It outlasts the socket, so that it can
 * still be asked for afterwards. All of these need the QP locked.
 */
#ifndef ZWK_DIAG_HISTORY_H
#define ZWK_DIAG_HISTORY_H

#include <linux/in6.h>

#include "core/mpa_startup.h"
#include "core/names.h"

struct sock;
struct socket;
struct zwk_qp;
struct zwk_route;

enum zwk_reason {
	ZWK_NO_REASON,
	ZWK_CLOSED_HERE,
	ZWK_CLOSED_BY_PEER,

	/* The rest are errors. */
	ZWK_RESET,
	ZWK_REJECTED,
	ZWK_OUTAGE,
	ZWK_REMOVAL,
	ZWK_OVERRUN,
	ZWK_DEREGISTERED,
	/* The detail is an enum zw_error, */
	ZWK_TERMINATE_SENT,
	ZWK_TERMINATE_RECEIVED,
	/* an enum zw_status, */
	ZWK_REQUEST_FAILED,
	ZWK_RECEIVE_FAILED,
	/* or a negative errno. */
	ZWK_STARTUP_FAILED,
	ZWK_UNANSWERED,
	ZWK_PEER_TIMEOUT,
	ZWK_UNSENT,
};

/* Writes at most ZW_TEXT_SIZE bytes, and returns @buffer. */
const char *zwk_reason_text(char *buffer, enum zwk_reason kind, int detail);
/* For ZWK_UNANSWERED: what the failure of a direct connection suggests. */
const char *zwk_reason_of_attempt(int err);

enum zwk_stage {
	ZWK_STAGE_NONE,
	ZWK_STAGE_CONNECTING,
	ZWK_STAGE_WAITING,	/* by hand: our request came first */
	ZWK_STAGE_ESTABLISHED,
	ZWK_STAGE_CLOSED_HERE,
	ZWK_STAGE_CLOSED_BY_PEER,
	ZWK_STAGE_FAILED,
};

struct zwk_endpoint {
	struct in6_addr address;	/* as a GID */
	u16 port;
};

struct zwk_history {
	struct zwk_endpoint local, peer;
	struct zw_negotiated negotiated;
	u32 frame_size;			/* 0 until start-up is over */
	enum zwk_reason error;	/* kept for the QP's life */
	int detail;			/* likewise */
	bool failed;			/* that error is this connection's */
	bool initiator;
	enum zwk_stage stage;
};

static inline const char *zwk_history_role(const struct zwk_history *history)
{
	return history->initiator ? "initiator" : "responder";
}

/* Forgets all but the error. */
void zwk_history_reset(struct zwk_qp *qp);

/* Start-up begins. @sock is an error pointer if there is none. */
void zwk_history_connecting(struct zwk_qp *qp, const struct zwk_route *route,
			    struct socket *sock);
void zwk_history_accepting(struct zwk_qp *qp, struct socket *sock);
/* It has come to nothing, through rdma_cm or by hand. */
void zwk_history_unconnected(struct zwk_qp *qp, enum zwk_reason kind, int err);
void zwk_history_attempt_failed(struct zwk_qp *qp, int err);

/* These need a connection. Its parameters and frame size may change while it is open. */
void zwk_history_established(struct zwk_qp *qp);
void zwk_history_negotiated(struct zwk_qp *qp);
void zwk_history_closed(struct zwk_qp *qp, const struct sock *sk);

/* Of a connection's errors the first counts, since the others follow from it. */
void zwk_history_error(struct zwk_qp *qp, enum zwk_reason kind, int detail);

/* Likewise, and logs it. As a macro, each use has a rate limit of its own. */
#define zwk_history_notice(failed, kind, detail) do {				\
	struct zwk_qp *qp_ = failed;						\
	enum zwk_reason kind_ = kind;					\
	char text_[ZW_TEXT_SIZE];						\
	int detail_ = detail;							\
										\
	zwk_history_error(qp_, kind_, detail_);					\
	ibdev_notice_ratelimited(&qp_->device->ib, "QP %u: %s\n", qp_->ib->qp_num, \
				 zwk_reason_text(text_, kind_, detail_));	\
} while (0)

/* The QP has entered the error state. */
void zwk_history_stopped(struct zwk_qp *qp);

#endif
