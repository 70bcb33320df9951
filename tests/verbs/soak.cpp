// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Pairs of processes carry mixed traffic, until one of the two is killed at random.
//
// A pair has four connections: through rdma_cm and by hand, each sheltered and exposed. The
// exposed ones have a traffic class of their own, by which a filter can pick packets to damage,
// and may break at any time. The others may break only by the kill. Before it, every connection
// has to show progress, so that the kill hides no stall.
//
// The supervisor opens no device, since its children would share it.
#include <algorithm>

#include "child.h"
#include "endurance.h"
#include "traffic.h"

namespace verbs_test {
namespace {

constexpr std::size_t connections = 4;
constexpr std::uint8_t exposed_class = 0x20;
constexpr std::chrono::milliseconds check_period = 20s;

enum class Order { show_progress, expect_death, await_kill, report };

Shape shape_of(std::size_t number, bool active)
{
    return {.depth = 8,
            .inline_bytes = Traffic::inline_bytes,
            .reads = 2,
            .traffic_class = number / 2 == 0 ? std::uint8_t{0} : exposed_class,
            .wr_calls = active,
            .by_hand = number % 2 == 1};
}

// One of the two processes.
class End {
public:
    End(const Options &options, bool active, Line peer, std::uint32_t seed)
        : options_(options), active_(active), peer_(peer)
    {
        std::minstd_rand seeds(seed);

        for (std::size_t number = 0; number < connections; number++) {
            const Endpoint &end = shape_of(number, active).by_hand ? join(number) : connect(number);
            Traffic &traffic = traffic_.emplace_back(end, seeds() / 2);

            traffic.may_break = shape_of(number, active).traffic_class == exposed_class;
            peer.tell(traffic.directory());
            directories_.at(number) = peer.hear<Traffic::Directory>();
        }
    }

    void serve(Line supervisor)
    {
        for (std::size_t number = 0; number < connections; number++)
            threads_.emplace_back(
                [this, number] { or_exit(text("connection ", number), [&] { carry(number); }); });
        or_exit("the main thread", [&] {
            for (Order order{}; (order = supervisor.hear<Order>()) != Order::report;) {
                // The line closes just before the signal comes.
                while (order == Order::await_kill)
                    pause();
                supervisor.tell(order == Order::show_progress ? show_progress() : expect_death());
            }
            supervisor.tell(report());
        });
    }

private:
    // Without unwinding, since other threads still use everything.
    void or_exit(const std::string &who, const std::function<void()> &work) const
    {
        try {
            work();
        } catch (const std::exception &error) {
            std::cout << text("FAILED: ", active_ ? "active" : "passive", " end, ", who, ": ", error.what())
                      << std::endl;
            std::_Exit(EXIT_FAILURE);
        }
    }

    const Endpoint &join(std::size_t number)
    {
        const Endpoint &end = ends_.emplace_back(Device::of(active_ ? options_.active : options_.passive),
                                                 shape_of(number, active_));

        peer_.tell(end.address());
        end.join(peer_.hear<QpAddress>());
        return end;
    }

    const Endpoint &connect(std::size_t number)
    {
        const Shape shape = shape_of(number, active_);
        const auto port = static_cast<std::uint16_t>(options_.port + number);
        std::optional<Listener> listener;

        if (active_) {
            ends_.emplace_back(options_.active, options_.passive, peer_.hear<std::uint16_t>(), shape)
                .connect();
        } else {
            listener.emplace(options_.passive, port, shape.traffic_class);
            peer_.tell(port);
            ends_.emplace_back(listener->next_request().id, shape).accept();
        }
        expect_event(ends_.back().events(), RDMA_CM_EVENT_ESTABLISHED);
        return ends_.back();
    }

    void carry(std::size_t number) { totals_.at(number) = traffic_[number].run(directories_.at(number)); }

    // This and expect_death() return how many connections have broken.
    [[nodiscard]] std::size_t show_progress() const
    {
        std::vector<std::uint64_t> before;

        before.reserve(traffic_.size());
        for (const Traffic &traffic : traffic_)
            before.push_back(traffic.rounds);
        // A thread that stalls ends the process.
        for (std::size_t number = 0; number < connections; number++) {
            while (traffic_[number].rounds == before[number] && !traffic_[number].broken)
                std::this_thread::sleep_for(50ms);
        }
        return count_broken();
    }

