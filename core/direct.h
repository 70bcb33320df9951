/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* How QPs that were connected by hand find each other; see Documentation/wire.md. */
#ifndef ZW_CORE_DIRECT_H
#define ZW_CORE_DIRECT_H

#include "gid.h"
#include "mpa_connect.h"

#define ZW_GREETING_SIZE	32
#define ZW_DEFERRAL_SIZE	4
#define ZW_GSI_QP		1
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

/*
 * The @nth port to try for a new QP, of last - first. QP1's comes last, since a RoCE link may
 * yet need it.
 */
u16 zw_port_to_try(struct zw_ports ports, u32 random, u32 nth);
/* How many QP numbers have @port, and the @nth of them. */
u32 zw_numbers_at(struct zw_ports ports, u16 port);
u32 zw_number_at(struct zw_ports ports, u16 port, u32 nth);

/* At most this share of a port's numbers is in use, so that a guess misses. */
static inline u32 zw_port_capacity(struct zw_ports ports, u16 port)
{
	return zw_numbers_at(ports, port) / 4;
}

/* The active side's private data. */
struct zw_greeting {
	enum zw_transport transport;
	enum zw_xrc xrc;
	u32 from, to;
	u64 token;	/* the active side's secret, which only its peer's port is told */
	u64 echo;	/* what it takes for the passive side's; 0 if it has none */
};

/* Completes @params for either end. The active side's greeting is put in @buffer. */
void zw_direct_params(struct zw_mpa_params *params,
		      const struct zw_greeting *greeting, u8 *buffer);
bool zw_greeting_decode(struct zw_greeting *greeting,
			const struct zw_startup *peer);

/* A QP, and the peer that its program has named. */
struct zw_pairing {
	struct zw_greeting greeting;	/* of its own attempts */
	struct zw_gid local, remote;
};

/*
 * Anyone at the peer's address can claim its number, but only the peer has its port. So a
 * request is accepted only if it echoes a token that this QP has sent to that port.
 */
enum zw_answer {
	ZW_REJECT,
	ZW_DEFER,	/* reject it with a deferral: our own attempt will do */
	ZW_CONNECT_BACK,	/* the same, and replace any attempt of ours with a new one */
	ZW_ACCEPT,
};

/* @random is 64 bits that nobody can guess. */
void zw_pairing_begin(struct zw_pairing *pairing, enum zw_transport transport, enum zw_xrc xrc,
		      u32 number, u32 peer_number, u64 random);
/*
 * For a QP that listens. With @crossed its own attempt has sent its request, and so
 * may have been accepted; both ends keep the same one.
 */
enum zw_answer zw_pairing_answer(struct zw_pairing *pairing,
				 const struct zw_greeting *greeting,
				 const struct zw_gid *from, const struct zw_gid *to,
				 bool crossed);
/* The private data of a rejection that promises to connect back. */
void zw_deferral_encode(u8 *buffer);
bool zw_is_deferral(const struct zw_startup *reply);

/* The milliseconds that a request waits for an absent peer; 0 is for ever. */
u32 zw_qp_timeout(const struct zw_qp *qp);

/*
 * At RTR each end listens, and then connects once: the later one finds the earlier. After
 * that an end retries only while a request waits, so a QP whose peer never comes costs
 * nothing. This times those attempts. It starts as zeros.
 */
struct zw_retry {
	u64 since;		/* when a request began to wait */
	u64 heard_at;		/* when heard was last looked at */
	u64 deadline;
	u64 next_attempt;
	u32 pause;		/* after the next attempt */
	bool heard;		/* the peer's kernel has our request; its process may be stopped */
	bool needed;		/* a request waits */
	bool idle;		/* none could leave at the latest step */
	bool peer_gone;		/* the peer has come and gone, or never came */
};

enum zw_retry_step {
	ZW_RETRY_WAIT,
	ZW_RETRY_CONNECT,
	/* The host ends its attempt. UC's requests are dropped, and RC's first fails. */
	ZW_RETRY_GIVEN_UP,
};

/*
 * For an idle QP with no stream. @connect is its attempt, if one is under way, and @err what
 * zw_connect_advance() has just returned, or 0.
 */
enum zw_retry_step zw_direct_step(struct zw_retry *retry, struct zw_qp *qp,
				  const struct zw_connect *connect, int err, u64 now);
/* When the next step is due, after any attempt has been started; or ZW_NEVER. */
u64 zw_retry_due(const struct zw_retry *retry, const struct zw_qp *qp,
		 bool connecting);
/* After zw_qp_restart(). Returns whether to listen again. */
bool zw_retry_restart(struct zw_retry *retry, const struct zw_qp *qp, bool was_used);

#endif
