// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Protection domains, and the memory regions and windows in them.
#include <atomic>
#include <memory>

#include "lib/verbs/object.h"
#include "provider/command.h"
#include "provider/private_abi.h"
#include "provider/verbs.h"

namespace zwarp {
namespace {

struct Pd : ibv_pd, Object {
    // A parent domain is a second name for this PD, which the kernel knows nothing of.
    Pd *wrapped;
    std::atomic<unsigned> wrappers;
};

struct Mr : LibraryMr, Object {};
struct Mw : ibv_mw, Object {};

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

// Its allocators are for the memory of queues. Ours is the module's, so they are never called.
ibv_pd *alloc_parent_domain(ibv_context *context, ibv_parent_domain_init_attr *attr)
{
    if (!is_supported(*attr))
        return no_object(EOPNOTSUPP);
    if (!belongs_to(context, attr->pd))
        return no_object(EINVAL);

    auto parent = std::make_unique<Pd>();
    if (!parent)
        return no_object(ENOMEM);

    parent->context = context;
    parent->handle = attr->pd->handle;
    parent->wrapped = static_cast<Pd *>(attr->pd);
    parent->wrapped->wrappers++;
    return parent.release();
}

int dealloc_pd(ibv_pd *pd)
{
    auto *ours = static_cast<Pd *>(pd);
    ib_uverbs_dealloc_pd request{.pd_handle = pd->handle};

    if (ours->wrappers != 0)
        return errno = EBUSY;

    if (ours->wrapped != nullptr)
        ours->wrapped->wrappers--;
    else if (const int error = execute_destroy(pd->context, {IB_USER_VERBS_CMD_DEALLOC_PD, &request}))
        return error;
    delete ours;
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

// On success the library records the new PD and range. It takes the cause of a failure from errno.
int rereg_mr(ibv_mr *mr, int changes, ibv_pd *pd, void *address, size_t length, int access)
{
    ib_uverbs_rereg_mr request{};
    ib_uverbs_rereg_mr_resp response{};

    request.mr_handle = mr->handle;
    request.flags = static_cast<uint32_t>(changes);
    request.start = request.hca_va = reinterpret_cast<uintptr_t>(address);
    request.length = length;
    // The library drops these hints when it registers, but not here.
    request.access_flags = static_cast<uint32_t>(access & ~IBV_ACCESS_OPTIONAL_RANGE);
    if ((changes & IBV_REREG_MR_CHANGE_PD) != 0) {
        if (!belongs_to(mr->context, pd))
            return errno = EINVAL;
        request.pd_handle = pd->handle;
    }
    if (const int error = execute(mr->context, {IB_USER_VERBS_CMD_REREG_MR, &request, &response}))
        return error;

    mr->lkey = response.lkey;
    mr->rkey = response.rkey;
    if ((changes & IBV_REREG_MR_CHANGE_ACCESS) != 0)
        static_cast<Mr *>(mr)->access = access;
    return 0;
}

int dereg_mr(ibv_mr *mr)
{
    ib_uverbs_dereg_mr request{.mr_handle = mr->handle};

    if (const int error = execute_destroy(mr->context, {IB_USER_VERBS_CMD_DEREG_MR, &request}))
        return error;
    delete static_cast<Mr *>(mr);
    return 0;
}

int advise_mr(ibv_pd *pd, ibv_advise_mr_advice advice, uint32_t flags, ibv_sge *sges, uint32_t count)
{
    return prefetch(pd, advice, flags, {sges, count});
}

ibv_mw *alloc_mw(ibv_pd *pd, ibv_mw_type type)
{
    ib_uverbs_alloc_mw request{};
    ib_uverbs_alloc_mw_resp response{};

    if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
        return no_object(EINVAL);

    auto mw = std::make_unique<Mw>();
    if (!mw)
        return no_object(ENOMEM);

    request.pd_handle = pd->handle;
    request.mw_type = static_cast<uint8_t>(type);
    if (const int error = execute(pd->context, {IB_USER_VERBS_CMD_ALLOC_MW, &request, &response}))
        return no_object(error);

    mw->context = pd->context;
    mw->pd = pd;
    mw->rkey = response.rkey;
    mw->handle = response.mw_handle;
    mw->type = type;
    return mw.release();
}

int dealloc_mw(ibv_mw *mw)
{
    ib_uverbs_dealloc_mw request{.mw_handle = mw->handle};

    if (const int error = execute_destroy(mw->context, {IB_USER_VERBS_CMD_DEALLOC_MW, &request}))
        return error;
    delete static_cast<Mw *>(mw);
    return 0;
}

} // namespace zwarp
