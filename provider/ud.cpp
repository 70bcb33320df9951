// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What only UD needs: address handles and multicast groups.
#include <cstring>
#include <memory>

#include "lib/ring/work_format.h"
#include "lib/verbs/object.h"
#include "provider/command.h"
#include "provider/verbs.h"

namespace zwarp {
namespace {

struct Ah : AddressHandle, Object {};

template <typename Request>
void name_group(Request &request, const ibv_qp *qp, const ibv_gid *gid, uint16_t lid)
{
    std::memcpy(request.gid, gid->raw, sizeof(request.gid));
    request.qp_handle = qp->handle;
    request.mlid = lid;
}

} // namespace

// The module only checks and counts a handle. The address that datagrams use is our copy.
ibv_ah *create_ah(ibv_pd *pd, ibv_ah_attr *attr)
{
    ib_uverbs_create_ah request{};
    ib_uverbs_create_ah_resp response{};
    auto ah = std::make_unique<Ah>();

    if (!ah)
        return no_object(ENOMEM);

    request.pd_handle = pd->handle;
    copy_destination(request.attr.grh.dgid, attr->grh);
    copy_route(request.attr.grh, attr->grh);
    copy_link(request.attr, *attr);
    if (const int error = execute(pd->context, {IB_USER_VERBS_CMD_CREATE_AH, &request, &response}))
        return no_object(error);

    ah->handle = response.ah_handle;
    ah->address = address_of(attr->grh);
    return ah.release();
}

int destroy_ah(ibv_ah *ah)
{
    ib_uverbs_destroy_ah request{.ah_handle = ah->handle};

    if (const int error = execute_destroy(ah->context, {IB_USER_VERBS_CMD_DESTROY_AH, &request}))
        return error;
    delete static_cast<Ah *>(ah);
    return 0;
}

int attach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t lid)
{
    ib_uverbs_attach_mcast request{};

    name_group(request, qp, gid, lid);
    return execute(qp->context, {IB_USER_VERBS_CMD_ATTACH_MCAST, &request});
}

int detach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t lid)
{
    ib_uverbs_detach_mcast request{};

    name_group(request, qp, gid, lid);
    return execute_destroy(qp->context, {IB_USER_VERBS_CMD_DETACH_MCAST, &request});
}

} // namespace zwarp
