// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Completion queues.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

class CompletionRing;

ibv_cq *create_cq(ibv_context *context, int entries, ibv_comp_channel *channel, int vector);
ibv_cq_ex *create_cq_ex(ibv_context *context, ibv_cq_init_attr_ex *attr);
int poll_cq(ibv_cq *cq, int capacity, ibv_wc *completions);
int req_notify_cq(ibv_cq *cq, int solicited_only);
int resize_cq(ibv_cq *cq, int entries);
int destroy_cq(ibv_cq *cq);

CompletionRing &ring_of(ibv_cq *cq);

} // namespace zwarp
