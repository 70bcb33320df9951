// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The verbs that the provider implements, as libibverbs calls them.
#pragma once

#include "lib/verbs/features.h"

namespace zwarp {

// These two look after our part of a context. The first returns 0 or an errno value.
int open_context(ibv_context *context);
void close_context(ibv_context *context);

// The attributes of a device and of its port.
int query_device(ibv_context *context, const ibv_query_device_ex_input *input, ibv_device_attr_ex *attr,
                 size_t attr_size);
int query_port(ibv_context *context, uint8_t port, ibv_port_attr *attr);

// Protection domains and the memory regions and windows in them.
ibv_pd *alloc_pd(ibv_context *context);
ibv_pd *alloc_parent_domain(ibv_context *context, ibv_parent_domain_init_attr *attr);
int dealloc_pd(ibv_pd *pd);
ibv_mr *reg_mr(ibv_pd *pd, void *address, size_t length, uint64_t iova, int access);
int rereg_mr(ibv_mr *mr, int changes, ibv_pd *pd, void *address, size_t length, int access);
int dereg_mr(ibv_mr *mr);
int advise_mr(ibv_pd *pd, ibv_advise_mr_advice advice, uint32_t flags, ibv_sge *sges, uint32_t count);
ibv_mw *alloc_mw(ibv_pd *pd, ibv_mw_type type);
int dealloc_mw(ibv_mw *mw);

// What only UD needs: address handles and multicast groups.
ibv_ah *create_ah(ibv_pd *pd, ibv_ah_attr *attr);
int destroy_ah(ibv_ah *ah);
int attach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t lid);
int detach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t lid);

// Completion queues.
ibv_cq *create_cq(ibv_context *context, int entries, ibv_comp_channel *channel, int vector);
ibv_cq_ex *create_cq_ex(ibv_context *context, ibv_cq_init_attr_ex *attr);
int poll_cq(ibv_cq *cq, int capacity, ibv_wc *completions);
int req_notify_cq(ibv_cq *cq, int solicited_only);
int resize_cq(ibv_cq *cq, int entries);
int destroy_cq(ibv_cq *cq);

// XRC domains.
ibv_xrcd *open_xrcd(ibv_context *context, ibv_xrcd_init_attr *attr);
int close_xrcd(ibv_xrcd *xrcd);
uint32_t handle_of(const ibv_xrcd *xrcd);

// Shared receive queues.
ibv_srq *create_srq(ibv_pd *pd, ibv_srq_init_attr *attr);
ibv_srq *create_srq_ex(ibv_context *context, ibv_srq_init_attr_ex *attr);
int modify_srq(ibv_srq *srq, ibv_srq_attr *attr, int mask);
int query_srq(ibv_srq *srq, ibv_srq_attr *attr);
int get_srq_num(ibv_srq *srq, uint32_t *number);
int post_srq_recv(ibv_srq *srq, ibv_recv_wr *requests, ibv_recv_wr **bad);
int destroy_srq(ibv_srq *srq);

// Queue pairs. The module keeps and checks their states and attributes.
ibv_qp *create_qp(ibv_pd *pd, ibv_qp_init_attr *attr);
ibv_qp *create_qp_ex(ibv_context *context, ibv_qp_init_attr_ex *attr);
ibv_qp *open_qp(ibv_context *context, ibv_qp_open_attr *attr);
int destroy_qp(ibv_qp *qp);
int modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask);
int limit_qp_rate(ibv_qp *qp, ibv_qp_rate_limit_attr *attr);
int query_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask, ibv_qp_init_attr *init_attr);
int query_qp_data_in_order(ibv_qp *qp, ibv_wr_opcode opcode, uint32_t flags);
int post_send(ibv_qp *qp, ibv_send_wr *requests, ibv_send_wr **bad);
int post_recv(ibv_qp *qp, ibv_recv_wr *requests, ibv_recv_wr **bad);
int bind_mw(ibv_qp *qp, ibv_mw *mw, ibv_mw_bind *how);

} // namespace zwarp
