// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// XRC domains. The kernel shares one among all that open its file.
#include <memory>

#include "lib/verbs/object.h"
#include "provider/command.h"
#include "provider/verbs.h"

namespace zwarp {
namespace {

struct Xrcd : ibv_xrcd, Object {
    uint32_t handle;
};

} // namespace

ibv_xrcd *open_xrcd(ibv_context *context, ibv_xrcd_init_attr *attr)
{
    ib_uverbs_open_xrcd request{};
    ib_uverbs_open_xrcd_resp response{};

    if (const int error = check(*attr))
        return no_object(error);

    auto xrcd = std::make_unique<Xrcd>();
    if (!xrcd)
        return no_object(ENOMEM);

    request.fd = static_cast<uint32_t>(attr->fd);
    request.oflags = static_cast<uint32_t>(attr->oflags);
    if (const int error = execute(context, {IB_USER_VERBS_CMD_OPEN_XRCD, &request, &response}))
        return no_object(error);

    xrcd->context = context;
    xrcd->handle = response.xrcd_handle;
    return xrcd.release();
}

int close_xrcd(ibv_xrcd *xrcd)
{
    ib_uverbs_close_xrcd request{.xrcd_handle = handle_of(xrcd)};

    if (const int error = execute_destroy(xrcd->context, {IB_USER_VERBS_CMD_CLOSE_XRCD, &request}))
        return error;
    delete static_cast<Xrcd *>(xrcd);
    return 0;
}

uint32_t handle_of(const ibv_xrcd *xrcd)
{
    return static_cast<const Xrcd *>(xrcd)->handle;
}

} // namespace zwarp
