// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "direct.h"

#define MAGIC		0x7a777276U
#define VERSION		2

enum greeting_type {
	TYPE_RC,
	TYPE_UC,
	TYPE_XRC_INITIATOR,
	TYPE_XRC_TARGET,
};

/* TCP needs several seconds to get past a few lost packets. */
#define TIMEOUT_MIN	10000
#define TIMEOUT_MAX	0x7fffffffU

/*
 * A program that is ending often has requests to a peer that has ended, and counts on
 * finishing before they fail.
 */
#define TIMEOUT_STRANDED 250

#define PAUSE_MIN	(5 * ZW_MSEC)
#define PAUSE_MAX	(500 * ZW_MSEC)

/* 0, 1 and all ones have meanings of their own. */
#define NUMBER_MIN	2
#define NUMBER_MAX	(ZW_MULTICAST_QP - 1)

u16 zw_port_to_try(struct zw_ports ports, u32 random, u32 nth)
{
	u32 others = ports.last - ports.first - 1;
	u32 beyond = nth < others ? 1 + (random % others + nth) % others : 0;

	return zw_port_of(ports, ZW_GSI_QP + beyond);
}

u32 zw_number_at(struct zw_ports ports, u16 port, u32 nth)
{
	u32 step = ports.last - ports.first, number = port - ports.first;

	while (number < NUMBER_MIN)
		number += step;
	return number + nth * step;
}

u32 zw_numbers_at(struct zw_ports ports, u16 port)
{
	return (NUMBER_MAX - zw_number_at(ports, port, 0)) /
	       (u32)(ports.last - ports.first) + 1;
}

void zw_direct_params(struct zw_mpa_params *params,
		      const struct zw_greeting *greeting, u8 *buffer)
{
	*params = (struct zw_mpa_params) {
		.ird = ZW_MAX_READS,
		.ord = ZW_MAX_READS,
		.revision = 2,
		.crc = params->crc,
		.markers = params->markers,
	};
	if (!greeting)
		return;
	zw_put32(buffer, MAGIC);
	buffer[4] = VERSION;
	if (greeting->xrc)
		buffer[5] = greeting->xrc == ZW_XRC_TARGET ? TYPE_XRC_TARGET : TYPE_XRC_INITIATOR;
	else
		buffer[5] = greeting->transport == ZW_UC ? TYPE_UC : TYPE_RC;
	zw_put16(buffer + 6, 0);
	zw_put32(buffer + 8, greeting->from);
	zw_put32(buffer + 12, greeting->to);
	zw_put64(buffer + 16, greeting->token);
	zw_put64(buffer + 24, greeting->echo);
	params->private_data = buffer;
	params->private_length = ZW_GREETING_SIZE;
}

/* Later versions may make it longer. */
bool zw_greeting_decode(struct zw_greeting *greeting,
			const struct zw_startup *peer)
{
	const u8 *data = peer->private_data;

	if (!peer->extension || peer->private_length < ZW_GREETING_SIZE ||
	    zw_get32(data) != MAGIC || data[4] < VERSION || data[5] > TYPE_XRC_TARGET)
		return false;
	greeting->transport = data[5] == TYPE_UC ? ZW_UC : ZW_RC;
	greeting->xrc = ZW_NOT_XRC;
	if (data[5] >= TYPE_XRC_INITIATOR)
		greeting->xrc = data[5] == TYPE_XRC_TARGET ? ZW_XRC_TARGET : ZW_XRC_INITIATOR;
	greeting->from = zw_get32(data + 8);
	greeting->to = zw_get32(data + 12);
	greeting->token = zw_get64(data + 16);
	greeting->echo = zw_get64(data + 24);
	return true;
}

void zw_pairing_begin(struct zw_pairing *pairing, enum zw_transport transport, enum zw_xrc xrc,
		      u32 number, u32 peer_number, u64 random)
{
	pairing->greeting = (struct zw_greeting) {
		.transport = transport,
		.xrc = xrc,
		.from = number,
		.to = peer_number,
		.token = random | 1,
	};
}

static bool own_connect_prevails(const struct zw_pairing *pairing)
{
	const struct zw_greeting *own = &pairing->greeting;

	if (own->from != own->to)
		return own->from > own->to;
	return memcmp(&pairing->local, &pairing->remote, sizeof(struct zw_gid)) > 0;
}

static bool types_match(const struct zw_greeting *own, const struct zw_greeting *peer)
{
	return peer->transport == own->transport &&
	       (own->xrc ? peer->xrc && peer->xrc != own->xrc : !peer->xrc);
}

