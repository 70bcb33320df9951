// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/memory.h"

#include <memory>

#include "provider/command.h"
#include "provider/object.h"
#include "provider/private_abi.h"

namespace zwarp {
namespace {

struct Pd : ibv_pd, Object {};
struct Mr : LibraryMr, Object {};

} // namespace

ibv_pd *alloc_pd(ibv_context *context)
{
    ib_uverbs_alloc_pd request{};
    ib_uverbs_alloc_pd_resp response{};
    auto pd = std::make_unique<Pd>();

    if (!pd)
        return no_object(ENOMEM);
    if (const int error = execute(context, {IB_USER_VERBS_CMD_ALLOC_PD, &request, &response}))
        return no_object(error);

    pd->handle = response.pd_handle;
    return pd.release();
}

int dealloc_pd(ibv_pd *pd)
{
    ib_uverbs_dealloc_pd request{.pd_handle = pd->handle};

    if (const int error = execute_destroy(pd->context, {IB_USER_VERBS_CMD_DEALLOC_PD, &request}))
        return error;
    delete static_cast<Pd *>(pd);
    return 0;
}

ibv_mr *reg_mr(ibv_pd *pd, void *address, size_t length, uint64_t iova, int access)
{
    ib_uverbs_reg_mr request{};
    ib_uverbs_reg_mr_resp response{};
    auto mr = std::make_unique<Mr>();

    if (!mr)
        return no_object(ENOMEM);

    request.start = reinterpret_cast<uintptr_t>(address);
    request.length = length;
    request.hca_va = iova;
    request.pd_handle = pd->handle;
    request.access_flags = static_cast<uint32_t>(access);
    if (const int error = execute(pd->context, {IB_USER_VERBS_CMD_REG_MR, &request, &response}))
        return no_object(error);

    mr->handle = response.mr_handle;
    mr->lkey = response.lkey;
    mr->rkey = response.rkey;
    mr->access = access;
    return mr.release();
}

int dereg_mr(ibv_mr *mr)
{
    ib_uverbs_dereg_mr request{.mr_handle = mr->handle};

    if (const int error = execute_destroy(mr->context, {IB_USER_VERBS_CMD_DEREG_MR, &request}))
        return error;
    delete static_cast<Mr *>(mr);
    return 0;
}

} // namespace zwarp
