// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The entry point: libibverbs loads this library and expects it to register itself.
#include <dlfcn.h>

#include <cstdlib>

#include "lib/verbs/features.h"
#include "lib/verbs/transport.h"
#include "provider/context.h"
#include "provider/cq.h"
#include "provider/datagram.h"
#include "provider/device.h"
#include "provider/memory.h"
#include "provider/posting.h"
#include "provider/private_abi.h"
#include "provider/qp.h"
#include "provider/qp_attributes.h"
#include "provider/srq.h"

namespace zwarp {
namespace {

constexpr Verbs verbs{
    .open_context = open_context,
    .close_context = close_context,
    .query_device = query_device,
    .query_port = query_port,
    .query_rt_values = query_rt_values,
    .alloc_pd = alloc_pd,
    .alloc_parent_domain = alloc_parent_domain,
    .dealloc_pd = dealloc_pd,
    .reg_mr = reg_mr,
    .rereg_mr = rereg_mr,
    .dereg_mr = dereg_mr,
    .alloc_mw = alloc_mw,
    .bind_mw = bind_mw,
    .dealloc_mw = dealloc_mw,
    .create_ah = create_ah,
    .destroy_ah = destroy_ah,
    .create_cq = create_cq,
    .create_cq_ex = create_cq_ex,
    .poll_cq = poll_cq,
    .req_notify_cq = req_notify_cq,
    .resize_cq = resize_cq,
    .destroy_cq = destroy_cq,
    .create_srq = create_srq,
    .create_srq_ex = create_srq_ex,
    .modify_srq = modify_srq,
    .query_srq = query_srq,
    .post_srq_recv = post_srq_recv,
    .destroy_srq = destroy_srq,
    .create_qp = create_qp,
    .create_qp_ex = create_qp_ex,
    .modify_qp = modify_qp,
    .modify_qp_rate_limit = modify_qp_rate_limit<modify_qp>,
    .query_qp = query_qp,
    .query_qp_data_in_order = query_qp_data_in_order,
    .post_send = post_send,
    .post_recv = post_recv,
    .attach_mcast = attach_mcast,
    .detach_mcast = detach_mcast,
    .destroy_qp = destroy_qp,
};

[[gnu::constructor]] void load()
{
    // Linking against libibverbs would tie us to one private ABI. This finds the
    // copy that is loading us, even if the program opened it with RTLD_LOCAL.
    register_provider(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD), verbs, sizeof(Context),
                      choose_node_type(std::getenv("ZWARP_TRANSPORT")));
}

} // namespace
} // namespace zwarp