enum zw_answer zw_pairing_answer(struct zw_pairing *pairing,
				 const struct zw_greeting *greeting,
				 const struct zw_gid *from, const struct zw_gid *to,
				 bool crossed)
{
	struct zw_greeting *own = &pairing->greeting;
	bool viable = crossed && own->echo == greeting->token;

	if (!types_match(own, greeting) || greeting->from != own->to ||
	    !zw_gid_equal(to, &pairing->local))
		return ZW_REJECT;
	/* Another interface of this host connects from the address that it wants. */
	if (!zw_gid_equal(from, &pairing->remote) && !zw_gid_equal(from, to))
		return ZW_REJECT;
	own->echo = greeting->token;
	if (greeting->echo != own->token)
		return viable ? ZW_DEFER : ZW_CONNECT_BACK;
	return viable && own_connect_prevails(pairing) ? ZW_DEFER : ZW_ACCEPT;
}

void zw_deferral_encode(u8 *buffer)
{
	zw_put32(buffer, MAGIC);
}

bool zw_is_deferral(const struct zw_startup *reply)
{
	return reply->private_length >= ZW_DEFERRAL_SIZE &&
	       zw_get32(reply->private_data) == MAGIC;
}

u32 zw_qp_timeout(const struct zw_qp *qp)
{
	/* InfiniBand's 4.096 us times 2^timeout for each try, and no less. */
	u64 ms = ((4096ULL << qp->attr.timeout) * (qp->attr.retry_cnt + 1) + 999999) / 1000000;

	/* UC has no time-out of its own. */
	if (qp->setup.transport == ZW_UC)
		return TIMEOUT_MIN;
	if (!qp->attr.timeout)
		return 0;
	if (ms < TIMEOUT_MIN)
		return TIMEOUT_MIN;
	return ms < TIMEOUT_MAX ? ms : TIMEOUT_MAX;
}

static enum zw_retry_step give_up(struct zw_retry *retry, struct zw_qp *qp)
{
	u32 budget = qp->sq.depth;

	retry->needed = false;
	retry->peer_gone = true;
	if (qp->setup.transport != ZW_UC) {
		zw_sq_give_up(qp, ZW_NO_ANSWER);
		return ZW_RETRY_GIVEN_UP;
	}
	while (budget-- && zw_sq_head(qp)) {
		zw_sq_skip(qp);
		zw_host_count(qp, ZW_DATAGRAMS_DROPPED, 1);
	}
	return ZW_RETRY_GIVEN_UP;
}

enum zw_retry_step zw_direct_step(struct zw_retry *retry, struct zw_qp *qp,
				  const struct zw_connect *connect, int err, u64 now)
{
	bool deferred = err == -EAGAIN, failed = err && !connect && !deferred;
	u32 timeout = zw_qp_timeout(qp);

	retry->idle = qp->attr.qp_state < ZW_QPS_RTS || !zw_sq_head(qp);
	if (retry->idle)
		return ZW_RETRY_WAIT;
	if (!retry->needed) {
		retry->needed = true;
		retry->since = now;
		retry->next_attempt = now;
		retry->pause = PAUSE_MIN;
		/* By now the peer's port may be anybody's. */
		qp->sq.stranded |= retry->peer_gone && qp->setup.transport != ZW_UC;
	} else if (failed && retry->peer_gone && !qp->sq.stranded) {
		return give_up(retry, qp);
	} else if (retry->heard) {
		/* The clock stops, but does not start anew: a peer may refuse every attempt. */
		retry->since += now - retry->heard_at;
	}
	if (deferred)
		retry->next_attempt = now + PAUSE_MAX;

	retry->heard = connect && connect->requested && !qp->sq.stranded;
	retry->heard_at = now;
	if (qp->sq.stranded)
		timeout = TIMEOUT_STRANDED;
	retry->deadline = timeout ? retry->since + timeout * ZW_MSEC :
				      ZW_NEVER;
	if (now >= retry->deadline)
		return give_up(retry, qp);
	if (qp->sq.stranded || connect || now < retry->next_attempt)
		return ZW_RETRY_WAIT;
	retry->next_attempt = now + retry->pause;
	retry->pause = zw_min(2 * retry->pause, PAUSE_MAX);
	return ZW_RETRY_CONNECT;
}

u64 zw_retry_due(const struct zw_retry *retry, const struct zw_qp *qp,
		 bool connecting)
{
	if (retry->idle || !retry->needed)
		return ZW_NEVER;
	if (retry->heard)
		return retry->heard_at + PAUSE_MAX;
	if (connecting || qp->sq.stranded || retry->deadline < retry->next_attempt)
		return retry->deadline;
	return retry->next_attempt;
}

bool zw_retry_restart(struct zw_retry *retry, const struct zw_qp *qp, bool was_used)
{
	retry->needed = false;
	retry->peer_gone |= was_used;
	/* With nothing said yet, the peer may as well never have come. UC can lose messages. */
	return !retry->peer_gone || qp->setup.transport == ZW_UC;
}
