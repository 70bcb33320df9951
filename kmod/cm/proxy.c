// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "kmod/base/pools.h"
#include "kmod/cm/proxy.h"
#include "kmod/qp.h"

static void free_qp(struct rcu_head *rcu)
{
	kmem_cache_free(zwk_caches[ZWK_QP], container_of(rcu, struct zwk_qp, proxy.rcu));
}

void zwk_proxy_put(struct zwk_qp *qp)
{
	if (refcount_dec_and_test(&qp->proxy.holds))
		call_rcu(&qp->proxy.rcu, free_qp);
}

/*
 * iw_cm lets go of a QP only from its one worker, which may be waiting for whoever
 * destroys that QP. So it gets a proxy, which can outlive the QP.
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
		refcount_inc(&qp->proxy.holds);
		found = &qp->proxy.handle.ib;
	}
	zwk_qp_put(qp);
	return found;
}

void zwk_iw_add_ref(struct ib_qp *ibqp)
{
}

void zwk_iw_rem_ref(struct ib_qp *ibqp)
{
	zwk_proxy_put(zwk_qp(ibqp));
}

/* With all that ib_modify_qp() looks at to change a QP's state. */
void zwk_proxy_init(struct zwk_qp *qp, enum ib_qp_type type)
{
	struct ib_qp *proxy = &qp->proxy.handle.ib;

	qp->proxy.handle.qp = qp;
	proxy->device = qp->ib->device;
	proxy->real_qp = proxy;
	proxy->qp_num = qp->ib->qp_num;
	proxy->qp_type = type;
	proxy->port = 1;
	refcount_set(&qp->proxy.holds, 1);
}
