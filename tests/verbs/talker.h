// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Verified traffic that never blocks, so that one thread can keep many connections busy,
// and that accounts for every request when a connection breaks.
#pragma once

#include <array>
#include <set>

#include "check.h"
#include "link.h"

namespace verbs_test {

// In each round it writes to its peer, reads from it and sends to it.
class Talker {
public:
    // A peer is at most one round ahead, so one receive is always left over for a flush.
    static constexpr std::size_t slots = 3;
    // All three requests then go by reference.
    static constexpr std::size_t usual_size = 160 * kib;

    struct Card {
        std::array<Remote, slots> inboxes;
        Remote shelf;
    };

    explicit Talker(const Endpoint &end, std::size_t size = usual_size);

    [[nodiscard]] const Endpoint &end() const { return end_; }
    [[nodiscard]] Card card() const;
    void meet(const Card &peer) { peer_ = peer; }

    // Checks what has completed, and begins a round if it can. Only wrong data or order throws.
    void step();
    void stop_at(std::size_t round) { limit_ = round; }
    [[nodiscard]] std::size_t rounds_begun() const { return begun_; }
    [[nodiscard]] std::size_t rounds_done() const;
    [[nodiscard]] bool failed() const { return refused_ || !errors_.empty(); }
    [[nodiscard]] const std::set<ibv_wc_status> &errors() const { return errors_; }

    // Each waits for all that was posted, and begins no more.
    void drain_requests();
    void drain();

    // It goes on using the key of one that is deregistered.
    [[nodiscard]] std::vector<Region *> sources();
    [[nodiscard]] std::vector<Region *> targets();

private:
    struct Buffer {
        Buffer(ibv_pd *pd, std::size_t size) : region(pd, size, all_rights, 1), sges(region.sges()) {}

        Region region;
        Sges sges;
    };

    struct Queue {
        std::uint64_t posted = 0;
        std::uint64_t completed = 0;
        std::uint64_t succeeded = 0;
    };

    bool take(Queue &queue, const ibv_wc &done);
    void count(Queue &queue, int error);
    void post_receive();
    void begin_round();

    const Endpoint &end_;
    Buffer written_;
    Buffer sent_;
    Buffer sink_;
    Buffer shelf_;
    std::deque<Buffer> inboxes_;
    std::deque<Buffer> letterboxes_;
    std::optional<Card> peer_;
    Queue requests_;
    Queue receives_;
    std::size_t begun_ = 0;
    std::size_t limit_ = SIZE_MAX;
    std::set<ibv_wc_status> errors_;
    bool refused_ = false;
};

// Both ends, in this process.
struct Talk {
    Talk(const Endpoint &one, const Endpoint &other, std::size_t size = Talker::usual_size);

    void step();
    [[nodiscard]] bool failed() const { return active.failed() || passive.failed(); }
    // Completes the rounds under way and so many more, and leaves the connection idle.
    [[nodiscard]] bool try_rounds(std::size_t more);
    void run_rounds(std::size_t more);
    // Goes on without end.
    void resume();

    Talker active;
    Talker passive;
};

struct BusyLink {
    BusyLink(const Rig &rig, const Shape &shape, std::size_t size = Talker::usual_size)
        : link(rig, shape), talk(link.active, link.passive, size)
    {
        talk.run_rounds(1);
        talk.resume();
    }

    Link link;
    Talk talk;
};

// Like await(), for a condition that drives traffic and so must be asked often.
template <typename Condition>
void drive_until(const char *what, Condition done)
{
    const auto deadline = std::chrono::steady_clock::now() + patience;

    while (!done()) {
        require(std::chrono::steady_clock::now() < deadline, "gave up waiting for ", what);
        std::this_thread::sleep_for(100us);
    }
}

// Tells whoever runs the case how far it has come.
inline void cue(const char *word)
{
    std::cout << '[' << word << "] " << std::flush;
}

} // namespace verbs_test
