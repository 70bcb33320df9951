// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// All that the provider knows about the private interface of libibverbs.
#pragma once

#include <array>
#include <cstddef>

#include "provider/verbs.h"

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
// Whether the library's own ibv_qp_ex has wr_atomic_write.
bool has_room_for_atomic_write();

// The library answers the rest with EOPNOTSUPP.
// clang-format off
#define FOR_EACH_VERB(X) \
    X(open_context) X(close_context) X(query_device) X(query_port) X(query_rt_values) X(alloc_pd) \
    X(alloc_parent_domain) X(dealloc_pd) X(reg_mr) X(rereg_mr) X(dereg_mr) X(alloc_mw) X(bind_mw) \
    X(dealloc_mw) X(create_ah) X(destroy_ah) X(create_cq) X(create_cq_ex) X(poll_cq) X(req_notify_cq) \
    X(resize_cq) X(destroy_cq) X(create_srq) X(create_srq_ex) X(modify_srq) X(query_srq) \
    X(post_srq_recv) X(destroy_srq) X(create_qp) X(create_qp_ex) X(modify_qp) X(limit_qp_rate) \
    X(query_qp) X(query_qp_data_in_order) X(post_send) X(post_recv) X(attach_mcast) X(detach_mcast) \
    X(destroy_qp) X(advise_mr) X(open_xrcd) X(close_xrcd) X(get_srq_num) X(open_qp)
// clang-format on

struct Verbs {
#define SLOT(verb) decltype(&zwarp::verb) verb; // NOLINT(bugprone-macro-parentheses): it names a member
    FOR_EACH_VERB(SLOT)
#undef SLOT
};

// Registers the provider with the libibverbs behind a dlopen handle, once in a
// process. Contexts get context_size bytes, zeroed, from their ibv_context on.
// Devices report node_type, and the transport that goes with it.
// If the library cannot be bound, says why on stderr and returns false.
bool register_provider(void *library, const Verbs &verbs, size_t context_size, ibv_node_type node_type);

} // namespace zwarp
