// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Causes in words: the same in the log, in "rdma resource" and in a trace. */
#include <rdma/ib_verbs.h>

#include "../core/rdmap_terminate.h"
#include "cause.h"

const char *zwk_cause_of_call(int err)
{
	switch (err) {
	case -ENXIO:
	case -ECONNREFUSED:
	case -ECONNRESET:
		return "that QP is gone, or is not connected to this one";
	case -EAGAIN:
		return "it could not call back: check its firewall, its route and its owner's policy";
	case -EPROTO:
		return "something other than zwarp listens there";
	default:
		return "check the route, the firewall and the ports parameter";
	}
}

static __printf(2, 3) const char *say(char *buffer, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(buffer, ZWK_CAUSE_TEXT, format, args);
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
static const char *words(char *buffer, enum zwk_cause_kind kind, int detail)
{
	switch (kind) {
	case ZWK_NO_CAUSE:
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
		return say(buffer, "%s Terminate %u/%u/%#04x: %s",
			   kind == ZWK_TERMINATE_SENT ? "sent" : "received",
			   zwk_terminate_layer(detail), zwk_terminate_type(detail),
			   zwk_terminate_code(detail), zw_error_name(detail));
	case ZWK_REQUEST_FAILED:
		return say(buffer, "a request failed: %s", ib_wc_status_msg(detail));
	case ZWK_RECEIVE_FAILED:
		return say(buffer, "a receive failed: %s", ib_wc_status_msg(detail));
	case ZWK_STARTUP_FAILED:
		return startup_text(detail, buffer);
	case ZWK_UNANSWERED:
		return say(buffer, "no answer: %s", zwk_cause_of_call(detail));
	case ZWK_SILENCE:
		return say(buffer, "its peer has fallen silent: %pe", ERR_PTR(detail));
	case ZWK_UNSENT:
		return say(buffer, "a datagram could not be sent: %pe", ERR_PTR(detail));
	}
	return "none";
}

const char *zwk_cause_text(char *buffer, enum zwk_cause_kind kind, int detail)
{
	const char *text = words(buffer, kind, detail);

	if (text != buffer)
		strscpy(buffer, text, ZWK_CAUSE_TEXT);
	return buffer;
}
