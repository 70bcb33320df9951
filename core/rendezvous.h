/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* How QPs that were connected by hand find each other; see Documentation/wire.md. */
#ifndef ZW_CORE_RENDEZVOUS_H
#define ZW_CORE_RENDEZVOUS_H

#include "qp.h"

#define ZW_GREETING_SIZE	16
#define ZW_MULTICAST_QP		0xffffff

#define ZW_FIRST_PORT		62500
#define ZW_LAST_PORT		63500

/* The last port is multicast's, so first < last. */
struct zw_ports {
	u16 first, last;
};

static inline u16 zw_port_of(struct zw_ports ports, u32 qp_number)
{
	if (qp_number == ZW_MULTICAST_QP)
		return ports.last;
	return ports.first + qp_number % (u32)(ports.last - ports.first);
}

/* How many QP numbers have @port, and the @nth of them. */
u32 zw_numbers_at(struct zw_ports ports, u16 port);
u32 zw_number_at(struct zw_ports ports, u16 port, u32 nth);

/* A caller's private data. */
struct zw_greeting {
	enum zw_service service;
	u32 from, to;
};

/* Completes @wishes for either end. A caller's greeting is put in @buffer. */
void zw_rendezvous_wishes(struct zw_wishes *wishes,
			  const struct zw_greeting *greeting, u8 *buffer);
bool zw_greeting_decode(struct zw_greeting *greeting,
			const struct zw_startup *peer);

/* When two calls cross, whether the one from this end is to be kept. */
bool zw_rendezvous_prevails(u32 number, const struct zw_gid *gid,
			    u32 peer_number, const struct zw_gid *peer_gid);

/*
 * The milliseconds that a stranded request waits. A program that is ending often
 * has some to a peer that has ended, and counts on finishing before they fail.
 */
#define ZW_STRANDED_PATIENCE	250

/* The milliseconds that a request waits for an absent peer; 0 is for ever. */
u32 zw_rendezvous_patience(u8 timeout, u8 retries);

#endif
