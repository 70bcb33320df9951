// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Posting to a QP.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

struct Qp;

int post_send(ibv_qp *qp, ibv_send_wr *requests, ibv_send_wr **bad);
int post_recv(ibv_qp *qp, ibv_recv_wr *requests, ibv_recv_wr **bad);
int bind_mw(ibv_qp *qp, ibv_mw *window, ibv_mw_bind *how);

// Gives the QP the ibv_wr_* calls.
void enable_batches(Qp &qp);

} // namespace zwarp
