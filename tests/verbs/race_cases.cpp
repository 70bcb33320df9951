// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A region, a QP or a process goes at a random moment in the traffic. What succeeds must still
// be right, the rest must complete once and in order, and memory that was let go must be left alone.
#include <future>
#include <random>

#include "cases.h"
#include "child.h"
#include "talker.h"

namespace verbs_test {
namespace {

// A round's number decides all but the timing.
class Round {
public:
    explicit Round(std::size_t number) : number_(number), random_(number) {}

    [[nodiscard]] Shape shape() const { return {.by_hand = number_ % 2 == 1}; }
    [[nodiscard]] bool hits_active() const { return number_ / 2 % 2 == 0; }
    [[nodiscard]] std::size_t size() const
    {
        return std::array{Talker::usual_size, mib, 3 * kib}.at(number_ % 3);
    }
    std::size_t below(std::size_t limit) { return random_() % limit; }

    // Any moment in the next two rounds of traffic, however fast the machine is.
    Clock::duration delay(const std::function<void()> &one_round)
    {
        const auto start = Clock::now();

        one_round();
        return (Clock::now() - start) * static_cast<int>(below(200)) / 100;
    }

private:
    std::size_t number_;
    std::mt19937 random_;
};

// Memory that the device may no longer touch: it is overwritten or watched from now on.
class Released {
public:
    void source(const Region &region)
    {
        region.bytes().back() = scribble_byte;
        region.scribble();
    }

    void target(const Region &region)
    {
        copies_.push_back({&region, {region.bytes().begin(), region.bytes().end()}});
    }

    void expect_untouched() const
    {
        for (const auto &[region, copy] : copies_) {
            require(std::equal(copy.begin(), copy.end(), region->bytes().begin()),
                    "memory was written after it had been let go");
            region->expect_guards();
        }
    }

private:
    std::vector<std::pair<const Region *, std::vector<std::uint8_t>>> copies_;
};

template <typename Traffic>
void drive_for(Traffic &traffic, Clock::duration time)
{
    const auto end = Clock::now() + time;

    do {
        traffic.step();
        require(!traffic.failed(), "the traffic failed by itself");
    } while (Clock::now() < end);
}

// It must get there without help, unless it follows InfiniBand's rules and has nothing under way.
void expect_end(Talker &talker)
{
    talker.drain_requests();
    if (talker.end().is_like_infiniband())
        talker.end().move_to_error();
    talker.drain();
    talker.end().expect_broken();
}

void expect_peer_lost(Talker &survivor)
{
    expect_end(survivor);
    for (const ibv_wc_status status : survivor.errors())
        require(status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_RETRY_EXC_ERR,
                "the peer's work ended with '", ibv_wc_status_str(status), "'");
}

void deregister(const Rig &rig, Round round)
{
    BusyLink busy(rig, round.shape(), round.size());
    Talk &talk = busy.talk;
    Talker &owner = round.hits_active() ? talk.active : talk.passive;
    const bool is_source = round.below(2) == 0;
    const auto regions = is_source ? owner.sources() : owner.targets();
    Region &region = *regions[round.below(regions.size())];
    const auto delay = round.delay([&] { talk.run_rounds(1); });
    Released released;
    auto blow = std::async(std::launch::async, [&] {
        std::this_thread::sleep_for(delay);
        region.deregister();
        if (is_source)
            released.source(region);
        else
            released.target(region);
    });

    talk.resume();
    drive_until("the stale key to be refused", [&] {
        talk.step();
        return talk.failed();
    });
    blow.get();
    talk.active.drain_requests();
    expect_end(talk.passive);
    expect_end(talk.active);
    released.expect_untouched();
}

void destroy_qp(const Rig &rig, Round round)
{
    BusyLink busy(rig, round.shape(), round.size());
    Talk &talk = busy.talk;
    Talker &victim = round.hits_active() ? talk.active : talk.passive;
    const auto delay = round.delay([&] { talk.run_rounds(1); });
    Released released;

    talk.resume();
    drive_for(talk, delay);
    (round.hits_active() ? busy.link.active : busy.link.passive).destroy_qp();
    for (const Region *region : victim.sources())
        released.source(*region);
    for (const Region *region : victim.targets())
        released.target(*region);
    expect_peer_lost(round.hits_active() ? talk.passive : talk.active);
    released.expect_untouched();
    victim.end().expect_no_completions();
}

// Connects to the other process, which calls this with the hosts and `calls` reversed.
std::unique_ptr<Endpoint> connect(Line line, const Host &self, const Host &peer, std::uint16_t port,
                                  bool calls, const Device *by_hand)
{
    std::unique_ptr<Endpoint> end;

    if (by_hand != nullptr) {
        end = std::make_unique<Endpoint>(*by_hand);
        line.tell(end->address());
        end->join(line.hear<QpAddress>());
        return end;
    }
    if (calls) {
        end = std::make_unique<Endpoint>(self, peer, line.hear<std::uint16_t>(), Shape{});
        end->connect();
    } else {
        const Listener listener(self, port);

        line.tell(port);
        end = std::make_unique<Endpoint>(listener.next_request().id, Shape{});
        end->accept();
    }
    expect_event(end->events(), RDMA_CM_EVENT_ESTABLISHED);
    return end;
}

void introduce(Talker &talker, Line line)
{
    line.tell(talker.card());
    talker.meet(line.hear<Talker::Card>());
}

// The child has the active host to itself. It would share a context that this process had opened
// there, and its objects would then outlive it: so no other case may have run before this one.
void kill_process(const Rig &rig, Round round)
{
    const Options &options = rig.options;
    const auto port = static_cast<std::uint16_t>(options.port + 1);
    const bool by_hand = round.shape().by_hand;
    auto child = std::make_unique<Child>([&](Line line) {
        const auto end = connect(line, options.active, options.passive, port, round.hits_active(),
                                 by_hand ? &Device::of(options.active) : nullptr);
        Talker talker(*end, round.size());

        introduce(talker, line);
        drive_until("the kill", [&] {
            talker.step();
            return false;
        });
    });
    const auto end = connect(child->line, options.passive, options.active, port, !round.hits_active(),
                             by_hand ? &Device::of(options.passive) : nullptr);
    Talker talker(*end, round.size());
    const auto one_round = [&] {
        const std::size_t before = talker.rounds_done();

        drive_until("a round of traffic", [&] {
            drive_for(talker, {});
            return talker.rounds_done() > before;
        });
    };

    introduce(talker, child->line);
    one_round();
    drive_for(talker, round.delay(one_round));
    child.reset();
    expect_peer_lost(talker);
}

Case repeated(const char *name, void (*race)(const Rig &, Round))
{
    return {name, [race](const Rig &rig) {
                for (std::size_t number = 0; number < std::max<std::size_t>(rig.options.rounds, 1); number++)
                    during(text("round ", number), [&] { race(rig, Round(number)); });
            }};
}

} // namespace

Cases race_cases()
{
    return {repeated("races/kill", kill_process), repeated("races/deregister", deregister),
            repeated("races/destroy-qp", destroy_qp)};
}

} // namespace verbs_test
