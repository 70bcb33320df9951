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

struct LibraryQp : ibv_qp {
    // Somewhere in here, depending on the release, a zero says "no ibv_wr_* calls".
    std::array<std::byte, 352> extension;
};

// The verbs that we implement. The library answers the rest with EOPNOTSUPP.
struct Verbs {
    // These two look after our part of a context. The first returns 0 or an errno value.
    int (*open_context)(ibv_context *);
    void (*close_context)(ibv_context *);
    int (*query_device)(ibv_context *, const ibv_query_device_ex_input *, ibv_device_attr_ex *, size_t);
    int (*query_port)(ibv_context *, uint8_t, ibv_port_attr *);
    ibv_pd *(*alloc_pd)(ibv_context *);
    int (*dealloc_pd)(ibv_pd *);
    ibv_mr *(*reg_mr)(ibv_pd *, void *, size_t, uint64_t, int);
    int (*dereg_mr)(ibv_mr *);
    ibv_cq *(*create_cq)(ibv_context *, int, ibv_comp_channel *, int);
    int (*poll_cq)(ibv_cq *, int, ibv_wc *);
    int (*req_notify_cq)(ibv_cq *, int);
    int (*destroy_cq)(ibv_cq *);
    ibv_qp *(*create_qp)(ibv_pd *, ibv_qp_init_attr *);
    int (*modify_qp)(ibv_qp *, ibv_qp_attr *, int);
    int (*query_qp)(ibv_qp *, ibv_qp_attr *, int, ibv_qp_init_attr *);
    int (*query_qp_data_in_order)(ibv_qp *, ibv_wr_opcode, uint32_t);
    int (*post_send)(ibv_qp *, ibv_send_wr *, ibv_send_wr **);
    int (*post_recv)(ibv_qp *, ibv_recv_wr *, ibv_recv_wr **);
    int (*destroy_qp)(ibv_qp *);
};

// Registers the provider with the libibverbs behind a dlopen handle, once in a
// process. Contexts get context_size bytes, zeroed, from their ibv_context on.
// If the library cannot be bound, says why on stderr and returns false.
bool register_provider(void *library, const Verbs &verbs, size_t context_size);

} // namespace zwarp