    std::size_t expect_death()
    {
        for (Traffic &traffic : traffic_)
            traffic.may_break = true;
        return count_broken();
    }

    [[nodiscard]] std::size_t count_broken() const
    {
        return static_cast<std::size_t>(std::count_if(
            traffic_.begin(), traffic_.end(), [](const Traffic &traffic) { return traffic.broken.load(); }));
    }

    Traffic::Totals report()
    {
        Traffic::Totals sum;

        for (std::size_t number = 0; number < connections; number++) {
            threads_[number].join();
            sum.add(totals_.at(number));
        }
        return sum;
    }

    const Options &options_;
    const bool active_;
    const Line peer_;
    std::deque<Endpoint> ends_;
    std::deque<Traffic> traffic_;
    std::array<Traffic::Directory, connections> directories_{};
    std::array<Traffic::Totals, connections> totals_{};
    std::vector<std::thread> threads_;
};

class Supervisor {
public:
    Supervisor(const Options &options, std::uint32_t seed) : options_(options), random_(seed) {}

    void run(std::chrono::milliseconds length, std::chrono::milliseconds longest_life)
    {
        const auto finish = Clock::now() + length;

        do {
            const auto life = longest_life >= length ? length : up_to(longest_life);

            during(text("pair ", kills_), [&] { run_pair(std::min(Clock::now() + life, finish)); });
        } while (Clock::now() < finish);
        std::cout << "survivors saw: kills " << kills_ << " broken " << broken_ << " requests "
                  << totals_.requests << " bytes " << totals_.bytes << " flushed " << totals_.flushed
                  << " longest_round_ms " << totals_.longest_round.count() << std::endl;
    }

private:
    using Ends = std::array<std::unique_ptr<Child>, 2>;

    std::chrono::milliseconds up_to(std::chrono::milliseconds limit) { return 1ms * random_() % limit; }

    Ends start_pair()
    {
        std::array<int, 2> sockets{};
        Ends ends;

        succeed(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()), "socketpair");

        const std::array<Descriptor, 2> owned{Descriptor(sockets[0]), Descriptor(sockets[1])};

        for (std::size_t side = 0; side < ends.size(); side++) {
            const auto seed = static_cast<std::uint32_t>(random_());

            ends.at(side) = std::make_unique<Child>([&](Line supervisor) {
                End(options_, side == 0, {owned.at(side).get()}, seed).serve(supervisor);
            });
        }
        return ends;
    }

    static void check_progress(const Ends &ends)
    {
        for (const auto &end : ends)
            end->line.tell(Order::show_progress);
        for (const auto &end : ends)
            std::ignore = end->line.hear<std::size_t>();
    }

    void run_pair(Clock::time_point death)
    {
        Ends ends = start_pair();
        const std::size_t victim = random_() % 2;
        Child &survivor = *ends.at(1 - victim);

        do {
            std::this_thread::sleep_until(std::min(death, Clock::now() + check_period));
            check_progress(ends);
        } while (Clock::now() < death);
        // So that the kill does not always follow the end of a round.
        std::this_thread::sleep_for(up_to(100ms));
        survivor.line.tell(Order::expect_death);
        broken_ += survivor.line.hear<std::size_t>();
        ends.at(victim)->line.tell(Order::await_kill);
        ends.at(victim).reset();
        kills_++;
        survivor.line.tell(Order::report);
        totals_.add(survivor.line.hear<Traffic::Totals>());
        survivor.expect_success();
    }

    const Options &options_;
    std::mt19937 random_;
    Traffic::Totals totals_;
    std::size_t kills_ = 0;
    std::size_t broken_ = 0; // before the kill
};

} // namespace

void run_soak(const Options &options, const std::vector<std::string> &words)
{
    require(words.size() == 4 && std::stoul(words[2]) > 0, "soak takes a length, a longest life and a seed");
    Supervisor(options, static_cast<std::uint32_t>(std::stoul(words[3])))
        .run(1s * std::stol(words[1]), 1s * std::stol(words[2]));
}

} // namespace verbs_test
