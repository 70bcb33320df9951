// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "direct.h"

#define MAGIC		0x7a777276U
#define VERSION		2
/* Version 1 has no tokens, and so is always called back. */
#define GREETING_MIN	16

/* TCP needs several seconds to get past a few lost packets. */
#define PATIENCE_MIN	10000
#define PATIENCE_MAX	0x7fffffffU

/*
 * A program that is ending often has requests to a peer that has ended, and counts on
 * finishing before they fail.
 */
#define PATIENCE_STRANDED 250

#define MILLISECOND	1000000U
#define PAUSE_MIN	(5 * MILLISECOND)
#define PAUSE_MAX	(500 * MILLISECOND)

/* 0, 1 and all ones have meanings of their own. */
#define NUMBER_MIN	2
#define NUMBER_MAX	(ZW_MULTICAST_QP - 1)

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

void zw_rendezvous_wishes(struct zw_wishes *wishes,
			  const struct zw_greeting *greeting, u8 *buffer)
{
	*wishes = (struct zw_wishes) {
		.ird = ZW_MAX_READS,
		.ord = ZW_MAX_READS,
		.revision = 2,
		.crc = wishes->crc,
		.markers = wishes->markers,
	};
	if (!greeting)
		return;
	zw_put32(buffer, MAGIC);
	buffer[4] = VERSION;
	buffer[5] = greeting->service == ZW_UNRELIABLE;
	zw_put16(buffer + 6, 0);
	zw_put32(buffer + 8, greeting->from);
	zw_put32(buffer + 12, greeting->to);
	zw_put64(buffer + 16, greeting->token);
	zw_put64(buffer + 24, greeting->echo);
	wishes->private_data = buffer;
	wishes->private_length = ZW_GREETING_SIZE;
}

/* Later versions may make it longer. */
bool zw_greeting_decode(struct zw_greeting *greeting,
			const struct zw_startup *peer)
{
	bool has_tokens = peer->private_length >= ZW_GREETING_SIZE;
	const u8 *data = peer->private_data;

	if (!peer->extension || peer->private_length < GREETING_MIN ||
	    zw_get32(data) != MAGIC || !data[4] || data[5] > 1)
		return false;
	greeting->service = data[5] ? ZW_UNRELIABLE : ZW_RELIABLE;
	greeting->from = zw_get32(data + 8);
	greeting->to = zw_get32(data + 12);
	greeting->token = has_tokens ? zw_get64(data + 16) : 0;
	greeting->echo = has_tokens ? zw_get64(data + 24) : 0;
	return true;
}

void zw_pairing_begin(struct zw_pairing *pairing, enum zw_service service,
		      u32 number, u32 peer_number, u64 random)
{
	pairing->greeting = (struct zw_greeting) {
		.service = service,
		.from = number,
		.to = peer_number,
		.token = random | 1,
	};
}

static bool own_call_prevails(const struct zw_pairing *pairing)
{
	const struct zw_greeting *own = &pairing->greeting;

	if (own->from != own->to)
		return own->from > own->to;
	return memcmp(&pairing->local, &pairing->remote, sizeof(struct zw_gid)) > 0;
}

enum zw_answer zw_pairing_answer(struct zw_pairing *pairing,
				 const struct zw_greeting *greeting,
				 const struct zw_gid *from, const struct zw_gid *to,
				 bool crossed)
{
	struct zw_greeting *own = &pairing->greeting;
	bool viable = crossed && own->echo == greeting->token;

	if (greeting->service != own->service || greeting->from != own->to ||
	    !zw_gid_equal(to, &pairing->local))
		return ZW_REJECT;
	/* Another interface of this host calls from the address that it wants. */
	if (!zw_gid_equal(from, &pairing->remote) && !zw_gid_equal(from, to))
		return ZW_REJECT;
	own->echo = greeting->token;
	if (greeting->echo != own->token)
		return viable ? ZW_DEFER : ZW_CALL_BACK;
	return viable && own_call_prevails(pairing) ? ZW_DEFER : ZW_ACCEPT;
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

u32 zw_rendezvous_patience(enum zw_service service, u8 timeout, u8 retries)
{
	/* InfiniBand's 4.096 us times 2^timeout for each try, and no less. */
	u64 ms = ((4096ULL << timeout) * (retries + 1U) + 999999) / 1000000;

	/* UC has no time-out of its own. */
	if (service == ZW_UNRELIABLE)
		return PATIENCE_MIN;
	if (!timeout)
		return 0;
	if (ms < PATIENCE_MIN)
		return PATIENCE_MIN;
	return ms < PATIENCE_MAX ? ms : PATIENCE_MAX;
}

static enum zw_search_step give_up(struct zw_search *search, struct zw_qp *qp)
{
	u32 budget = qp->sq.depth;

	search->needed = false;
	search->bereft = true;
	if (qp->setup.service != ZW_UNRELIABLE) {
		zw_sq_give_up(qp, ZW_NO_ANSWER);
		return ZW_SEARCH_GIVEN_UP;
	}
	while (budget-- && zw_sq_head(qp)) {
		zw_sq_skip(qp);
		zw_host_count(qp, ZW_DATAGRAMS_DROPPED, 1);
	}
	return ZW_SEARCH_GIVEN_UP;
}

enum zw_search_step zw_search_insist(struct zw_search *search, struct zw_qp *qp,
				     enum zw_call call, u32 patience, u64 now)
{
	if (!search->needed) {
		search->needed = true;
		search->since = now;
		search->next_call = now;
		search->pause = PAUSE_MIN;
		/* By now the peer's port may be anybody's. */
		qp->sq.stranded |= search->bereft && qp->setup.service != ZW_UNRELIABLE;
	} else if (call == ZW_CALL_FAILED && search->bereft && !qp->sq.stranded) {
		return give_up(search, qp);
	}
	if (call == ZW_CALL_DEFERRED)
		search->next_call = now + PAUSE_MAX;

	search->heard = call == ZW_CALL_HEARD && !qp->sq.stranded;
	if (search->heard)
		search->since = now;
	if (qp->sq.stranded)
		patience = PATIENCE_STRANDED;
	search->deadline = patience ? search->since + (u64)patience * MILLISECOND :
				      ZW_NEVER;
	if (now >= search->deadline)
		return give_up(search, qp);
	if (qp->sq.stranded || call == ZW_CALLING || search->heard || now < search->next_call)
		return ZW_SEARCH_WAIT;
	search->next_call = now + search->pause;
	search->pause = zw_min(2 * search->pause, PAUSE_MAX);
	return ZW_SEARCH_CALL;
}

u64 zw_search_due(const struct zw_search *search, const struct zw_qp *qp,
		  bool calling)
{
	if (search->heard)
		return search->since + PAUSE_MAX;
	if (calling || qp->sq.stranded || search->deadline < search->next_call)
		return search->deadline;
	return search->next_call;
}

bool zw_search_again(struct zw_search *search, const struct zw_qp *qp, bool was_used)
{
	search->needed = false;
	search->bereft |= was_used;
	/* With nothing said yet, the peer may as well never have come. UC can lose messages. */
	return !search->bereft || qp->setup.service == ZW_UNRELIABLE;
}
