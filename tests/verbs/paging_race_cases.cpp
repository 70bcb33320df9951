// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The address space changes while checked traffic goes through on-demand regions.
#include <future>
#include <random>

#include "cases.h"
#include "child.h"
#include "paged.h"
#include "talker.h"

namespace verbs_test {
namespace {

std::size_t rounds_of(const Rig &rig)
{
    return rig.options.rounds != 0 ? rig.options.rounds : 20;
}

void nap(std::size_t seed)
{
    std::this_thread::sleep_for(std::mt19937(seed)() % 3000 * 1us);
}

class WithPaging {
public:
    explicit WithPaging(Paging paging) { Region::paging = paging; }
    ~WithPaging() { Region::paging = before_; }
    WithPaging(const WithPaging &) = delete;
    WithPaging &operator=(const WithPaging &) = delete;

private:
    Paging before_ = Region::paging;
};

std::vector<Bytes> mappings_of(Talk &talk)
{
    std::vector<Bytes> all;

    for (Talker *talker : {&talk.active, &talk.passive}) {
        for (const auto &regions : {talker->sources(), talker->targets()}) {
            for (const Region *region : regions)
                all.push_back(region->mapping());
        }
    }
    return all;
}

// Each of these takes the pages away, and keeps the data.
void drop(Bytes pages)
{
    succeed(madvise(pages.data(), pages.size(), MADV_DONTNEED), "madvise");
}

void map_again(Bytes pages)
{
    const Bytes alias = bytes_at(mremap(pages.data(), 0, pages.size(), MREMAP_MAYMOVE), pages.size());

    bytes_at(mremap(alias.data(), pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()),
             0);
}

void swap_out(Bytes pages)
{
    succeed(madvise(pages.data(), pages.size(), MADV_PAGEOUT), "madvise");
}

void disturbed(const Rig &rig, Paging paging, void (*disturb)(Bytes))
{
    const WithPaging regions(paging);
    BusyLink busy(rig, {});
    const std::jthread meddler([all = mappings_of(busy.talk), disturb](const std::stop_token &stop) {
        for (std::size_t turn = 0; !stop.stop_requested(); turn++) {
            disturb(all[turn * 7 % all.size()]);
            nap(turn);
        }
    });

    busy.talk.run_rounds(rounds_of(rig));
}

std::size_t digest(const std::vector<Bytes> &all)
{
    std::size_t sum = 0;

    for (const Bytes bytes : all)
        sum =
            31 * sum + std::hash<std::string_view>()({reinterpret_cast<char *>(bytes.data()), bytes.size()});
    return sum;
}

// The parent gets all the data, and the child's copy of its memory never changes.
void forking(const Rig &rig)
{
    const WithPaging regions(Paging::on_demand);
    BusyLink busy(rig, {});
    const auto all = mappings_of(busy.talk);

    for (std::size_t round = 0; round < rounds_of(rig) / 2; round++) {
        busy.talk.resume();
        busy.talk.step();
        nap(round);

        Child child([&](Line parent) {
            const std::size_t at_first = digest(all);

            parent.tell(true);
            require(parent.hear<bool>() && digest(all) == at_first, "the parent's traffic reached the child");
        });

        busy.talk.run_rounds(0);
        require(child.line.hear<bool>(), "the child failed");
        busy.talk.run_rounds(1);
        child.line.tell(true);
        child.expect_success();
    }
}

// A Read gives the right data or fails, and no Write reaches pages after they were unmapped.
void unmapping(const Rig &rig)
{
    constexpr std::size_t length = 2 * mib;

    for (std::size_t round = 0; round < rounds_of(rig) / 2; round++) {
        const bool writes = round % 2 == 0;
        const Link link(rig, {.by_hand = true});
        const Mapping memory(length, MAP_SHARED | MAP_ANONYMOUS);
        const Mapping alias(length);
        const Paged region(link.passive.pd(), memory);
        const Region local(link.active.pd(), length);

        bytes_at(mremap(memory.data(), 0, length, MREMAP_MAYMOVE | MREMAP_FIXED, alias.data()), length);
        write_pattern(writes ? local.bytes() : Bytes(alias), round);

        auto unmapped = std::async(std::launch::async, [&] {
            nap(round);
            bytes_at(mmap(memory.data(), length, PROT_NONE, anonymous | MAP_FIXED, -1, 0), length);
            if (writes)
                std::ranges::fill(alias, scribble_byte);
        });
        ibv_wc done{};

        while (done.status == IBV_WC_SUCCESS) {
            if (!writes)
                local.blank();
            link.active.post(
                {1, writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, local.sges(), region.remote(memory)});
            done = next_completion(link.active.send_cq());
            if (done.status == IBV_WC_SUCCESS)
                local.expect(round);
        }
        unmapped.get();
        require(done.status == IBV_WC_REM_ACCESS_ERR, "ended with '", ibv_wc_status_str(done.status), "'");
        require(!writes || match_byte(alias, scribble_byte) == length, "unmapped pages were written");
    }
}

// The peer is killed while it faults. All that completes is right.
void exiting(const Rig &rig)
{
    const WithPaging regions(Paging::evicted);
    const auto meet = [](const Endpoint &end, Talker &talker, Line other) {
        other.tell(end.address());
        end.join(other.hear<QpAddress>());
        other.tell(talker.card());
        talker.meet(other.hear<Talker::Card>());
    };

    for (std::size_t round = 0; round < rounds_of(rig) / 5; round++) {
        auto child = std::make_unique<Child>([&](Line parent) {
            const Device device(rig.options.passive);
            const Endpoint end(device);
            Talker talker(end);
            const auto all = talker.targets();

            meet(end, talker, parent);
            for (std::size_t turn = 0;; turn++) {
                talker.step();
                drop(all[turn % all.size()]->mapping());
                std::this_thread::sleep_for(200us);
            }
        });
        const Endpoint end = rig.active_by_hand();
        Talker talker(end);

        meet(end, talker, child->line);
        drive_until("a round", [&] { return talker.step(), talker.rounds_done() > 1 || talker.failed(); });
        require(!talker.failed(), "the traffic failed too early");
        nap(round);
        child.reset();
        talker.drain_requests();
        end.move_to_error();
        talker.drain();
    }
}

} // namespace

Cases paging_race_cases()
{
    return {{"paging-races/drop", [](const Rig &rig) { disturbed(rig, Paging::evicted, drop); }},
            {"paging-races/map-again", [](const Rig &rig) { disturbed(rig, Paging::evicted, map_again); }},
            {"paging-races/unmap", unmapping},
            {"paging-races/fork", forking},
            {"paging-races/exit", exiting},
            {"swapping", [](const Rig &rig) { disturbed(rig, Paging::on_demand, swap_out); }}};
}

} // namespace verbs_test
