// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Tests an RDMA device through the public libibverbs and librdmacm alone.
#include <algorithm>

#include "cases.h"
#include "check.h"
#include "endurance.h"

namespace verbs_test {
namespace {

constexpr const char *usage = R"(usage: verbs-test --active HOST --passive HOST [OPTION...] PREFIX...
       verbs-test [--active HOST] --passive HOST [--rounds N] stream
       verbs-test --passive HOST agent
       verbs-test --active HOST --passive HOST soak SECONDS LONGEST_LIFE SEED
       verbs-test --active HOST --passive HOST crowd
       verbs-test list

Runs the cases whose names start with a PREFIX, as both ends of each connection.
"stream" is one end of two-way traffic; it listens unless --active is given.
"agent" is one end that takes commands from standard input.
"soak" runs pairs of processes with mixed traffic, and kills one of each.
"crowd" makes connections in bulk, on commands from standard input.
A HOST is ADDRESS or ADDRESS@NETNS.

  --port PORT       where the passive host listens (7471)
  --max-size BYTES  the longest message (64 MiB)
  --rounds N        the stream's length; by default, until the peer dies. Also how
                    often the cases that provoke a race try
  --greet           start each connection with a Send from the active host
  --by-hand         connect with ibv_modify_qp wherever a case leaves the choice
  --wr-calls        post with ibv_wr_* in place of ibv_post_send
  --on-demand       register with on-demand paging, and unmap the pages after each change
)";

// Returns the words that follow the options.
std::vector<std::string> parse(std::deque<std::string> words, Options &options)
{
    const auto take = [&] {
        require(!words.empty(), usage);

        std::string word = std::move(words.front());

        words.pop_front();
        return word;
    };

    while (!words.empty() && words.front().starts_with('-')) {
        const std::string option = take();

        if (option == "--active")
            options.active = Host::parse(take());
        else if (option == "--passive")
            options.passive = Host::parse(take());
        else if (option == "--port")
            options.port = static_cast<std::uint16_t>(std::stoul(take()));
        else if (option == "--max-size")
            options.max_size = std::stoul(take());
        else if (option == "--rounds")
            options.rounds = std::stoul(take());
        else if (option == "--greet")
            options.greet = true;
        else if (option == "--by-hand")
            options.by_hand = true;
        else if (option == "--wr-calls")
            options.wr_calls = true;
        else if (option == "--on-demand")
            Region::paging = Paging::evicted;
        else
            fail(usage);
    }
    require(!words.empty(), usage);
    return {words.begin(), words.end()};
}

Cases select(const std::vector<std::string> &prefixes)
{
    Cases all;
    Cases chosen;

    for (const auto group :
         {data_cases,       request_cases,    connection_cases,  limit_cases,    fault_cases,
          zero_copy_cases,  by_hand_cases,    operation_cases,   memory_cases,   srq_cases,
          queue_cases,      unreliable_cases, service_cases,     removal_cases,  race_cases,
          untrusted_cases,  cgroup_cases,     allocation_cases,  process_cases,  unmapping_cases,
          pinning_cases,    freeing_cases,    delivery_cases,    liveness_cases, slot_cases,
          roce_cases,       parallel_cases,   cpu_cases,         paging_cases,   paging_race_cases,
          slow_fault_cases, xrc_cases,        atomic_write_cases}) {
        for (Case &each : group())
            all.push_back(std::move(each));
    }
    for (const std::string &prefix : prefixes) {
        const std::size_t before = chosen.size();

        std::copy_if(all.begin(), all.end(), std::back_inserter(chosen),
                     [&](const Case &each) { return each.name.starts_with(prefix); });
        require(chosen.size() > before, "no case starts with '", prefix, "'");
    }
    return chosen;
}

void run_cases(const Options &options, const Cases &cases)
{
    const Rig rig{options};
    std::size_t failures = 0;

    for (const Case &each : cases) {
        const auto start = Clock::now();
        const auto elapsed = [&] { return Clock::now() - start; };

        // The name goes first, so that a hang shows where it is.
        std::cout << each.name << ": " << std::flush;
        try {
            each.run(rig);
            std::cout << "ok, " << elapsed() / 1ms << " ms" << std::endl;
        } catch (const std::exception &error) {
            std::cout << "FAILED: " << error.what() << std::endl;
            failures++;
            require(elapsed() < patience, "stopped after a stall");
        }
    }
    require(failures == 0, failures, " of ", cases.size(), " cases failed");
    std::cout << "all " << cases.size() << " cases passed" << std::endl;
}

void run(std::span<char *> arguments)
{
    Options options;
    const auto words = parse({arguments.begin(), arguments.end()}, options);

    if (words[0] == "list") {
        for (const Case &each : select({""}))
            std::cout << each.name << '\n';
    } else if (words[0] == "stream") {
        run_stream(options);
    } else if (words[0] == "agent") {
        run_agent(options);
    } else if (words[0] == "soak") {
        run_soak(options, words);
    } else if (words[0] == "crowd") {
        run_crowd(options);
    } else {
        run_cases(options, select(words));
    }
}

} // namespace
} // namespace verbs_test

int main(int argc, char **argv)
{
    try {
        verbs_test::run(std::span(argv, static_cast<std::size_t>(argc)).subspan(1));
        return EXIT_SUCCESS;
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return EXIT_FAILURE;
    }
}
