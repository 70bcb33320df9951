/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* MPA start-up: RFC 5044 section 7, RFC 6581, and zwarp's offer. */
#ifndef ZW_CORE_MPA_STARTUP_H
#define ZW_CORE_MPA_STARTUP_H

#include "cm_params.h"

#define ZW_STARTUP_HEADER	20
#define ZW_STARTUP_MAX		(ZW_STARTUP_HEADER + 512)
/* What a program may pass: the rest is for RFC 6581 and the extensions. */
#define ZW_PRIVATE_MAX		500

#define ZW_EXTENSION_VERSION	3

/* The message by which an initiator lets the responder speak first. */
#define ZW_RTR_SEND		0x1
#define ZW_RTR_WRITE		0x2
#define ZW_RTR_READ		0x4

/* What this end asks for. */
struct zw_mpa_params {
	const void *private_data;
	u16 private_length;	/* at most ZW_PRIVATE_MAX */
	u16 ird, ord;		/* at most ZW_MAX_READS */
	u8 revision;		/* an initiator's: 1 or 2 */
	bool crc;
	bool markers;
	bool early;		/* place frames out of order; implies markers */
	bool strict;		/* neither offer nor accept extensions */
	bool rfc7306;		/* a plain peer is known to have it */
	struct zw_cm_params cm;	/* with these, at most ZW_CM_PRIVATE_MAX private bytes */
};

/* What was agreed. */
struct zw_negotiated {
	u32 error;		/* if set, the stream is to open with a Terminate */
	u16 ird, ord;
	u8 rtr;			/* one ZW_RTR_*, or 0 */
	/* The version, or 0. At a responder it awaits the initiator's hello. */
	u8 extension;
	bool initiator;
	bool crc;
	bool markers_in, markers_out;
	bool early;
	bool rfc7306;
	bool looped;		/* the stream leads back to this very QP */
};

enum zw_startup_result {
	ZW_STARTUP_MORE,
	ZW_STARTUP_DONE,
	ZW_STARTUP_REJECTED,
	ZW_STARTUP_MALFORMED,
};

/* The peer's start-up frame, as it arrives and once it is parsed. */
struct zw_startup {
	u8 frame[ZW_STARTUP_MAX];
	u16 received;
	bool initiator;		/* whether this end is */

	const u8 *private_data;
	u16 private_length;
	u16 ird, ord;		/* the peer's, held to ZW_MAX_READS */
	u16 ird_word, ord_word;	/* as sent, if enhanced */
	u8 extension;
	bool enhanced;
	struct zw_cm_params cm;
};

void zw_startup_init(struct zw_startup *peer, bool initiator);
/* How many bytes may be put at frame + received; never any of the stream. */
u32 zw_startup_wanted(const struct zw_startup *peer);
enum zw_startup_result zw_startup_received(struct zw_startup *peer, u32 len);

/* The private bytes that rdma_cm can pass on. */
#define ZW_CM_PRIVATE_MAX	255

/* Whether a request or an acceptance would lose more than padding in rdma_cm. */
static inline bool zw_private_data_overflows(const struct zw_startup *peer)
{
	u32 at;

	for (at = ZW_CM_PRIVATE_MAX; at < peer->private_length; at++)
		if (peer->private_data[at])
			return true;
	return false;
}

/* These write at most ZW_STARTUP_MAX bytes, and return how many. */
u32 zw_startup_request(const struct zw_mpa_params *params, u8 *to);
u32 zw_startup_accept(const struct zw_startup *peer,
		      const struct zw_mpa_params *params, struct zw_negotiated *negotiated,
		      u8 *to);
u32 zw_startup_reject(const struct zw_startup *peer,
		      const struct zw_mpa_params *params, u8 *to);

/* For an initiator, once the reply is ZW_STARTUP_DONE. */
void zw_startup_conclude(const struct zw_startup *peer,
			 const struct zw_mpa_params *params, struct zw_negotiated *negotiated);
/* For a stream that leads back to its own QP, and has no start-up frames. */
void zw_startup_loop(const struct zw_mpa_params *params, struct zw_negotiated *negotiated);

#endif
