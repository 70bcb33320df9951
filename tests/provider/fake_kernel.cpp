// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/provider/fake_kernel.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <span>

#include "provider/command.h"

namespace zwarp {

FakeKernel kernel;

namespace {

template <typename Structure>
Structure &as(void *memory)
{
    return *static_cast<Structure *>(memory);
}

void answer_creation(void *response, void *driver_response)
{
    switch (kernel.command) {
    case extended(IB_USER_VERBS_EX_CMD_CREATE_CQ):
        as<zw_cq_resp>(driver_response).ring = ring_info(cq_ring);
        break;
    case IB_USER_VERBS_CMD_OPEN_XRCD:
        as<ib_uverbs_open_xrcd_resp>(response).xrcd_handle = FakeKernel::xrcd_handle;
        break;
    case IB_USER_VERBS_CMD_OPEN_QP:
    case IB_USER_VERBS_CMD_CREATE_QP:
        as<ib_uverbs_create_qp_resp>(response).qp_handle = FakeKernel::handle;
        as<ib_uverbs_create_qp_resp>(response).qpn = FakeKernel::qp_num;
        as<ib_uverbs_create_qp_resp>(response).max_inline_data = 64;
        as<zw_qp_resp>(driver_response) = kernel.qp_rings;
        break;
    case IB_USER_VERBS_CMD_CREATE_XSRQ:
        as<ib_uverbs_create_srq_resp>(response).srq_handle = FakeKernel::handle;
        as<ib_uverbs_create_srq_resp>(response).max_wr = 4;
        as<ib_uverbs_create_srq_resp>(response).max_sge = 2;
        as<zw_srq_resp>(driver_response) = {kernel.shared_ring, FakeKernel::srq_num, 0};
        break;
    case IB_USER_VERBS_CMD_ALLOC_MW:
        as<ib_uverbs_alloc_mw_resp>(response).mw_handle = FakeKernel::handle;
        as<ib_uverbs_alloc_mw_resp>(response).rkey = FakeKernel::key;
        break;
    default:
        break;
    }
}

void answer(void *response, void *driver_response)
{
    switch (kernel.command) {
    case IB_USER_VERBS_CMD_RESIZE_CQ:
        as<zw_cq_resp>(driver_response).ring = kernel.resize();
        as<ib_uverbs_resize_cq_resp>(response).cqe = as<zw_cq_resp>(driver_response).ring.entries;
        break;
    case IB_USER_VERBS_CMD_REREG_MR:
        as<ib_uverbs_rereg_mr_resp>(response).lkey = FakeKernel::key;
        as<ib_uverbs_rereg_mr_resp>(response).rkey = FakeKernel::key;
        break;
    case IB_USER_VERBS_CMD_DESTROY_CQ:
        as<ib_uverbs_destroy_cq_resp>(response) = {kernel.events, kernel.events};
        break;
    case IB_USER_VERBS_CMD_DESTROY_QP:
        as<ib_uverbs_destroy_qp_resp>(response) = {kernel.events};
        break;
    case IB_USER_VERBS_CMD_DESTROY_SRQ:
        as<ib_uverbs_destroy_srq_resp>(response) = {kernel.events};
        break;
    default:
        answer_creation(response, driver_response);
    }
}

int open_context(const ib_uverbs_ioctl_hdr &header)
{
    zw_context_req request{};

    for (const ib_uverbs_attr &attribute : std::span(&header.attrs[0], header.num_attrs)) {
        if (attribute.attr_id == UVERBS_ATTR_UHW_IN)
            std::memcpy(&request, &attribute.data, sizeof(request));
        else if (attribute.attr_id == UVERBS_ATTR_UHW_OUT)
            *reinterpret_cast<zw_context_resp *>(attribute.data) = {kernel.doorbell_fd, 0};
    }
    errno = request.abi_version == kernel.abi_version ? 0 : EOPNOTSUPP;
    return errno == 0 ? 0 : -1;
}

void advise(const ib_uverbs_ioctl_hdr &header)
{
    Advice &given = kernel.advice.emplace_back();

    for (const ib_uverbs_attr &attribute : std::span(&header.attrs[0], header.num_attrs)) {
        if (attribute.attr_id == UVERBS_ATTR_ADVISE_MR_PD_HANDLE && attribute.len == 0) {
            given.pd_handle = attribute.data;
        } else if (attribute.attr_id == UVERBS_ATTR_ADVISE_MR_ADVICE) {
            given.advice = attribute.data;
        } else if (attribute.attr_id == UVERBS_ATTR_ADVISE_MR_FLAGS) {
            given.flags = attribute.data;
        } else if (attribute.attr_id == UVERBS_ATTR_ADVISE_MR_SGE_LIST) {
            given.sges = reinterpret_cast<const ibv_sge *>(attribute.data);
            given.count = attribute.len / sizeof(ibv_sge);
        }
    }
}

void receive(const ib_uverbs_ioctl_hdr &header)
{
    // What the caller left no room for is thrown away.
    std::array<uint64_t, 16> nowhere{};
    void *response = nowhere.data();
    void *driver_response = nowhere.data();

    for (const ib_uverbs_attr &attribute : std::span(&header.attrs[0], header.num_attrs)) {
        void *address = reinterpret_cast<void *>(attribute.data);

        if (attribute.attr_id == UVERBS_ATTR_WRITE_CMD) {
            kernel.command = attribute.data;
        } else if (attribute.attr_id == UVERBS_ATTR_CORE_IN) {
            const auto *bytes = static_cast<const std::byte *>(
                attribute.len <= sizeof(attribute.data) ? static_cast<const void *>(&attribute.data)
                                                        : address);

            kernel.request_bytes.assign(bytes, bytes + attribute.len);
        } else if (attribute.attr_id == UVERBS_ATTR_CORE_OUT) {
            response = address;
        } else if (attribute.attr_id == UVERBS_ATTR_UHW_OUT) {
            driver_response = address;
        }
    }
    answer(response, driver_response);
}

} // namespace

extern "C" int __wrap_ioctl(int /*fd*/, unsigned long request, void *argument)
{
    errno = kernel.error;
    if (kernel.error != 0)
        return -1;

    if (request != RDMA_VERBS_IOCTL)
        kernel.doorbells.emplace_back(request, reinterpret_cast<uintptr_t>(argument));
    else if (as<ib_uverbs_ioctl_hdr>(argument).object_id == UVERBS_OBJECT_MR)
        advise(as<ib_uverbs_ioctl_hdr>(argument));
    else if (as<ib_uverbs_ioctl_hdr>(argument).method_id == UVERBS_METHOD_GET_CONTEXT)
        return open_context(as<ib_uverbs_ioctl_hdr>(argument));
    else
        receive(as<ib_uverbs_ioctl_hdr>(argument));
    return 0;
}

} // namespace zwarp
