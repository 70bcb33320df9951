// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Creating, finding and destroying queue pairs. */
#include "context.h"
#include "cq.h"
#include "engine.h"
#include "main.h"
#include "mr.h"
#include "port.h"
#include "srq.h"
#include "window.h"

#define NUMBER_TRIES	256

/* All devices' QPs, by their random numbers. */
static DEFINE_XARRAY_FLAGS(qps, XA_FLAGS_ACCOUNT);

struct zwk_qp *zwk_qp_find(unsigned long number)
{
	struct zwk_qp *qp;

	rcu_read_lock();
	qp = xa_load(&qps, number);
	if (qp && !refcount_inc_not_zero(&qp->refs))
		qp = NULL;
	rcu_read_unlock();
	return qp;
}

struct zwk_qp *zwk_qp_find_listed(const struct ib_qp *ibqp)
{
	struct zwk_qp *qp = zwk_qp_find(ibqp->qp_num);

	if (!qp || qp->ib == ibqp)
		return qp;
	zwk_qp_put(qp);
	return NULL;
}

struct zwk_qp *zwk_qp_next(const struct zwk_device *device, unsigned long *number)
{
	struct zwk_qp *qp;

	rcu_read_lock();
	do {
		qp = xa_find_after(&qps, number, ULONG_MAX, XA_PRESENT);
	} while (qp && (qp->device != device || !refcount_inc_not_zero(&qp->refs)));
	rcu_read_unlock();
	return qp;
}

void zwk_qp_put(struct zwk_qp *qp)
{
	if (refcount_dec_and_test(&qp->refs))
		complete(&qp->unused);
}

static void free_qp(struct rcu_head *rcu)
{
	kmem_cache_free(zwk_caches[ZWK_QP], container_of(rcu, struct zwk_qp, rcu));
}

static void let_go(struct zwk_qp *qp)
{
	if (refcount_dec_and_test(&qp->holds))
		call_rcu(&qp->rcu, free_qp);
}

/*
 * iw_cm lets go of a QP only from its one worker, which may be waiting for whoever
 * destroys that QP. So it gets a stand-in, which can outlive the QP.
 *
 * It follows each lookup with iw_add_ref(), but the QP could be destroyed in between.
 * So the lookup takes the hold.
 */
struct ib_qp *zwk_iw_get_qp(struct ib_device *ibdev, int number)
{
	struct zwk_qp *qp = zwk_qp_find(number);
	struct ib_qp *found = NULL;

	if (!qp)
		return NULL;
	if (&qp->device->ib == ibdev) {
		refcount_inc(&qp->holds);
		found = &qp->stand_in.ib;
	}
	zwk_qp_put(qp);
	return found;
}

void zwk_iw_add_ref(struct ib_qp *ibqp)
{
}

void zwk_iw_rem_ref(struct ib_qp *ibqp)
{
	let_go(zwk_qp(ibqp));
}

/* With all that ib_modify_qp() looks at to change a QP's state. */
static void make_stand_in(struct zwk_qp *qp, enum ib_qp_type type)
{
	struct ib_qp *stand_in = &qp->stand_in.ib;

	qp->stand_in.qp = qp;
	stand_in->device = qp->ib->device;
	stand_in->real_qp = stand_in;
	stand_in->qp_num = qp->ib->qp_num;
	stand_in->qp_type = type;
	stand_in->port = 1;
	refcount_set(&qp->holds, 1);
}

