/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* UD's messages, one to a UDP datagram; Documentation/wire.md specifies them. */
#ifndef ZW_CORE_UD_H
#define ZW_CORE_UD_H

#include "direct.h"

#define ZW_DATAGRAM_HEADER	40
#define ZW_DATAGRAM_MAX		4096

struct zw_datagram {
	struct zw_destination to;
	struct zw_gid source;	/* not in the header: the host takes it from IP */
	u32 source_qp;
	u32 qkey;
	u32 immediate;
	u32 length;		/* of the payload */
	u8 flags;		/* ZW_WORK_* */
	bool isatap;		/* the sender knows both GIDs in that form */
};

/* Writes the header for @req, from the QP with this number and Q_Key. */
void zw_datagram_encode(const struct zw_request *req, u32 qp_number, u32 qkey,
			u8 *to);
/* After that, if its source GID has the ISATAP form. */
void zw_datagram_from_isatap(const struct zw_destination *to, u8 *header);
/* The IP address that it goes to, from one of this family. */
struct zw_gid zw_datagram_target(const struct zw_destination *to, bool ipv4);
/*
 * @from has the header, if the whole datagram's @size allows for one. The header must
 * agree with @destination, which the host takes from IP.
 */
bool zw_datagram_decode(struct zw_datagram *datagram, const u8 *from, u32 size,
			const struct zw_gid *destination);

/* Whether its payload can be read now. If not, it waits for pages, or has failed. */
bool zw_datagram_may_leave(struct zw_qp *qp, const struct zw_request *req);

/*
 * Unless datagrams are waiting. Returns true if the host is to copy the payload to @sink, and
 * then call zw_datagram_placed().
 */
bool zw_datagram_open(struct zw_qp *qp, u32 qkey,
		      const struct zw_datagram *datagram, struct zw_cursor *sink);
void zw_datagram_placed(struct zw_qp *qp, const struct zw_datagram *datagram);

/*
 * Other QPs share the socket, so a datagram for on-demand memory cannot wait there. For each
 * that it has not opened, the host asks whether to queue a copy behind those that are @waiting.
 * Otherwise that datagram has been dealt with.
 */
bool zw_datagram_is_to_wait(struct zw_qp *qp, const struct zw_datagram *datagram, u32 waiting);
/* Whenever the QP runs, for the oldest of those. Returns false if it has to wait on. */
bool zw_datagram_store(struct zw_qp *qp, const struct zw_datagram *datagram, const u8 *payload);

/* The IP multicast group that carries the GID @group, in one family. */
struct zw_gid zw_multicast_address(const struct zw_gid *group, bool ipv4);

#endif
