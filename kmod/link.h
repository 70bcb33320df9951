/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A QP's TCP connection. While attached, all of it belongs to the engine. */
#ifndef ZWK_LINK_H
#define ZWK_LINK_H

#include "../core/keepalive.h"
#include "engine.h"
#include "input.h"
#include "loan.h"
#include "output.h"
#include "pace.h"
#include "seal.h"
#include "task.h"

/* When to try again after an allocation has failed. */
#define ZWK_RETRY_TIME	(HZ / 50)

enum zwk_phase {
	ZWK_LINK_OPEN,
	ZWK_LINK_CLOSING,
	ZWK_LINK_RESET,
};

/* A Send's wait for a receive. */
struct zwk_wait {
	unsigned long deadline;
	u32 msn;
	bool begun;
};

struct zwk_link {
	struct socket *sock;
	struct sock *sk;
	struct zwk_qp *qp;		/* while attached */
	wait_queue_entry_t watch;
	void (*saved_data_ready)(struct sock *sk);
	void (*saved_write_space)(struct sock *sk);

	enum zwk_phase phase;
	enum zwk_urgency urgency;
	unsigned long deadline;		/* of the phase */
	unsigned long report_deadline;	/* of an abrupt close */
	struct zwk_wait stall, refusal;
	struct zw_peer_watch silence;
	u32 confirmed_seq;		/* TCP's snd_una, when last looked at */
	bool severed;			/* the network is gone: do not linger */
	bool aligned;			/* see zw_tx_is_aligned() */

	struct zwk_pace pace;
	struct zwk_input input;
	struct zwk_seals seals;
	struct zwk_loans loans;
	struct zwk_task linger;
	struct zwk_output output;
};

/* For the memory that an attached link takes as it runs. */
static inline gfp_t zwk_link_gfp(const struct zwk_link *link)
{
	return link->sk->sk_allocation | __GFP_NOWARN |
	       (zwk_qp_is_kernel(link->qp) ? 0 : __GFP_ACCOUNT);
}

/* Takes over @sock if it succeeds. */
struct zwk_link *zwk_link_create(struct socket *sock);
/* Undoes that, before it is attached: the socket stays open. */
void zwk_link_cancel(struct zwk_link *link);
void zwk_link_free(struct zwk_link *link);

/* With the engine locked, as it still is afterwards. */
void zwk_link_attach(struct zwk_qp *qp, struct zwk_link *link,
		     const struct zw_negotiated *terms);
void zwk_link_detach(struct zwk_qp *qp);
/* Applies the QP's attributes to the socket. */
void zwk_link_tune(struct zwk_link *link);

/* Has the engine woken for each segment, if the terms need that. They can still change. */
void zwk_link_watch_segments(struct zwk_link *link);
/* For a plain peer: confirms what TCP has had acknowledged, and has let go of. */
void zwk_link_confirm(struct zwk_link *link);

/* silence.c. The first needs the socket unlocked, and the last one closed by TCP. */
void zwk_silence_init(struct zwk_link *link, enum zw_transport service);
void zwk_silence_watch(struct zwk_qp *qp);
/* Leaves the timing to TCP, for a link that is about to lose its QP. */
void zwk_silence_hand_over(struct zwk_link *link);
void zwk_silence_check_error(struct zwk_qp *qp);

/* linger.c: delivers the rest of a detached link's output, and frees it. */
void zwk_linger(struct zwk_link *link);

#endif
