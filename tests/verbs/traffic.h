// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// One end of a connection that carries random requests of every kind, both ways.
//
// Traffic goes in rounds of a few requests, of which the last is a signalled Send. Each
// end knows the other's seed, and so what must arrive. An end starts a round once both
// halves of the one before are done, so two sets of buffers are enough for Writes.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <random>

#include "endpoint.h"

namespace verbs_test {

class Traffic {
public:
    static constexpr std::size_t most_steps = 6;
    static constexpr std::uint32_t inline_bytes = 64;

    // What the peer has to know.
    struct Directory {
        std::array<Remote, 2 * most_steps> inboxes;
        Remote shelf;
        Remote word;
        std::uint32_t seed;
    };

    struct Totals {
        std::uint64_t requests = 0;
        std::uint64_t bytes = 0;
        std::uint64_t flushed = 0;
        std::chrono::milliseconds longest_round{};

        void add(const Totals &other);
    };

    Traffic(const Endpoint &end, std::uint32_t seed);

    [[nodiscard]] Directory directory() const;
    // Returns when the connection has broken and all its work has come back.
    Totals run(const Directory &peer);

    // For other threads. Until the first is set, any failed completion fails the test.
    std::atomic<bool> may_break = false;
    std::atomic<bool> broken = false;
    std::atomic<std::uint64_t> rounds = 0;

private:
    struct Step {
        ibv_wr_opcode opcode;
        std::size_t size;
        std::size_t phase;
        bool signalled;
    };
    using Plan = std::vector<Step>;

    struct Posted {
        std::uint64_t id;
        Step step;
        const Region *buffer;
        std::uint64_t old_word;
    };

    struct Awaited {
        std::uint64_t id;
        std::size_t index;
    };

    static Plan make_plan(std::minstd_rand &random);
    [[nodiscard]] const Region &inbox(std::size_t round, std::size_t index) const;

    void play_round();
    Request prepare(const Step &step, std::size_t index);
    void post_requests();
    void post_receives();
    void probe();
    void take_completions();
    void note_failure(const ibv_wc &done);
    void retire();
    void take_send(const ibv_wc &done);
    void take_receive(const ibv_wc &done);
    void check_remains(std::size_t round, const Plan &plan) const;

    const Endpoint &end_;
    const std::uint32_t seed_;
    std::minstd_rand own_plans_, peer_plans_, whims_;
    Directory peer_{};
    Region shelf_, word_;
    std::deque<Region> outboxes_, inboxes_;
    std::uint64_t peer_word_ = 0;

    std::deque<Posted> posted_;
    std::deque<Awaited> awaited_;
    std::uint64_t next_id_ = 0;
    bool sends_failed_ = false;
    bool receives_failed_ = false;
    Plan incoming_;
    std::size_t arrived_ = 0; // how much of that has been checked
    Totals totals_;
};

} // namespace verbs_test
