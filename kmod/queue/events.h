/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A QP's asynchronous events. All need the QP locked. */
#ifndef ZWK_QUEUE_EVENTS_H
#define ZWK_QUEUE_EVENTS_H

#include "core/qp_state.h"

struct zwk_qp;

/* Does nothing for ZW_NO_EVENT. */
void zwk_qp_raise(struct zwk_qp *qp, enum zw_event type);
/* The QP fails through no fault of a request's. */
void zwk_qp_cut_off(struct zwk_qp *qp);

#endif