static int check_attr(struct ib_device *ibdev, struct ib_qp_init_attr *attr,
		      bool kernel)
{
	struct ib_qp_cap *cap = &attr->cap;

	if (attr->srq) {
		cap->max_recv_wr = 0;
		cap->max_recv_sge = 0;
	}
	if ((attr->qp_type != IB_QPT_RC && attr->qp_type != IB_QPT_UC &&
	     attr->qp_type != IB_QPT_UD) || attr->create_flags)
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "only RC, UC and UD QPs without flags are supported");
	if (kernel && attr->qp_type != IB_QPT_RC)
		return zwk_refuse(ibdev, -EOPNOTSUPP, "the kernel can have only RC QPs");
	if (!attr->send_cq || !attr->recv_cq)
		return zwk_refuse(ibdev, -EINVAL, "a QP needs both CQs");
	if (max(cap->max_send_wr, cap->max_recv_wr) > ZW_MAX_WR ||
	    max(cap->max_send_sge, cap->max_recv_sge) > ZW_MAX_SGE ||
	    cap->max_inline_data > ZW_MAX_INLINE)
		return zwk_refuse(ibdev, -EINVAL,
				  "a QP has at most %d requests, %d SGEs and %d inline bytes",
				  ZW_MAX_WR, ZW_MAX_SGE, ZW_MAX_INLINE);
	return 0;
}

/* On failure, free_queues() undoes whatever was done. */
static int create_queues(struct zwk_qp *qp, struct ib_udata *udata)
{
	struct ib_qp_cap *cap = &qp->cap;
	struct zw_qp_resp resp = {};
	u32 stride;
	int err;

	stride = max_t(u32, cap->max_send_sge * sizeof(struct zw_sge),
		       cap->max_inline_data);
	stride = ALIGN(sizeof(struct zw_send_entry) + stride, 64);
	err = zwk_ring_create(&qp->send, udata, cap->max_send_wr, stride,
			      &resp.send);
	if (err)
		return err;
	cap->max_send_wr = qp->send.entries;
	cap->max_inline_data = min_t(u32, stride - sizeof(struct zw_send_entry),
				     ZW_MAX_INLINE);

	if (!qp->srq)
		err = zwk_receives_create(&qp->recv, udata, &cap->max_recv_wr,
					  cap->max_recv_sge, &resp.recv);
	if (err)
		return err;

	qp->requests = kvcalloc(cap->max_send_wr, sizeof(*qp->requests),
				GFP_KERNEL_ACCOUNT);
	qp->spans = kvcalloc(cap->max_send_wr * cap->max_send_sge,
			     sizeof(*qp->spans), GFP_KERNEL_ACCOUNT);
	if (!qp->requests || !qp->spans)
		return -ENOMEM;
	return zwk_respond(udata, &resp, sizeof(resp));
}

static void free_queues(struct zwk_qp *qp)
{
	kvfree(qp->spans);
	kvfree(qp->requests);
	zwk_ring_destroy(&qp->recv.ring);
	zwk_ring_destroy(&qp->send);
}

static int reserve_number(struct zwk_qp *qp, enum ib_qp_type type)
{
	int err;

	if (zwk_qp_is_kernel(qp))
		return zwk_reserve_random(&qps, &qp->ib->qp_num);
	qp->port = zwk_port_get(qp->device, type == IB_QPT_UD ? SOCK_DGRAM : SOCK_STREAM,
				&qp->owner);
	if (IS_ERR(qp->port))
		return PTR_ERR(qp->port);
	/* Other namespaces' ports draw on the same numbers, which can run out. */
	for (int tries = NUMBER_TRIES; tries; tries--) {
		qp->ib->qp_num = zwk_port_random_number(qp->port);
		err = xa_insert(&qps, qp->ib->qp_num, NULL, GFP_KERNEL_ACCOUNT);
		if (err != -EBUSY)
			break;
	}
	if (err)
		zwk_port_put(qp->port);
	if (err == -EBUSY)
		return zwk_refuse(qp->ib->device, err,
				  "no QP number is free (see the ports parameter)");
	return err;
}

static void join_pd(struct zwk_qp *qp, struct zwk_pd_user *user, struct zwk_pd *pd)
{
	user->qp = qp;
	mutex_lock(&pd->lock);
	list_add(&user->node, &pd->qps);
	mutex_unlock(&pd->lock);
}

static void leave_pd(struct zwk_pd_user *user, struct zwk_pd *pd)
{
	mutex_lock(&pd->lock);
	list_del(&user->node);
	mutex_unlock(&pd->lock);
}

