/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Why a connection ended, or a QP failed. */
#ifndef ZWK_CAUSE_H
#define ZWK_CAUSE_H

#include <linux/types.h>

#define ZWK_CAUSE_TEXT	128

enum zwk_cause_kind {
	ZWK_NO_CAUSE,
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
	ZWK_SILENCE,
	ZWK_UNSENT,
};

/* The parts of an enum zw_error, as RFC 5040 names them. */
#define zwk_terminate_layer(error)	(((error) >> 12) & 0xf)
#define zwk_terminate_type(error)	(((error) >> 8) & 0xf)
#define zwk_terminate_code(error)	((error) & 0xff)

/* Writes at most ZWK_CAUSE_TEXT bytes, and returns @buffer. */
const char *zwk_cause_text(char *buffer, enum zwk_cause_kind kind, int detail);
/* For ZWK_UNANSWERED: what the failure of a call by hand suggests. */
const char *zwk_cause_of_call(int err);

#endif
