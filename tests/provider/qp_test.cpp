// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The provider's own share of a QP's life, in cases that a real device rarely offers.
// The linker sends its ioctl calls here, and a memory file holds the rings.
#include "provider/qp.h"

#include <gtest/gtest.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <future>
#include <span>
#include <utility>
#include <vector>

#include "provider/context.h"
#include "provider/cq.h"
#include "provider/mapping.h"
#include "provider/memory.h"
#include "provider/qp_attributes.h"

namespace zwarp {
namespace {

constexpr uint32_t qp_num = 77;
constexpr uint64_t ring_bytes = 65536;

constexpr zw_ring_info ring_number(uint64_t number)
{
    return {.mmap_offset = number * ring_bytes, .mmap_length = ring_bytes, .entries = 4, .stride = 128};
}

struct Answers {
    int error = 0;
    uint32_t events = 0;
    zw_qp_resp qp_rings{ring_number(1), ring_number(2)};
    std::vector<uint64_t> commands;
    std::vector<uintptr_t> doorbells;
} kernel;

void answer(uint64_t command, void *response, void *driver_response)
{
    if (command == IB_USER_VERBS_CMD_CREATE_CQ) {
        static_cast<zw_cq_resp *>(driver_response)->ring = ring_number(0);
    } else if (command == IB_USER_VERBS_CMD_CREATE_QP) {
        static_cast<ib_uverbs_create_qp_resp *>(response)->qpn = qp_num;
        static_cast<ib_uverbs_create_qp_resp *>(response)->max_inline_data = 64;
        *static_cast<zw_qp_resp *>(driver_response) = kernel.qp_rings;
    } else if (command == IB_USER_VERBS_CMD_DESTROY_CQ) {
        *static_cast<ib_uverbs_destroy_cq_resp *>(response) = {kernel.events, kernel.events};
    } else if (command == IB_USER_VERBS_CMD_DESTROY_QP) {
        *static_cast<ib_uverbs_destroy_qp_resp *>(response) = {kernel.events};
    }
}

void receive(const ib_uverbs_ioctl_hdr &header)
{
    // What the caller left no room for is thrown away.
    std::array<uint64_t, 16> nowhere{};
    const auto find = [&](uint16_t id) -> uint64_t {
        for (const ib_uverbs_attr &attribute : std::span(&header.attrs[0], header.num_attrs)) {
            if (attribute.attr_id == id)
                return attribute.data;
        }
        return reinterpret_cast<uintptr_t>(nowhere.data());
    };

    kernel.commands.push_back(find(UVERBS_ATTR_WRITE_CMD));
    answer(kernel.commands.back(), reinterpret_cast<void *>(find(UVERBS_ATTR_CORE_OUT)),
           reinterpret_cast<void *>(find(UVERBS_ATTR_UHW_OUT)));
}

struct QpLife : testing::Test {
    void SetUp() override
    {
        kernel = {};
        context.cmd_fd = memfd_create("rings", 0);
        ASSERT_EQ(ftruncate(context.cmd_fd, 3 * ring_bytes), 0);
        pd.context = &context;
        cq = create_cq(&context, 4, nullptr, 0);
        init.send_cq = init.recv_cq = cq;
        init.qp_type = IBV_QPT_RC;
        qp = create_qp(&pd, &init);
        ASSERT_NE(qp, nullptr);
    }

    void TearDown() override
    {
        kernel = {};
        if (qp != nullptr)
            destroy_qp(qp);
        if (cq != nullptr)
            destroy_cq(cq);
        close(context.cmd_fd);
    }

    // The module's view of a ring.
    Ring ring(uint64_t number)
    {
        EXPECT_EQ(views.at(number).map(&context, ring_number(number), 0), 0);
        return views.at(number).ring();
    }

    int creation_error() { return create_qp(&pd, &init) == nullptr ? errno : 0; }

