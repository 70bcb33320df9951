// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* XRC domains, and how SRQs enter and leave them. ib_core shares a domain by its file. */
#include "kmod/mem/mr.h"
#include "kmod/qp.h"
#include "kmod/queue/srq.h"
#include "kmod/queue/xrc.h"
#include "kmod/verbs/xrcd.h"

int zwk_alloc_xrcd(struct ib_xrcd *ibxrcd, struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(ibxrcd->device);

	xa_init_flags(&zwk_xrcd(ibxrcd)->srqs, XA_FLAGS_LOCK_BH | XA_FLAGS_ACCOUNT);
	return zwk_check_udata(&device->ib, udata, 0) ?:
	       zwk_device_charge(&device->ib, &device->xrcds, ZW_MAX_XRCD, "XRC domains", false);
}

int zwk_dealloc_xrcd(struct ib_xrcd *ibxrcd, struct ib_udata *udata)
{
	atomic_dec(&zwk_device(ibxrcd->device)->xrcds);
	return 0;
}

int zwk_create_srq(struct ib_srq *ibsrq, struct ib_srq_init_attr *init, struct ib_udata *udata)
{
	struct zwk_srq *srq = zwk_srq(ibsrq);
	int err = zwk_srq_init(srq, init, udata);

	if (err || ibsrq->srq_type != IB_SRQT_XRC)
		return err;
	WRITE_ONCE(zwk_pd(ibsrq->pd)->has_xrc, true);
	err = zwk_xrc_add_srq(srq);
	if (err)
		zwk_srq_free(srq);
	return err;
}

static void part_from_targets(struct zwk_srq *srq)
{
	struct zwk_qp *qp;

	zwk_xrc_remove_srq(srq);
	while ((qp = zwk_xrc_find_target(srq))) {
		zwk_qp_lock(qp);
		if (qp->wq.srq == srq) {
			zwk_xrc_leave_srq(qp);
			zwk_sched_run(qp);
		}
		zwk_qp_unlock(qp);
		zwk_qp_put(qp);
	}
}

int zwk_destroy_srq(struct ib_srq *ibsrq, struct ib_udata *udata)
{
	if (ibsrq->srq_type == IB_SRQT_XRC)
		part_from_targets(zwk_srq(ibsrq));
	zwk_srq_free(zwk_srq(ibsrq));
	return 0;
}
