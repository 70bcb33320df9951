/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A queue pair. Locks, outermost first:
 *
 *   zwk_pd.lock  ->  zwk_qp.lock  ->  the socket's lock  ->  spinlocks
 *
 * The core and all that is marked "engine" belong to whoever holds the socket's
 * lock if the QP has a link, and zwk_qp.lock otherwise. Process context takes
 * both, through zwk_engine_lock(); the receive callback has only the socket's.
 */
#ifndef ZWK_QP_H
#define ZWK_QP_H

#include <rdma/iw_cm.h>

#include "../core/policy.h"
#include "../core/srq.h"
#include "agenda.h"
#include "device.h"
#include "owner.h"
#include "receives.h"
#include "record.h"
#include "rendezvous.h"

/* In the list of a PD whose regions the QP may hold. */
struct zwk_pd_user {
	struct list_head node;
	struct zwk_qp *qp;
};

/* ib_core frees its part at once, while lookups under RCU may still see ours. */
struct zwk_qp_handle {
	struct ib_qp ib;
	struct zwk_qp *qp;
};

struct zwk_qp {
	/* Fixed at creation */
	struct ib_qp *ib;
	struct zwk_device *device;
	struct zwk_owner owner;
	struct ib_qp_cap cap;
	struct zw_request *requests;
	struct zw_bound_sge *spans;
	struct zwk_port *port;		/* unless it is the kernel's */
	struct zwk_srq *srq;
	bool signal_all;

	refcount_t refs;		/* the table's, and one for each lookup */
	struct completion unused;
	struct zwk_qp_handle stand_in;	/* what iw_cm holds */
	refcount_t holds;		/* on this memory: ib_core's and iw_cm's */
	struct rcu_head rcu;
	struct zwk_pd_user own_pd, srq_pd;
	struct zw_srq_waiter srq_waiter;

	unsigned long woken;		/* news for the engine; see engine.c */
	struct workqueue_struct *queue;
	struct work_struct work;
	struct timer_list timer;
	struct zwk_item item;
	u32 awaits_visit;		/* for how long news may; the engine sets it */

	struct mutex lock;		/* guards the next three */
	struct iw_cm_id *cm_id;		/* held while it is owed an event */
	struct zwk_dial *dial;
	struct {
		struct mem_cgroup *memcg;
		unsigned int flags;
	} holder;			/* what the lock's holder had before */

	/* These change under both locks. */
	struct zwk_link *link;
	enum ib_qp_state state;
	struct ib_qp_attr attr;		/* as the program set them */

	/* Engine */
	struct zwk_ring send;
	struct zwk_receives recv;	/* unless it has an SRQ */
	struct zwk_rendezvous rendezvous;
	u32 send_cq_end, recv_cq_end;	/* the CQs' tails after its last successes */
	unsigned long flushed_at;
	bool has_windows;
	bool owes_established, owes_drained;	/* asynchronous events */
	bool owes_failure;		/* see zwk_qp_cut_off() */
	bool overrun;			/* a completion was lost */
	bool discarding;		/* completions and events are not wanted */
	struct zw_qp core;
	struct zwk_record record;
};

static inline struct zwk_qp *zwk_qp(struct ib_qp *ibqp)
{
	return container_of(ibqp, struct zwk_qp_handle, ib)->qp;
}

static inline struct zwk_qp *zwk_qp_of(struct zw_qp *core)
{
	return container_of(core, struct zwk_qp, core);
}

static inline bool zwk_qp_is_kernel(const struct zwk_qp *qp)
{
	return zwk_owner_is_kernel(&qp->owner);
}

/* How it reaches its peers. This needs the engine. */
static inline const char *zwk_qp_via(const struct zwk_qp *qp)
{
	if (qp->core.setup.transport == ZW_UD)
		return "udp";
	return qp->core.setup.transport == ZW_IWARP ? "rdma_cm" : "by_hand";
}

/* These return a QP with a reference, or NULL. */
struct zwk_qp *zwk_qp_find(unsigned long number);
/* `rdma resource` lists a QP even after zwk_destroy_qp(), and skips it on -EAGAIN. */
struct zwk_qp *zwk_qp_find_listed(const struct ib_qp *ibqp);
/* The device's next after *@number, which becomes its own. */
struct zwk_qp *zwk_qp_next(const struct zwk_device *device, unsigned long *number);
void zwk_qp_put(struct zwk_qp *qp);

int zwk_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *attr,
		  struct ib_udata *udata);
int zwk_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata);
struct ib_qp *zwk_iw_get_qp(struct ib_device *ibdev, int number);
void zwk_iw_add_ref(struct ib_qp *ibqp);
void zwk_iw_rem_ref(struct ib_qp *ibqp);

/* qp_state.c */
void zwk_qp_init_state(struct zwk_qp *qp, enum ib_qp_type type);
/* These need the engine. */
void zwk_qp_raise(struct zwk_qp *qp, enum ib_event_type type);
void zwk_qp_cut_off(struct zwk_qp *qp);
void zwk_qp_raise_owed(struct zwk_qp *qp);
void zwk_qp_enter_error(struct zwk_qp *qp);
/* The milliseconds for which a silent peer is waited for; 0 if there is no limit. */
u32 zwk_qp_patience(const struct zwk_qp *qp);
/* In bytes a second, or ~0UL. */
unsigned long zwk_qp_rate(const struct zwk_qp *qp);
int zwk_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		  struct ib_udata *udata);
int zwk_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		 struct ib_qp_init_attr *init);

/*
 * queues.c: tells the process whether it may post, and when to ring. With
 * @congested, the engine will look at the send ring again unasked. Returns true
 * if something was posted that nobody will ring for.
 */
bool zwk_queues_publish(struct zwk_qp *qp, bool congested);

#endif
