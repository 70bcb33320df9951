// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The entry point: libibverbs loads this library and expects it to register itself.
#include <dlfcn.h>

#include "provider/context.h"
#include "provider/cq.h"
#include "provider/device.h"
#include "provider/memory.h"
#include "provider/private_abi.h"
#include "provider/qp.h"
#include "provider/qp_attributes.h"

namespace zwarp {
namespace {

constexpr Verbs verbs{
    .open_context = open_context,
    .close_context = close_context,
    .query_device = query_device,
    .query_port = query_port,
    .alloc_pd = alloc_pd,
    .dealloc_pd = dealloc_pd,
    .reg_mr = reg_mr,
    .dereg_mr = dereg_mr,
    .create_cq = create_cq,
    .poll_cq = poll_cq,
    .req_notify_cq = req_notify_cq,
    .destroy_cq = destroy_cq,
    .create_qp = create_qp,
    .modify_qp = modify_qp,
    .query_qp = query_qp,
    .query_qp_data_in_order = query_qp_data_in_order,
    .post_send = post_send,
    .post_recv = post_recv,
    .destroy_qp = destroy_qp,
};

[[gnu::constructor]] void load()
{
    // Linking against libibverbs would tie us to one private ABI. This finds the
    // copy that is loading us, even if the program opened it with RTLD_LOCAL.
    register_provider(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD), verbs, sizeof(Context));
}

} // namespace
} // namespace zwarp
