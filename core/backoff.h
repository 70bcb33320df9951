/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A prediction about the program is made less often each time that it proves wrong. */
#ifndef ZW_CORE_BACKOFF_H
#define ZW_CORE_BACKOFF_H

#include "bytes.h"

#define ZW_PENALTY_MIN	8
#define ZW_PENALTY_MAX	8192

struct zw_backoff {
	u16 penalty;
	u16 skip;		/* chances still to be let pass */
};

static inline bool zw_backoff_allows(struct zw_backoff *backoff)
{
	if (!backoff->skip)
		return true;
	backoff->skip--;
	return false;
}

static inline void zw_backoff_note(struct zw_backoff *backoff, bool won)
{
	u32 raised = zw_min(4U * backoff->penalty, ZW_PENALTY_MAX);

	if (won) {
		backoff->penalty -= (backoff->penalty + 31) / 32;
	} else {
		backoff->penalty = raised < ZW_PENALTY_MIN ? ZW_PENALTY_MIN : raised;
		backoff->skip = backoff->penalty;
	}
}

#endif
