// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "names.h"
#include "rdmap_terminate.h"

static const struct error_name {
	const char *text;
	u32 errors[3];
} error_names[] = {
	{ "bad local request, receive or key", { ZW_ERR_LOCAL } },
	{ "the peer lacks Atomic Write, or immediate data and atomics (see the rfc7306 parameter)",
	  { ZW_ERR_NOT_AGREED } },
	{ "misaligned atomic, or a fault at the peer", { ZW_ERR_MISALIGNED } },
	{ "unknown key", { ZW_ERR_SOURCE_STAG, ZW_ERR_SINK_STAG } },
	{ "outside the region, or its memory is not mapped",
	  { ZW_ERR_SOURCE_BOUNDS, ZW_ERR_SINK_BOUNDS } },
	{ "the region does not allow this access", { ZW_ERR_ACCESS } },
	{ "key of another protection domain", { ZW_ERR_SOURCE_PD, ZW_ERR_SINK_PD } },
	{ "address wraps", { ZW_ERR_SOURCE_WRAP, ZW_ERR_SINK_WRAP } },
	{ "wrong protocol version",
	  { ZW_ERR_RDMAP_VERSION, ZW_ERR_TAGGED_VERSION, ZW_ERR_UNTAGGED_VERSION } },
	{ "unexpected opcode, or one that qp_access_flags forbids", { ZW_ERR_OPCODE } },
	{ "key cannot be invalidated", { ZW_ERR_CANNOT_INVALIDATE } },
	{ "malformed message", { ZW_ERR_MALFORMED } },
	{ "unknown queue number, or no such SRQ in the XRC domain", { ZW_ERR_QUEUE } },
	{ "no receive posted, or too many Reads", { ZW_ERR_NO_BUFFER } },
	{ "message out of sequence", { ZW_ERR_MSN } },
	{ "bad message offset", { ZW_ERR_MESSAGE_OFFSET } },
	{ "message longer than its buffer", { ZW_ERR_TOO_LONG } },
	{ "bad CRC", { ZW_ERR_CRC } },
	{ "a marker disagrees with its frame's length", { ZW_ERR_MARKER } },
	{ "cannot serve that many Reads", { ZW_ERR_INSUFFICIENT_IRD } },
	{ "no common ready-to-receive message", { ZW_ERR_NO_RTR } },
	{ "unspecified error" }
};

const char *zw_error_name(u32 error)
{
	const struct error_name *name;

	for (name = error_names; name->errors[0]; name++)
		if (error && (error == name->errors[0] || error == name->errors[1] ||
			      error == name->errors[2]))
			break;
	return name->text;
}

const char *zw_terminate_text(char *buffer, u32 error, bool received)
{
	snprintf(buffer, ZW_TEXT_SIZE, "%s Terminate %u/%u/0x%02x: %s",
		 received ? "received" : "sent", zw_error_layer(error), zw_error_type(error),
		 (u8)error, zw_error_name(error));
	return buffer;
}

const char *zw_direct_hint(int err)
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
		return NULL;
	}
}
