// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/sched/coalesce.h"

#include "userspace/sched/poll_group.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

constexpr unsigned burst_length = 2;
constexpr auto burst_gap = 5us;
constexpr unsigned worth_batching = 8;
constexpr auto batching_gap = 200us;
// Enough for a program that has to be woken first.
constexpr auto answer_time = 100us;

} // namespace

// The third and later requests of a run wait. While that batches many at a time, so do the first two.
bool Coalescer::batches(const Qp &qp)
{
    const Time now = qp.group().now;
    const uint64_t polls = qp.group().turns.polls;

    bells_ = polls_ == polls && now - last_bell_ < burst_gap ? bells_ + 1 : 0;
    polls_ = polls;
    if (!qp.conn || (qp.sends.core.flags & ZW_RING_DOORBELL) == 0 ||
        (bells_ < burst_length && now - batched_ >= batching_gap))
        return false;
    put_off_ = true;
    return true;
}

void Coalescer::judge_lone(Qp &qp, uint32_t posted)
{
    const bool is_holding = zw_ext_holds_back(&qp.core) && posted != 0;

    if (is_holding && !was_holding_)
        zw_backoff_note(&lone_, false);
    was_holding_ = is_holding;
    heard_ |= zw_ext_ack_is_awaited(&qp.core);

    const bool is_lone = posted == 1 && heard_ && zw_sq_is_drained(&qp.core) && zw_backoff_allows(&lone_);

    if (is_lone)
        zw_backoff_note(&lone_, true);
    zw_ext_offer_lone(&qp.core, is_lone);
    heard_ &= posted == 0;
}

bool Coalescer::judge_answer(Qp &qp, uint32_t posted)
{
    if (corked_until_ != Time::max()) {
        const bool is_in_time = qp.group().now < corked_until_;

        if (posted != 0 || !is_in_time || !qp.conn->output.is_corked() || lock::is_exclusive()) {
            zw_backoff_note(&answer_, posted != 0 && is_in_time);
            corked_until_ = Time::max();
        }
        return false;
    }
    if (posted != 0 || !zw_ext_may_cork(&qp.core) || lock::is_exclusive() || !zw_backoff_allows(&answer_))
        return false;
    corked_until_ = qp.group().now + answer_time;
    return true;
}

bool Coalescer::before_sending(Qp &qp)
{
    const uint32_t posted = qp.unseen_requests();

    if (std::exchange(put_off_, false))
        batched_ = posted >= worth_batching ? qp.group().now : Time{};
    judge_lone(qp, posted);
    return judge_answer(qp, posted);
}

void Coalescer::after_sending(Qp &qp)
{
    zw_ext_offer_lone(&qp.core, false);
    if (corked_until_ == Time::max())
        qp.conn->output.uncork(qp.conn->socket);
    qp.wake_by(corked_until_);
    if (qp.is_holding())
        qp.group().holds_requests = true;
}

} // namespace zwarp::user
