/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_TCP_KEEPALIVE_H
#define ZWK_TCP_KEEPALIVE_H

#include "core/keepalive.h"

struct zwk_conn;
struct zwk_qp;

/* With the socket unlocked. */
void zwk_keepalive_init(struct zwk_conn *conn, enum zw_transport transport);
void zwk_keepalive_watch(struct zwk_qp *qp);
/* Leaves the timing to TCP, for a connection that is about to lose its QP. */
void zwk_keepalive_hand_over(struct zwk_conn *conn);
/* Once TCP has closed the socket. */
void zwk_keepalive_check_error(struct zwk_qp *qp);

#endif
