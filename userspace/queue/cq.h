// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Completion queues and their channels.
#pragma once

#include "lib/ring/extended_cq.h"
#include "userspace/queue/ring.h"
#include "userspace/verbs/ucontext.h"

namespace zwarp::user {

// It is a task so as to be in its QPs' poll group. Arming only shares the engine's lock.
class Cq final : public ExtendedCq, public Task {
public:
    Cq(Context &owner, const ibv_cq_init_attr_ex &attr);
    ~Cq() override;

    // An ibv_cq is the front of an ibv_cq_ex.
    static Cq &from(ibv_cq *cq) { return *static_cast<Cq *>(reinterpret_cast<ibv_cq_ex *>(cq)); }

    // The program sees the entry only after publish(). Returns false if the CQ has overrun.
    bool add(const zw_completion_entry &entry, bool solicited);
    void publish();
    [[nodiscard]] bool has_unpublished() const
    {
        return memory_.tail().load(std::memory_order_relaxed) != tail_;
    }
    [[nodiscard]] uint32_t tail() const { return tail_; }
    // Whether the entry that once made the tail `end` has yet to be polled.
    [[nodiscard]] bool holds(uint32_t end) const;

    void run() override {}
    [[nodiscard]] bool is_armed() const override { return armed_ != 0; }
    void arm(bool solicited_only);
    void resize(uint32_t entries);
    // Afterwards the program is given no more of its events.
    void silence();

    int users = 0;
    uint32_t completion_events = 0, async_events = 0; // that the program has been given

private:
    void notify();
    void set_armed(uint32_t bits);
    // Returns the bits that it had.
    uint32_t disarm();

    Use quota_, owner_use_;
    std::optional<Use> channel_use_;
    OwnedRing memory_;
    uint32_t tail_ = 0;
    std::atomic<uint32_t> armed_{0};    // ZW_ARM_*
    std::atomic<uint32_t> armed_at_{0}; // the head, then
    bool solicited_ = false;            // an unpublished entry is
    bool overrun_ = false;
    bool timestamps_;
};

} // namespace zwarp::user
