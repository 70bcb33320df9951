// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include "tests/core/support.h"

namespace zwarp::model {

// Random requests from one end to the other, each with regions of its own that have the least access
// needed. It acts as a program may: it checks data at each completion, and then reuses the buffers.
// It uses every operation that the running stream has, and on XRC several SRQs.
class Workload {
public:
    // Sizes are below 2^size_bits.
    Workload(Endpoint &from, Endpoint &to, Random &random, u32 count, u32 size_bits);

    // These return false once there is nothing more to post.
    bool post_request();
    bool post_receive();
    void post_all();

    // For the completions of requests at one end, and of receives at the other.
    void request_completed(const zw_completion &done);
    void receive_completed(const zw_completion &done);
    void expect_finished() const;

    // Makes one request such that the peer must fault it. False if the one chosen cannot be.
    bool plant_fault(Random &random);
    void expect_stopped_by_fault() const;

private:
    struct Job {
        Request request;
        Bytes data;
        Mr *source = nullptr;
        Mr *sink = nullptr; // none for local work
        Sges sink_sges;
    };

    Job plan(Random &random, u32 size_bits);
    void plan_read(Job &job, Random &random, u32 size);
    void plan_atomic(Job &job, Random &random);
    void plan_atomic_write(Job &job, Random &random);
    void plan_local(Job &job);
    void plan_payload(Job &job, Random &random, u32 size);
    void plan_write(Job &job, Random &random);
    void plan_send(Job &job, Random &random);
    Remote open_mw(const zw_bound_sge &range, u8 access);
    static void expect_placed(const Job &job);

    Endpoint &from_, &to_;
    std::vector<Job> jobs_;
    std::vector<size_t> sends_; // indices of the jobs that take a receive
    Mr &word_;                  // the target of all atomics
    u64 word_value_;            // after those planned so far
    const u32 window_;          // bound and invalidated in turn, so that neither can be done twice
    u32 local_jobs_ = 0;
    size_t faulty_ = 0;
    size_t posted_ = 0, completed_ = 0, receives_posted_ = 0, received_ = 0, seen_at_peer_ = 0;
};

} // namespace zwarp::model
