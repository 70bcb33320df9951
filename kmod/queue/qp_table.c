// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "kmod/qp.h"
#include "kmod/queue/qp_table.h"

DEFINE_XARRAY_FLAGS(zwk_qps, XA_FLAGS_ACCOUNT);

struct zwk_qp *zwk_qp_find(unsigned long number)
{
	struct zwk_qp *qp;

	rcu_read_lock();
	qp = xa_load(&zwk_qps, number);
	if (qp && !refcount_inc_not_zero(&qp->refs))
		qp = NULL;
	rcu_read_unlock();
	return qp;
}

struct zwk_qp *zwk_qp_find_listed(const struct ib_qp *ibqp)
{
	struct zwk_qp *qp = zwk_qp_find(zwk_qp_index(ibqp));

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
		qp = xa_find_after(&zwk_qps, number, ZW_MULTICAST_QP, XA_PRESENT);
	} while (qp && ((device && qp->device != device) || !refcount_inc_not_zero(&qp->refs)));
	rcu_read_unlock();
	return qp;
}

void zwk_qp_put(struct zwk_qp *qp)
{
	if (refcount_dec_and_test(&qp->refs))
		complete(&qp->unused);
}
