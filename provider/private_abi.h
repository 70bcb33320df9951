// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// All that the provider knows about the private interface of libibverbs.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace zwarp {

// The library looks behind the public part of some objects. Ours derive from
// these, and start out zeroed.
struct LibraryMr : ibv_mr {
    int kind; // 0 is ordinary memory
    int access;
};

struct LibraryQp : ibv_qp_ex {
    // A flag follows the library's own ibv_qp_ex, which can be shorter or longer than our header's.
    std::array<std::byte, 160> extension;
};

// Makes ibv_qp_to_qp_ex accept this QP. The provider must have been registered.
void mark_extended(LibraryQp &qp);

// The verbs that we implement. The library answers the rest with EOPNOTSUPP.
struct Verbs {
    // These two look after our part of a context. The first returns 0 or an errno value.
    int (*open_context)(ibv_context *);
    void (*close_context)(ibv_context *);
    int (*query_device)(ibv_context *, const ibv_query_device_ex_input *, ibv_device_attr_ex *, size_t);
    int (*query_port)(ibv_context *, uint8_t, ibv_port_attr *);
    int (*query_rt_values)(ibv_context *, ibv_values_ex *);
    ibv_pd *(*alloc_pd)(ibv_context *);
    ibv_pd *(*alloc_parent_domain)(ibv_context *, ibv_parent_domain_init_attr *);
    int (*dealloc_pd)(ibv_pd *);
    ibv_mr *(*reg_mr)(ibv_pd *, void *, size_t, uint64_t, int);
    int (*rereg_mr)(ibv_mr *, int, ibv_pd *, void *, size_t, int);
    int (*dereg_mr)(ibv_mr *);
    ibv_mw *(*alloc_mw)(ibv_pd *, ibv_mw_type);
    int (*bind_mw)(ibv_qp *, ibv_mw *, ibv_mw_bind *);
    int (*dealloc_mw)(ibv_mw *);
    ibv_ah *(*create_ah)(ibv_pd *, ibv_ah_attr *);
    int (*destroy_ah)(ibv_ah *);
    ibv_cq *(*create_cq)(ibv_context *, int, ibv_comp_channel *, int);
    ibv_cq_ex *(*create_cq_ex)(ibv_context *, ibv_cq_init_attr_ex *);
    int (*poll_cq)(ibv_cq *, int, ibv_wc *);
    int (*req_notify_cq)(ibv_cq *, int);
    int (*resize_cq)(ibv_cq *, int);
    int (*destroy_cq)(ibv_cq *);
    ibv_srq *(*create_srq)(ibv_pd *, ibv_srq_init_attr *);
    ibv_srq *(*create_srq_ex)(ibv_context *, ibv_srq_init_attr_ex *);
    int (*modify_srq)(ibv_srq *, ibv_srq_attr *, int);
    int (*query_srq)(ibv_srq *, ibv_srq_attr *);
    int (*post_srq_recv)(ibv_srq *, ibv_recv_wr *, ibv_recv_wr **);
    int (*destroy_srq)(ibv_srq *);
    ibv_qp *(*create_qp)(ibv_pd *, ibv_qp_init_attr *);
    ibv_qp *(*create_qp_ex)(ibv_context *, ibv_qp_init_attr_ex *);
    int (*modify_qp)(ibv_qp *, ibv_qp_attr *, int);
    int (*modify_qp_rate_limit)(ibv_qp *, ibv_qp_rate_limit_attr *);
    int (*query_qp)(ibv_qp *, ibv_qp_attr *, int, ibv_qp_init_attr *);
    int (*query_qp_data_in_order)(ibv_qp *, ibv_wr_opcode, uint32_t);
    int (*post_send)(ibv_qp *, ibv_send_wr *, ibv_send_wr **);
    int (*post_recv)(ibv_qp *, ibv_recv_wr *, ibv_recv_wr **);
    int (*attach_mcast)(ibv_qp *, const ibv_gid *, uint16_t);
    int (*detach_mcast)(ibv_qp *, const ibv_gid *, uint16_t);
    int (*destroy_qp)(ibv_qp *);
};

// Registers the provider with the libibverbs behind a dlopen handle, once in a
// process. Contexts get context_size bytes, zeroed, from their ibv_context on.
// Devices report node_type, and the transport that goes with it.
// If the library cannot be bound, says why on stderr and returns false.
bool register_provider(void *library, const Verbs &verbs, size_t context_size, ibv_node_type node_type);

} // namespace zwarp
