// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "names.h"
#include "rdmap_terminate.h"

const char *zw_terminate_text(char *buffer, u32 error, bool received)
{
	snprintf(buffer, ZW_TEXT_SIZE, "%s Terminate %u/%u/0x%02x: %s",
		 received ? "received" : "sent", error >> 12 & 0xf, error >> 8 & 0xf, error & 0xff,
		 zw_error_name(error));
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
