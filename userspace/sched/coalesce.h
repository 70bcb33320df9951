// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A trip through TCP costs far more than a small message. Three predictions about a program save some:
//
//   burst   it is posting many requests, so they can share a segment
//   lone    it posts one request and waits for an answer, so the peer's ack can ride with that
//   answer  it is about to answer, so our ack can
#pragma once

#include "lib/core.h"
#include "userspace/sched/task.h"

namespace zwarp::user {

struct Qp;

class Coalescer {
public:
    // At a doorbell: whether the requests are to wait for the next poll, or for a progress thread.
    bool batches(const Qp &qp);
    void note_bell_answered(Time now) { last_bell_ = now; }
    // What follows is an answer, and somebody is waiting for it.
    void note_input() { last_bell_ = {}; }

    // These go round each chance to transmit. The first returns whether to cork what leaves.
    bool before_sending(Qp &qp);
    void after_sending(Qp &qp);
    // After requests have been retired.
    void time_round_trip(const Qp &qp);

private:
    void judge_lone(Qp &qp, uint32_t posted);
    bool judge_answer(Qp &qp, uint32_t posted);

    unsigned bells_ = 0; // in quick succession
    uint64_t polls_ = 0;
    Time last_bell_;
    bool put_off_ = false;
    Time batched_; // when putting off last paid

    bool heard_ = false; // a request has come since our last
    bool was_holding_ = false;
    Time sent_alone_;
    bool is_under_way_ = false;
    Clock::duration round_trip_ = Clock::duration::max(); // the shortest
    Clock::duration saved_{};

    zw_backoff answer_{};
    Time corked_until_ = Time::max();
    uint64_t polls_at_cork_ = 0;
};

} // namespace zwarp::user
