// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "provider/context.h"
#include "provider/verbs.h"
#include "tests/provider/fake_kernel.h"

namespace zwarp {

// A context on the fake kernel, with a CQ and an RC QP. It shows the provider's own
// share of each verb, in cases that a real device rarely offers.
struct FakeDevice : testing::Test {
    void SetUp() override
    {
        kernel = {};
        context.cmd_fd = memfd_create("rings", 0);
        ASSERT_EQ(ftruncate(context.cmd_fd, ring_count * ring_bytes), 0);
        pd.context = &context;
        pd.handle = 5;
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

    // The module's view of a ring, until the next call for the same one.
    Ring ring(RingNumber number)
    {
        EXPECT_EQ(views.at(number).map(&context, ring_info(number), 0), 0);
        return views.at(number).ring();
    }

    // Makes the QP anew, from init.
    void remake_qp()
    {
        destroy_qp(qp);
        qp = create_qp(&pd, &init);
    }

    static int failure(const void *object) { return object == nullptr ? errno : 0; }

    Context context{};
    ibv_pd pd{};
    ibv_qp_init_attr init{};
    ibv_cq *cq = nullptr;
    ibv_qp *qp = nullptr;
    std::array<Mapping, ring_count> views;
};

} // namespace zwarp
