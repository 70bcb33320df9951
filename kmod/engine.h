/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_ENGINE_H
#define ZWK_ENGINE_H

#include "qp.h"

/* How long stopping waits for lent pages. */
#define ZWK_STOP_TIME	HZ

/* How long a closing connection may wait to get its lent pages back. */
enum zwk_urgency {
	ZWK_GRACEFUL,	/* for the peer, a while */
	ZWK_ABRUPT,	/* for a last report, and this machine's own queues */
	ZWK_NOW,	/* not at all */
};

void zwk_engine_init(struct zwk_qp *qp);
void zwk_engine_destroy(struct zwk_qp *qp);

/* Any context: have the engine run soon, or no later than @when. */
void zwk_engine_wake(struct zwk_qp *qp);
void zwk_engine_wake_by(struct zwk_qp *qp, unsigned long when);
/* Any context: fail the QP soon, if it needs the network or its device is going. */
void zwk_engine_sever(struct zwk_qp *qp);
/* Any context: close the QP soon, with no word to its process, which is exiting. */
void zwk_engine_abandon(struct zwk_qp *qp);
/* Any context: what waited on the agenda has had no visit in time. */
void zwk_engine_overdue(struct zwk_qp *qp);
/* The socket's sk_data_ready. */
void zwk_engine_data_ready(struct sock *sk);

/* Process context; these take the locks themselves. */
void zwk_engine_doorbell(struct zwk_qp *qp);
void zwk_engine_visit(struct zwk_qp *qp);
/* Afterwards the QP does not hold @region. */
void zwk_engine_revoke(struct zwk_qp *qp, const struct zw_mr *region);

void zwk_engine_lock(struct zwk_qp *qp);
void zwk_engine_unlock(struct zwk_qp *qp);

/* The rest need the engine locked. */

void zwk_engine_run(struct zwk_qp *qp);
/* Begins to close; zwk_engine_run() carries on. */
void zwk_engine_close(struct zwk_qp *qp, enum zwk_urgency urgency);
/* Closes and flushes before it returns, and waits for the peer at most briefly. */
void zwk_engine_stop_by(struct zwk_qp *qp, unsigned long deadline);
void zwk_engine_stop(struct zwk_qp *qp);

/* pass.c, for engine.c alone. They return whether there is more to do at once. */
bool zwk_pass(struct zwk_qp *qp);
bool zwk_pass_in_callback(struct zwk_qp *qp);

/* closing.c: takes a closing link a step further, in the end off its QP. */
void zwk_closing_advance(struct zwk_qp *qp);

#endif
