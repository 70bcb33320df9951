// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Protection domains, which know their QPs so that a key can be taken away from them. */
#include "kmod/mem/frmr.h"
#include "kmod/mem/mr.h"
#include "kmod/mem/mw.h"
#include "kmod/qp.h"
#include "kmod/verbs/pd.h"

int zwk_alloc_pd(struct ib_pd *ibpd, struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(ibpd->device);
	struct zwk_pd *pd = zwk_pd(ibpd);

	mutex_init(&pd->lock);
	INIT_LIST_HEAD(&pd->qps);
	INIT_LIST_HEAD(&pd->mws);
	return zwk_check_udata(&device->ib, udata, 0) ?:
	       zwk_device_charge(&device->ib, &device->pds, ZW_MAX_PD, "PDs", !udata);
}

int zwk_dealloc_pd(struct ib_pd *ibpd, struct ib_udata *udata)
{
	atomic_dec(&zwk_device(ibpd->device)->pds);
	return 0;
}

void zwk_pd_join(struct ib_pd *ibpd, struct zwk_pd_user *user, struct zwk_qp *qp)
{
	struct zwk_pd *pd = zwk_pd(ibpd);

	user->qp = qp;
	mutex_lock(&pd->lock);
	list_add(&user->node, &pd->qps);
	mutex_unlock(&pd->lock);
}

void zwk_pd_leave(struct ib_pd *ibpd, struct zwk_pd_user *user)
{
	struct zwk_pd *pd = zwk_pd(ibpd);

	mutex_lock(&pd->lock);
	list_del(&user->node);
	mutex_unlock(&pd->lock);
}

/*
 * A dead process may lose its keys before its QPs. Its peers should see a closed
 * connection then, and not an access error.
 */
static void stop_if_dead(struct zwk_pd *pd)
{
	struct zwk_pd_user *user;

	if (!(current->flags & PF_EXITING) || !pd->ib.uobject)
		return;
	mutex_lock(&pd->lock);
	if (!pd->abandoned) {
		list_for_each_entry(user, &pd->qps, node) {
			zwk_qp_lock(user->qp);
			/* An ack may be waiting to be read. */
			zwk_sched_run(user->qp);
			zwk_sched_stop(user->qp);
			zwk_qp_unlock(user->qp);
		}
	}
	pd->abandoned = true;
	mutex_unlock(&pd->lock);
}

/* A target belongs to no PD. One that is being destroyed is not found, but lets go by itself. */
static void recall_from_targets(struct zwk_mr *mr)
{
	unsigned long number;
	struct zwk_qp *qp;

	zwk_for_each_qp(qp, zwk_device(mr->ib.device), number) {
		if (qp->wq.xrcd && refcount_read(&mr->region.refs))
			zwk_sched_revoke(qp, &mr->region.core);
		cond_resched();
	}
}

static void recall(struct zwk_mr *mr)
{
	struct zwk_pd *pd = zwk_pd(mr->ib.pd);
	struct zwk_pd_user *user;

	mutex_lock(&pd->lock);
	list_for_each_entry(user, &pd->qps, node) {
		if (!refcount_read(&mr->region.refs))
			break;
		zwk_sched_revoke(user->qp, &mr->region.core);
	}
	mutex_unlock(&pd->lock);
	if (READ_ONCE(pd->has_xrc) && refcount_read(&mr->region.refs))
		recall_from_targets(mr);
}

int zwk_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata)
{
	struct zwk_mr *mr = container_of(ibmr, struct zwk_mr, ib);
	int err;

	if (ibmr->type == IB_MR_TYPE_MEM_REG) {
		zwk_free_frmr(ibmr);
		return 0;
	}
	err = zwk_mr_forbid_mws(mr);
	if (err)
		return err;
	stop_if_dead(zwk_pd(ibmr->pd));
	if (!zwk_mr_unpublish(mr)) {
		recall(mr);
		/* A QP of another PD holds it just long enough to see that. */
		wait_for_completion(&mr->unused);
	}
	zwk_mr_free(zwk_device(ibmr->device), mr);
	return 0;
}

int zwk_dealloc_mw(struct ib_mw *ibmw)
{
	stop_if_dead(zwk_pd(ibmw->pd));
	zwk_mw_free(ibmw);
	return 0;
}
