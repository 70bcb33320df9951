// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What all of a process's iWARP connections share: rdma_cm's events, and the CQs.
//
// A program that is busy with its sockets polls the CQs itself, and an event for each completion
// would only slow it. So they are armed only while a thread sleeps or the program is away.
// Everything here needs the lock.
#pragma once

#include <rdma/rdma_cma.h>

#include <string>
#include <vector>

#include "sockets/base/sched.h"

namespace zwarp::sockets {

// An rdma_cm id. It notes its events, and wakes its owner for them.
class CmId : NonCopyable {
public:
    explicit CmId(Task &owner);
    ~CmId();

    [[nodiscard]] rdma_cm_id *get() const { return id_; }
    [[nodiscard]] bool has_seen(rdma_cm_event_type type) const { return (seen_ >> type & 1) != 0; }
    [[nodiscard]] bool has_ended() const;
    void note(const rdma_cm_event &event);

    std::string private_data;
    std::vector<std::unique_ptr<CmId>> requests;

private:
    CmId(Task &owner, rdma_cm_id *requested);

    Task &owner_;
    rdma_cm_id *id_ = nullptr;
    uint32_t seen_ = 0;
};

// One QP's share of a CQ.
class CqShare : NonCopyable {
public:
    static constexpr unsigned entries = 224;

    CqShare(Task &owner, ibv_context *device);
    ~CqShare();

    [[nodiscard]] ibv_cq *cq() const { return cq_; }
    // A request's id, of which the lower half is the owner's to choose.
    [[nodiscard]] uint64_t id(uint32_t value) const { return uint64_t{number_} << 32 | value; }

    Task &owner;
    std::vector<ibv_wc> completions;

private:
    uint32_t number_ = 0;
    ibv_cq *cq_ = nullptr;
};

namespace fabric {

// For a thread of the program: takes completions, and runs the tasks that they are for. Returns
// whether there were any.
bool progress();
// Has the next completion raise an event.
void arm();
// The CQs stay armed while this count is above zero.
void count_sleepers(int change);

} // namespace fabric

} // namespace zwarp::sockets
