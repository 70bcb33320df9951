// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "rendezvous.h"

#define MAGIC		0x7a777276U
#define VERSION		1

/* TCP needs several seconds to get past a few lost packets. */
#define PATIENCE_MIN	10000
#define PATIENCE_MAX	0x7fffffffU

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
	wishes->private_data = buffer;
	wishes->private_length = ZW_GREETING_SIZE;
}

/* Later versions may make it longer. */
bool zw_greeting_decode(struct zw_greeting *greeting,
			const struct zw_startup *peer)
{
	const u8 *data = peer->private_data;

	if (!peer->extension || peer->private_length < ZW_GREETING_SIZE ||
	    zw_get32(data) != MAGIC || !data[4] || data[5] > 1)
		return false;
	greeting->service = data[5] ? ZW_UNRELIABLE : ZW_RELIABLE;
	greeting->from = zw_get32(data + 8);
	greeting->to = zw_get32(data + 12);
	return true;
}

bool zw_rendezvous_prevails(u32 number, const struct zw_gid *gid,
			    u32 peer_number, const struct zw_gid *peer_gid)
{
	if (number != peer_number)
		return number > peer_number;
	return memcmp(gid, peer_gid, sizeof(*gid)) > 0;
}

u32 zw_rendezvous_patience(u8 timeout, u8 retries)
{
	/* InfiniBand's 4.096 us times 2^timeout for each try, and no less. */
	u64 ms = ((4096ULL << timeout) * (retries + 1U) + 999999) / 1000000;

	if (!timeout)
		return 0;
	if (ms < PATIENCE_MIN)
		return PATIENCE_MIN;
	return ms < PATIENCE_MAX ? ms : PATIENCE_MAX;
}
