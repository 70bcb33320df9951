// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <gtest/gtest.h>

#include <zw_platform.h>

extern "C" {
#include "core/srq.h"
}

namespace {

struct SrqTurns : testing::Test {
    struct Qp {
        zw_qp core{};
        zw_srq_waiter waiter{};
    };

    void run(Qp &qp, bool rnr, u64 now = 1)
    {
        qp.core.state = ZW_RUNNING;
        qp.core.rq.rnr = rnr;
        zw_srq_update(&all, &qp.waiter, &qp.core, now);
    }

    [[nodiscard]] u32 available(const Qp &qp, u32 posted) const
    {
        return zw_srq_available(&all, &qp.waiter, posted);
    }

    zw_srq_waiters all{};
    Qp first, second, third;
};

TEST_F(SrqTurns, OthersGetOnlyWhatIsLeftOverAfterEachWaiter)
{
    run(first, true);
    run(second, true);
    EXPECT_EQ(zw_srq_reserve(&all, 0), nullptr);
    EXPECT_EQ(zw_srq_reserve(&all, 1), &first.waiter);
    EXPECT_EQ(zw_srq_reserve(&all, 1), nullptr);
    EXPECT_EQ(available(first, 1), 1U);
    EXPECT_EQ(available(second, 1), 0U);
    EXPECT_EQ(available(third, 2), 0U);
    EXPECT_EQ(available(third, 5), 3U);
}

TEST_F(SrqTurns, AReservationLapsesIfThePeerDoesNotSend)
{
    run(first, true);
    run(second, true);
    ASSERT_EQ(zw_srq_reserve(&all, 1), &first.waiter);
    run(first, false, 10);
    EXPECT_EQ(first.waiter.deadline, 10 + ZW_RESERVATION_TIME);
    run(first, false, 9 + ZW_RESERVATION_TIME);
    EXPECT_EQ(zw_srq_reserve(&all, 1), nullptr);
    run(first, false, 10 + ZW_RESERVATION_TIME);
    EXPECT_EQ(zw_srq_reserve(&all, 1), &second.waiter);
    EXPECT_EQ(available(first, 1), 0U);

    // Its peer may only be far away.
    run(first, true);
    ASSERT_EQ(zw_srq_reserve(&all, 2), &first.waiter);
    run(first, false, 10);
    EXPECT_EQ(first.waiter.deadline, 10 + 2 * ZW_RESERVATION_TIME);
}

TEST_F(SrqTurns, AQpThatEndsGivesUpItsPlaceOrItsReservation)
{
    for (Qp *qp : {&first, &second, &third})
        run(*qp, true);
    ASSERT_EQ(zw_srq_reserve(&all, 1), &first.waiter);
    for (Qp *qp : {&second, &first}) {
        zw_qp_close(&qp->core);
        zw_srq_update(&all, &qp->waiter, &qp->core, 1);
    }
    EXPECT_EQ(zw_srq_reserve(&all, 1), &third.waiter);
    zw_srq_leave(&all, &third.waiter);
    EXPECT_EQ(available(first, 1), 1U);
}

} // namespace
