// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "crc32c.h"
#include "ud.h"
#include "internal.h"

#define MAGIC		0x7a77
#define VERSION		1
#define FLAG_SOLICITED	0x01
#define FLAG_IMMEDIATE	0x02
#define FLAG_ISATAP	0x04

/* In a request, this stands for the QP's own Q_Key. */
#define OWN_QKEY	0x80000000U

#define GRH_SIZE	40
#define GRH_NEXT_HEADER	0x1b

/* RoCE v2's IP header counts those of UDP, BTH and DETH, and the ICRC. */
#define ROCE_OVERHEAD	(8 + 12 + 8 + 4)
#define IPV4_SIZE	20
#define IPV4_DONT_FRAGMENT 0x4000
#define PROTOCOL_UDP	17

void zw_datagram_encode(const struct zw_request *req, u32 qp_number, u32 qkey,
			u8 *to)
{
	const struct zw_destination *destination = &req->destination;
	struct zw_gid gid = zw_gid_from_isatap(destination->gid);
	bool immediate = req->flags & ZW_WORK_IMMEDIATE;

	zw_put16(to, MAGIC);
	to[2] = VERSION;
	to[3] = (req->flags & ZW_WORK_SOLICITED ? FLAG_SOLICITED : 0) |
		(immediate ? FLAG_IMMEDIATE : 0);
	zw_put32(to + 4, destination->qp_number);
	zw_put32(to + 8, qp_number);
	zw_put32(to + 12, req->remote_key & OWN_QKEY ? qkey : req->remote_key);
	zw_put32(to + 16, immediate ? req->immediate : 0);
	to[20] = destination->traffic_class;
	to[21] = destination->hop_limit;
	zw_put16(to + 22, 0);
	memcpy(to + 24, &gid, sizeof(gid));
}

void zw_datagram_from_isatap(const struct zw_destination *to, u8 *header)
{
	if (zw_gid_is_isatap(&to->gid))
		header[3] |= FLAG_ISATAP;
}

struct zw_gid zw_datagram_target(const struct zw_destination *to, bool ipv4)
{
	if (to->qp_number == ZW_MULTICAST_QP)
		return zw_multicast_address(&to->gid, ipv4);
	return zw_gid_from_isatap(to->gid);
}

static bool is_sent_to(const struct zw_destination *to, const struct zw_gid *destination)
{
	struct zw_gid address = zw_datagram_target(to, zw_gid_is_ipv4(destination));

	return zw_gid_equal(&address, destination);
}

bool zw_datagram_decode(struct zw_datagram *datagram, const u8 *from, u32 size,
			const struct zw_gid *destination)
{
	if (size < ZW_DATAGRAM_HEADER ||
	    size > ZW_DATAGRAM_HEADER + ZW_DATAGRAM_MAX ||
	    zw_get16(from) != MAGIC || from[2] != VERSION)
		return false;
	*datagram = (struct zw_datagram) {
		.flags = ZW_WORK_DATAGRAM |
			 (from[3] & FLAG_SOLICITED ? ZW_WORK_SOLICITED : 0) |
			 (from[3] & FLAG_IMMEDIATE ? ZW_WORK_IMMEDIATE : 0),
		.isatap = from[3] & FLAG_ISATAP,
		.to.qp_number = zw_get32(from + 4),
		.source_qp = zw_get32(from + 8) & ZW_MULTICAST_QP,
		.qkey = zw_get32(from + 12),
		.immediate = zw_get32(from + 16),
		.to.traffic_class = from[20],
		.to.hop_limit = from[21],
		.length = size - ZW_DATAGRAM_HEADER,
	};
	memcpy(&datagram->to.gid, from + 24, sizeof(datagram->to.gid));
	return is_sent_to(&datagram->to, destination);
}

static u32 roce_length(const struct zw_datagram *datagram)
{
	return ROCE_OVERHEAD + (datagram->flags & ZW_WORK_IMMEDIATE ? 4 : 0) +
	       (datagram->length + 3) / 4 * 4;
}

static void put_ipv4_header(u8 *to, const struct zw_datagram *datagram)
{
	u32 sum = 0, at;

	to[0] = 4 << 4 | IPV4_SIZE / 4;
	to[1] = datagram->to.traffic_class;
	zw_put16(to + 2, IPV4_SIZE + roce_length(datagram));
	zw_put16(to + 6, IPV4_DONT_FRAGMENT);
	to[8] = datagram->to.hop_limit;
	to[9] = PROTOCOL_UDP;
	memcpy(to + 12, datagram->source.raw + 12, 4);
	memcpy(to + 16, datagram->to.gid.raw + 12, 4);
	for (at = 0; at < IPV4_SIZE; at += 2)
		sum += zw_get16(to + at);
	sum = (sum & 0xffff) + (sum >> 16);
	zw_put16(to + 10, ~(sum + (sum >> 16)));
}

static void put_ipv6_header(u8 *to, const struct zw_datagram *datagram, bool roce)
{
	struct zw_gid gids[] = { datagram->source, datagram->to.gid };

	if (datagram->isatap) {
		gids[0] = zw_gid_to_isatap(gids[0]);
		gids[1] = zw_gid_to_isatap(gids[1]);
	}
	zw_put32(to, 6U << 28 | (u32)datagram->to.traffic_class << 20);
	zw_put16(to + 4, roce ? roce_length(datagram) : datagram->length);
	/* GID 0 is of RoCE v1. */
	to[6] = roce && !datagram->isatap ? PROTOCOL_UDP : GRH_NEXT_HEADER;
	to[7] = datagram->to.hop_limit;
	memcpy(to + 8, gids, sizeof(gids));
}

