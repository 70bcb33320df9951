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
// Middleware looks at its other CQs before it answers. One that polls more often has no answer yet.
constexpr unsigned polls_before_answer = 6;
constexpr auto answer_check = 5us;
// What an ack's own segment costs, and how much of that saving may be staked on wrong predictions.
constexpr Clock::duration segment_time = 3us;
constexpr Clock::duration most_saved = 16 * segment_time;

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

// A local request is never under way. The group's time may have been read long before its lock was taken.
void Coalescer::time_round_trip(const Qp &qp)
{
    if (sent_alone_ == Time{})
        return;
    if (!zw_sq_is_drained(&qp.core)) {
        is_under_way_ = true;
        return;
    }
    if (std::exchange(is_under_way_, false) && qp.group().now - sent_alone_ < round_trip_)
        round_trip_ = std::min(round_trip_, Clock::now() - sent_alone_);
    sent_alone_ = {};
}

// Accounts for what lone requests save or would save: a request that follows one too soon waits a round trip.
void Coalescer::judge_lone(Qp &qp, uint32_t posted)
{
    time_round_trip(qp);
    heard_ |= zw_ext_ack_is_awaited(&qp.core);
    was_holding_ |= qp.is_holding();
    if (posted == 0 || qp.is_holding())
        return;
    if (posted == 1 && heard_ && zw_sq_is_drained(&qp.core) && !was_holding_) {
        saved_ = std::min(saved_ + segment_time, most_saved);
        sent_alone_ = qp.group().now;
        zw_ext_offer_lone(&qp.core, saved_ > 0s);
    } else if (round_trip_ != Clock::duration::max()) {
        saved_ = std::max(saved_, Clock::duration{}) - round_trip_ - answer_check;
    }
    heard_ = was_holding_ = false;
}

bool Coalescer::judge_answer(Qp &qp, uint32_t posted)
{
    const PollGroup &group = qp.group();

    if (corked_until_ != Time::max()) {
        const bool is_in_time = group.now < corked_until_;

        if (posted != 0 || !is_in_time || !qp.conn->output.is_corked() || lock::is_exclusive())
            zw_backoff_note(&answer_, posted != 0 && is_in_time);
        else if (group.turns.polls - polls_at_cork_ < polls_before_answer)
            return false;
        corked_until_ = Time::max();
        return false;
    }
    if (posted != 0 || !zw_ext_may_cork(&qp.core) || lock::is_exclusive() || !zw_backoff_allows(&answer_))
        return false;
    corked_until_ = group.now + answer_time;
    polls_at_cork_ = group.turns.polls;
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
    else
        qp.wake_by(qp.group().now + answer_check);
    if (qp.is_holding())
        qp.group().holds_requests = true;
}

} // namespace zwarp::user
