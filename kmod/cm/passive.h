/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The passive side of MPA start-up, for rdma_cm's listeners and for direct connections. */
#ifndef ZWK_CM_PASSIVE_H
#define ZWK_CM_PASSIVE_H

#include <linux/in6.h>

#include "core/waits.h"
#include "kmod/net/sock_work.h"

struct zwk_passive;
struct zwk_qp;

/*
 * Takes the connections of a listening socket. It starts a structure from
 * kmalloc(), which is freed with the last reference. One of the two functions is
 * set, and gets each connection whose request has come.
 */
struct zwk_listener {
	struct zwk_sock_work work;
	struct socket *next;	/* accepted, and waiting for memory */
	refcount_t refs;	/* its owner's, and one for each zwk_passive */
	spinlock_t lock;	/* guards pending */
	struct list_head pending;	/* those not yet queued, oldest first */
	/* Returns 0 if zwk_passive_queued() or a claim will follow, -EAGAIN or another errno. */
	int (*announce)(struct zwk_listener *listener, struct zwk_passive *passive);
	/* Must call zwk_passive_end(). */
	void (*answer)(struct zwk_passive *passive);
};

struct zwk_passive {
	struct zwk_sock_work work;
	struct zwk_listener *listener;	/* until its request has been queued */
	struct list_head node;
	struct in6_addr from;
	unsigned long since;
	unsigned long announced_at;
	unsigned long pause;		/* before it is announced again */
	bool announced;
	bool waiting;			/* for its turn; under the listener's lock */
	bool evicted;
	int result;			/* an enum zw_startup_result, or an errno */
	struct zw_startup peer;
};

/* The socket stays its owner's. */
int zwk_listener_start(struct zwk_listener *listener, struct socket *sock);
void zwk_listener_stop(struct zwk_listener *listener);

/*
 * Says whether the program's backlog had room for an announced request, which is
 * otherwise announced again. Returns false if it has given up or been claimed.
 */
bool zwk_passive_queued(unsigned long id, bool queued);
/* By its work's id; NULL if it has given up. */
struct zwk_passive *zwk_passive_claim(unsigned long id);
/* Gives the locked QP its connection. */
int zwk_passive_accept(struct zwk_passive *passive, struct zwk_qp *qp,
		       const struct zw_mpa_params *params);
/* Rejects the request unless it has been accepted, and frees it. */
int zwk_passive_end(struct zwk_passive *passive, const void *private_data,
		    u8 length);

#endif
