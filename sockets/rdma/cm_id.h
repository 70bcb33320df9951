// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An rdma_cm id. All of a process's share one channel, whose events a progress thread takes.
#pragma once

#include <rdma/rdma_cma.h>

#include <string>
#include <vector>

#include "sockets/base/sched.h"

namespace zwarp::sockets {

// It notes its events, and wakes its owner for them.
class CmId : NonCopyable {
public:
    explicit CmId(Task &owner);
    ~CmId();

    [[nodiscard]] rdma_cm_id *get() const { return id_; }
    [[nodiscard]] bool has_seen(rdma_cm_event_type type) const { return (seen_ >> type & 1) != 0; }
    [[nodiscard]] bool has_ended() const;
    [[nodiscard]] std::string private_data() const;
    std::vector<std::unique_ptr<CmId>> take_requests();
    void destroy_qp();

private:
    class Events;

    CmId(Task &owner, rdma_cm_id *requested);
    void note(const rdma_cm_event &event);

    Task &owner_;
    rdma_cm_id *id_ = nullptr;
    std::atomic<uint32_t> seen_ = 0;
    std::string private_data_;
    std::vector<std::unique_ptr<CmId>> requests_;
};

} // namespace zwarp::sockets
