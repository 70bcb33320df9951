/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_PACE_H
#define ZWK_PACE_H

#include <linux/types.h>

struct zwk_qp;

/* A guess about the program, which is made less often each time it proves wrong. */
struct zwk_bet {
	u16 penalty;
	u16 skip;		/* chances still to be let pass */
};

/* Times are in nanoseconds. */
struct zwk_pace {
	struct zwk_bet burst, answer, visit;
	u64 left;		/* when a thread last went back to the program */
	u32 patience;		/* for requests and reports */
	u32 first_gathered;
	u8 streak;		/* doorbells in quick succession */
	bool gathering;
	bool overdue;
	bool rang;		/* since a report was last owed */
};

/* All need the engine and a link, and act only if the QP's agenda is watched. */

/* At a doorbell: returns true if the requests have been put on the agenda instead. */
bool zwk_pace_gathers(struct zwk_qp *qp, u64 now);
/* After a doorbell or a visit that began at @start. */
void zwk_pace_rang(struct zwk_qp *qp, u64 start, u64 bytes_sent);
void zwk_pace_visited(struct zwk_qp *qp, u64 start);
void zwk_pace_overdue(struct zwk_qp *qp);

/* These go round each chance to transmit. */
void zwk_pace_before_sending(struct zwk_qp *qp);
void zwk_pace_after_sending(struct zwk_qp *qp);

#endif
