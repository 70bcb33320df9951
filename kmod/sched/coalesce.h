/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_SCHED_COALESCE_H
#define ZWK_SCHED_COALESCE_H

#include "core/backoff.h"

struct zwk_qp;

/* Times are in nanoseconds. */
struct zwk_coalesce {
	struct zw_backoff burst, answer, poll;
	u64 left;		/* when a thread last went back to the program */
	u64 answer_end;		/* input up to here may be the answer to a lone request */
	u32 delay;		/* for requests and acks */
	u32 first_batched;
	u8 streak;		/* doorbells in quick succession */
	bool batching;
	bool timed_out;
	bool rang;		/* since an ack was last owed */
};

/* All need the QP locked, and but for the second they act only on a process's QP. */

/* At a doorbell: returns true if the requests are left for a busy poll instead. */
bool zwk_coalesce_batches(struct zwk_qp *qp, u64 now);
/* Likewise, if a ULP's are left for a worker. */
bool zwk_coalesce_ulp_batches(struct zwk_qp *qp, u64 now);
/* After a doorbell or a busy poll that began at @start. */
void zwk_coalesce_rang(struct zwk_qp *qp, u64 start, u64 bytes_sent);
void zwk_coalesce_polled(struct zwk_qp *qp, u64 start);
void zwk_coalesce_timed_out(struct zwk_qp *qp);

/* Whether a program is probably waiting for the @bytes that have come, with no more behind. */
bool zwk_coalesce_is_answer(const struct zwk_qp *qp, u32 bytes);

/* These go round each chance to transmit. */
void zwk_coalesce_before_sending(struct zwk_qp *qp);
void zwk_coalesce_after_sending(struct zwk_qp *qp);
/* The connection has gone. */
void zwk_coalesce_reset(struct zwk_qp *qp);

#endif
