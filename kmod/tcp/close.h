/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_TCP_CLOSE_H
#define ZWK_TCP_CLOSE_H

struct zwk_qp;

/* How long a closing connection may wait to get its zero-copy pages back. */
enum zwk_urgency {
	ZWK_GRACEFUL,	/* for the peer, a while */
	ZWK_ABRUPT,	/* for a last ack, and this machine's own queues */
	ZWK_NOW,	/* not at all */
};

/* Takes a closing connection a step further, in the end off its QP. */
void zwk_close_advance(struct zwk_qp *qp);

#endif
