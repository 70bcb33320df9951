/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The accepting side of start-up, for rdma_cm's listeners and for the rendezvous. */
#ifndef ZWK_CALLER_H
#define ZWK_CALLER_H

#include <linux/in6.h>

#include "../core/policy.h"
#include "task.h"

struct zwk_caller;
struct zwk_qp;

/*
 * Takes the connections of a listening socket. It starts a structure from
 * kmalloc(), which is freed with the last reference. One of the two functions is
 * set, and gets each caller whose request has come.
 */
struct zwk_acceptor {
	struct zwk_task task;
	struct socket *next;	/* accepted, and waiting for memory */
	refcount_t refs;	/* its owner's, and one for each caller */
	spinlock_t lock;	/* guards line */
	struct list_head line;	/* callers not yet queued, oldest first */
	/* Returns 0 if zwk_caller_queued() or a claim will follow, -EAGAIN or another errno. */
	int (*announce)(struct zwk_acceptor *acceptor, struct zwk_caller *caller);
	/* Must dismiss the caller. */
	void (*answer)(struct zwk_caller *caller);
};

struct zwk_caller {
	struct zwk_task task;
	struct zwk_acceptor *acceptor;	/* until its request has been queued */
	struct list_head node;
	struct in6_addr from;
	unsigned long since;
	unsigned long announced_at;
	unsigned long pause;		/* before it is announced again */
	bool announced;
	bool waiting;			/* for its turn; under the line's lock */
	bool evicted;
	int result;
	struct zw_startup peer;
};

/* The socket stays its owner's. */
int zwk_acceptor_start(struct zwk_acceptor *acceptor, struct socket *sock);
void zwk_acceptor_stop(struct zwk_acceptor *acceptor);

/*
 * Says whether the program's backlog had room for an announced caller, which is
 * otherwise announced again. Returns false if it has given up or been claimed.
 */
bool zwk_caller_queued(unsigned long id, bool queued);
/* By its task's id; NULL if it has given up. */
struct zwk_caller *zwk_caller_claim(unsigned long id);
/* Gives the QP, whose engine is locked, its link. */
int zwk_caller_accept(struct zwk_caller *caller, struct zwk_qp *qp,
		      const struct zw_mpa_params *wishes);
/* Rejects the caller unless it has been accepted, and frees it. */
int zwk_caller_dismiss(struct zwk_caller *caller, const void *private_data,
		       u8 length);

#endif