    Context context{};
    ibv_pd pd{};
    ibv_qp_init_attr init{};
    ibv_cq *cq = nullptr;
    ibv_qp *qp = nullptr;
    std::array<Mapping, 3> views;
};

bool blocks(const std::future<int> &call)
{
    return call.wait_for(std::chrono::milliseconds(30)) == std::future_status::timeout;
}

TEST_F(QpLife, CreationReportsWhatWasGranted)
{
    EXPECT_EQ(qp->qp_num, qp_num);
    EXPECT_EQ(init.cap.max_inline_data, 64U);
}

TEST_F(QpLife, CreationRefusesOtherTypesAndAMissingCq)
{
    init.qp_type = IBV_QPT_RAW_PACKET;
    EXPECT_EQ(creation_error(), EOPNOTSUPP);
    init.qp_type = IBV_QPT_RC;
    init.recv_cq = nullptr;
    EXPECT_EQ(creation_error(), EINVAL);
}

TEST_F(QpLife, CreationIsUndoneIfARingIsUnusable)
{
    kernel.qp_rings.recv.stride = 8;
    EXPECT_EQ(creation_error(), EPROTO);
    EXPECT_EQ(kernel.commands.back(), IB_USER_VERBS_CMD_DESTROY_QP);
}

TEST_F(QpLife, EachRingAsksForItsOwnDoorbell)
{
    ibv_send_wr send{};
    ibv_recv_wr recv{};

    ring(2).flags() = ZW_RING_DOORBELL;
    EXPECT_EQ(post_send(qp, &send, nullptr), 0);
    EXPECT_EQ(ring(1).tail(), 1U);
    EXPECT_TRUE(kernel.doorbells.empty());
    EXPECT_EQ(post_recv(qp, &recv, nullptr), 0);
    EXPECT_EQ(kernel.doorbells, std::vector<uintptr_t>{qp_num});
}

TEST_F(QpLife, OnlyResetAndDestroyDiscardCompletions)
{
    const Ring completions = ring(0);
    ibv_qp_attr attr{};

    completions.at<zw_completion_entry>(completions.tail()++).qp_num = qp_num;
    attr.qp_state = IBV_QPS_RESET;
    EXPECT_EQ(modify_qp(qp, &attr, IBV_QP_ACCESS_FLAGS), 0);
    EXPECT_EQ(completions.head(), 0U);
    EXPECT_EQ(modify_qp(qp, &attr, IBV_QP_STATE), 0);
    EXPECT_EQ(completions.head(), 1U);

    completions.at<zw_completion_entry>(completions.tail()++).qp_num = qp_num;
    EXPECT_EQ(destroy_qp(std::exchange(qp, nullptr)), 0);
    EXPECT_EQ(completions.head(), 2U);
}

TEST_F(QpLife, DestroyWaitsForEveryEventToBeAcknowledged)
{
    ibv_async_event event{};

    kernel.events = 1;
    event.element.qp = qp;
    event.event_type = IBV_EVENT_QP_FATAL;
    auto call = std::async(std::launch::async, destroy_qp, std::exchange(qp, nullptr));
    ASSERT_TRUE(blocks(call));
    ibv_ack_async_event(&event);
    EXPECT_EQ(call.get(), 0);

    event.element.cq = cq;
    event.event_type = IBV_EVENT_CQ_ERR;
    call = std::async(std::launch::async, destroy_cq, std::exchange(cq, nullptr));
    ASSERT_TRUE(blocks(call));
    ibv_ack_cq_events(event.element.cq, 1);
    ASSERT_TRUE(blocks(call));
    ibv_ack_async_event(&event);
    EXPECT_EQ(call.get(), 0);
}

TEST_F(QpLife, DestroySucceedsWithoutTheDeviceButNotWhileBusy)
{
    ibv_pd *other_pd = alloc_pd(&context);
    ibv_mr *mr = reg_mr(&pd, nullptr, 0, 0, 0);

    other_pd->context = mr->context = &context;
    kernel.error = EBUSY;
    EXPECT_EQ(destroy_cq(cq), EBUSY);
    EXPECT_EQ(dealloc_pd(other_pd), EBUSY);

    kernel.error = EIO;
    EXPECT_EQ(creation_error(), EIO);
    EXPECT_EQ(destroy_qp(std::exchange(qp, nullptr)), 0);
    EXPECT_EQ(destroy_cq(std::exchange(cq, nullptr)), 0);
    EXPECT_EQ(dereg_mr(mr), 0);
    EXPECT_EQ(dealloc_pd(other_pd), 0);
}

} // namespace

extern "C" int __wrap_ioctl(int /*fd*/, unsigned long request, void *argument)
{
    errno = kernel.error;
    if (kernel.error != 0)
        return -1;

    if (request == ZW_DOORBELL_QP)
        kernel.doorbells.push_back(reinterpret_cast<uintptr_t>(argument));
    else
        receive(*static_cast<ib_uverbs_ioctl_hdr *>(argument));
    return 0;
}

} // namespace zwarp
