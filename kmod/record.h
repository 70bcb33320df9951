/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What has become of a QP's latest connection. It outlasts the socket, so that it can
 * still be asked for afterwards. It belongs to the engine, which all of these need.
 */
#ifndef ZWK_RECORD_H
#define ZWK_RECORD_H

#include <linux/in6.h>

#include "../core/mpa_startup.h"
#include "cause.h"

struct socket;
struct zwk_qp;
struct zwk_route;

enum zwk_stage {
	ZWK_STAGE_NONE,
	ZWK_STAGE_CONNECTING,
	ZWK_STAGE_WAITING,	/* by hand: our call came first */
	ZWK_STAGE_ESTABLISHED,
	ZWK_STAGE_CLOSED_HERE,
	ZWK_STAGE_CLOSED_BY_PEER,
	ZWK_STAGE_FAILED,
};

struct zwk_endpoint {
	struct in6_addr address;	/* as a GID */
	u16 port;
};

struct zwk_record {
	struct zwk_endpoint local, peer;
	struct zw_negotiated terms;
	u32 frame_size;			/* 0 until there are terms */
	enum zwk_cause_kind error;	/* kept for the QP's life */
	int detail;			/* likewise */
	bool blamed;			/* that error is this connection's */
	bool initiator;
	enum zwk_stage stage;
};

static inline const char *zwk_record_role(const struct zwk_record *record)
{
	return record->initiator ? "initiator" : "responder";
}

/* Forgets all but the error. */
void zwk_record_reset(struct zwk_qp *qp);

/* Start-up begins. @sock is an error pointer if there is none. */
void zwk_record_calling(struct zwk_qp *qp, const struct zwk_route *route,
			struct socket *sock);
void zwk_record_called(struct zwk_qp *qp, struct socket *sock);
/* It has come to nothing, through rdma_cm or by hand. */
void zwk_record_unconnected(struct zwk_qp *qp, enum zwk_cause_kind kind, int err);
void zwk_record_call_failed(struct zwk_qp *qp, int err);

/* These need a link. Terms and frame size may change while it is open. */
void zwk_record_established(struct zwk_qp *qp);
void zwk_record_terms(struct zwk_qp *qp);
void zwk_record_closed(struct zwk_qp *qp);

/* Of a connection's errors the first counts, since the others follow from it. */
void zwk_record_error(struct zwk_qp *qp, enum zwk_cause_kind kind, int detail);

/* Likewise, and logs it. As a macro, each use has a rate limit of its own. */
#define zwk_record_notice(failed, kind, detail) do {				\
	struct zwk_qp *qp_ = failed;						\
	enum zwk_cause_kind kind_ = kind;					\
	char text_[ZWK_CAUSE_TEXT];						\
	int detail_ = detail;							\
										\
	zwk_record_error(qp_, kind_, detail_);					\
	ibdev_notice_ratelimited(&qp_->device->ib, "QP %u: %s\n", qp_->ib->qp_num, \
				 zwk_cause_text(text_, kind_, detail_));	\
} while (0)

/* The QP has entered the error state. */
void zwk_record_stopped(struct zwk_qp *qp);

#endif