static bool has_ipv4_header(const struct zw_datagram *datagram, bool roce)
{
	return roce && !datagram->isatap && zw_gid_is_ipv4(&datagram->to.gid) &&
	       zw_gid_is_ipv4(&datagram->source);
}

/* By its form, libibverbs knows which type of GID to look for. */
static bool store_grh(struct zw_cursor *sink, const struct zw_datagram *datagram, bool roce)
{
	u8 grh[GRH_SIZE] = { 0 };

	if (has_ipv4_header(datagram, roce))
		put_ipv4_header(grh + GRH_SIZE - IPV4_SIZE, datagram);
	else
		put_ipv6_header(grh, datagram, roce);
	return zw_cursor_store(sink, grh, sizeof(grh));
}

/* Returns whether the QP has a receive in hand for it. */
static bool admit(struct zw_qp *qp, u32 qkey, const struct zw_datagram *datagram)
{
	struct zw_receive *receive = &qp->rq.receive;

	if (qp->state != ZW_IDLE || datagram->qkey != qkey || !zw_rq_take(qp)) {
		zw_host_count(qp, ZW_DATAGRAMS_DROPPED, 1);
		return false;
	}
	if (receive->status) {
		zw_qp_close(qp);
		return false;
	}
	/* Anyone can send a datagram, so this must not end the QP. */
	if (receive->length < GRH_SIZE + datagram->length) {
		struct zw_completion done = { .status = ZW_LOCAL_LENGTH_ERROR };

		zw_rq_complete(qp, &done);
		return false;
	}
	return true;
}

bool zw_datagram_open(struct zw_qp *qp, u32 qkey,
		      const struct zw_datagram *datagram, struct zw_cursor *sink)
{
	if (!admit(qp, qkey, datagram) || qp->rq.receive.on_demand)
		return false;
	*sink = (struct zw_cursor) { qp->rq.receive.sges, 0 };
	store_grh(sink, datagram, qp->setup.roce);
	return true;
}

bool zw_datagram_is_to_wait(struct zw_qp *qp, const struct zw_datagram *datagram, u32 waiting)
{
	bool wanted = qp->state == ZW_IDLE && datagram->qkey == qp->attr.qkey;

	if (!waiting)
		return wanted && qp->rq.filling && qp->rq.receive.on_demand;
	if (wanted && waiting < zw_host_recv_count(qp) + qp->rq.filling)
		return true;
	zw_host_count(qp, ZW_DATAGRAMS_DROPPED, 1);
	return false;
}

bool zw_datagram_store(struct zw_qp *qp, const struct zw_datagram *datagram, const u8 *payload)
{
	u32 len = GRH_SIZE + datagram->length;

	while (admit(qp, qp->attr.qkey, datagram)) {
		struct zw_cursor sink = { qp->rq.receive.sges, 0 };
		enum zw_presence presence = zw_page_in(qp, sink, len, len, true);

		if (presence == ZW_ABSENT)
			return false;
		if (presence == ZW_HOLE) {
			qp->rq.receive.status = ZW_LOCAL_PROTECTION_ERROR;
		} else if (store_grh(&sink, datagram, qp->setup.roce) &&
			   zw_cursor_store(&sink, payload, datagram->length)) {
			zw_datagram_placed(qp, datagram);
			break;
		}
	}
	return true;
}

bool zw_datagram_may_leave(struct zw_qp *qp, const struct zw_request *req)
{
	enum zw_presence presence;

	if (!zw_sges_are_on_demand(req->sges, req->num_sge))
		return true;
	presence = zw_page_in(qp, (struct zw_cursor) { req->sges, 0 }, req->length, req->length,
			      false);
	if (presence == ZW_HOLE)
		zw_sq_give_up(qp, ZW_LOCAL_PROTECTION_ERROR);
	return presence == ZW_PRESENT;
}

void zw_datagram_placed(struct zw_qp *qp, const struct zw_datagram *datagram)
{
	struct zw_completion done = {
		.length = GRH_SIZE + datagram->length,
		.flags = datagram->flags,
		.immediate = datagram->immediate,
		.source_qp = datagram->source_qp,
	};

	if (has_ipv4_header(datagram, qp->setup.roce))
		done.flags |= ZW_WORK_IPV4;
	zw_host_count(qp, ZW_RX_PLACED_BYTES, datagram->length);
	zw_rq_complete(qp, &done);
}

/* Programs choose GIDs of any scope, so they are hashed into site-local groups. */
struct zw_gid zw_multicast_address(const struct zw_gid *group, bool ipv4)
{
	u32 hash = ~zw_host_crc32c(ZW_CRC_SEED, group, sizeof(*group)) & 0xffff;
	struct zw_gid address = { { 0 } };

	if (ipv4) {
		zw_put16(address.raw + 10, 0xffff);
		zw_put32(address.raw + 12, 0xefc20000U | hash);
	} else {
		zw_put16(address.raw, 0xff15);
		zw_put32(address.raw + 12, 0xfa770000U | hash);
	}
	return address;
}