static void publish(struct zwk_qp *qp, enum ib_qp_type type)
{
	struct zwk_pd *pd = zwk_pd(qp->ib->pd);

	refcount_set(&qp->refs, 1);
	init_completion(&qp->unused);
	make_stand_in(qp, type);
	zw_qp_init(&qp->core, &pd->ib, qp->requests, qp->cap.max_send_wr,
		   qp->spans, qp->cap.max_send_sge);
	zwk_qp_init_state(qp, type);
	zwk_engine_init(qp);

	join_pd(qp, &qp->own_pd, pd);
	if (qp->srq && qp->srq->ib.pd != &pd->ib)
		join_pd(qp, &qp->srq_pd, zwk_pd(qp->srq->ib.pd));
	xa_store(&qps, qp->ib->qp_num, qp, GFP_KERNEL);
}

int zwk_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *attr,
		  struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(ibqp->device);
	struct zwk_qp *qp;
	int err;

	err = zwk_check_udata(&device->ib, udata, 0) ?:
	      check_attr(&device->ib, attr, !udata) ?:
	      zwk_device_charge(&device->ib, &device->qps, ZW_MAX_QP, "QPs", !udata);
	if (err)
		return err;
	err = -ENOMEM;
	qp = kmem_cache_zalloc(zwk_caches[ZWK_QP], GFP_KERNEL);
	if (!qp)
		goto uncharge;
	qp->ib = ibqp;
	qp->device = device;
	qp->srq = attr->srq ? zwk_srq(attr->srq) : NULL;
	qp->cap = attr->cap;
	qp->signal_all = attr->sq_sig_type == IB_SIGNAL_ALL_WR;
	err = zwk_owner_init(&qp->owner, udata) ?: create_queues(qp, udata) ?:
	      reserve_number(qp, attr->qp_type);
	if (err)
		goto free;

	attr->cap = qp->cap;
	container_of(ibqp, struct zwk_qp_handle, ib)->qp = qp;
	zwk_item_init(&qp->item, udata ? zwk_context_of(udata)->agenda : NULL);
	publish(qp, attr->qp_type);
	return 0;

free:
	free_queues(qp);
	zwk_owner_put(&qp->owner);
	kmem_cache_free(zwk_caches[ZWK_QP], qp);
uncharge:
	atomic_dec(&device->qps);
	return err;
}

int zwk_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	struct zwk_pd *pd = zwk_pd(ibqp->pd);
	struct zwk_qp *qp = zwk_qp(ibqp);

	xa_erase(&qps, ibqp->qp_num);

	/* Afterwards it has no socket or region, and can get none. */
	zwk_engine_lock(qp);
	qp->discarding = true;
	zwk_engine_stop(qp);
	zwk_engine_unlock(qp);

	/* Deregistration reaches it only through these lists. */
	leave_pd(&qp->own_pd, pd);
	if (qp->srq_pd.qp)
		leave_pd(&qp->srq_pd, zwk_pd(qp->srq->ib.pd));
	zwk_windows_untie(qp);

	/* A doorbell, a visit, a query, a call and a datagram end by themselves. */
	zwk_qp_put(qp);
	wait_for_completion(&qp->unused);

	if (qp->srq)
		zwk_srq_forget(qp->srq, qp);
	zwk_ring_quiesce(&qp->send);
	zwk_ring_quiesce(&qp->recv.ring);
	/* Only the timers and the work item can still wake the engine. */
	zwk_engine_destroy(qp);
	zwk_item_destroy(&qp->item);
	if (zwk_qp_is_kernel(qp)) {
		zwk_cq_forget(zwk_cq(ibqp->send_cq), ibqp);
		zwk_cq_forget(zwk_cq(ibqp->recv_cq), ibqp);
	} else {
		zwk_port_put(qp->port);
	}
	zwk_owner_put(&qp->owner);
	free_queues(qp);
	atomic_dec(&qp->device->qps);
	let_go(qp);
	return 0;
}
