// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Pages are taken from a region while something else is at work on them: another region, a window,
// a transfer, a monitor, a child or an exit handler.
#include <algorithm>
#include <atomic>
#include <fstream>
#include <future>

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "cases.h"
#include "child.h"
#include "datagram.h"
#include "pinned.h"
#include "window.h"

namespace verbs_test {
namespace {

void overlapping_regions(const Rig &rig)
{
    const Link link(rig);
    const Mapping mapping(size);
    auto whole = std::make_unique<Pinned>(link, mapping);
    Pinned inner(link, mapping.subspan(page, size / 2));

    unmap_and_map(mapping);

    Pinned later(link, mapping);

    whole->phase = 10;
    whole->write();
    inner.phase = whole->phase + page;
    whole.reset();
    inner.exercise();
    later.expect_contents();
    later.exercise();
    later.expect_visible(mapping);
}

void through_a_window(const Rig &rig)
{
    const Link link(rig);
    const Region source(link.active.pd(), page);
    const Region copy(link.active.pd(), page);
    const Region target(link.passive.pd(), size, window_rights);
    Window window(link.passive, IBV_MW_TYPE_1);

    unmap_and_map(target.bytes());
    target.blank();
    source.fill(3);

    const Remote remote = window.bind(target, {page + 8, page});

    link.active.post(
        {{1, IBV_WR_RDMA_WRITE, source.sges(), remote}, {2, IBV_WR_RDMA_READ, copy.sges(), remote}});
    link.active.expect_send(1);
    link.active.expect_send(2);
    copy.expect(3);
    target.expect_blank();
}

void datagrams(const Rig &rig)
{
    constexpr std::size_t length = 1000;
    const Endpoint from = rig.active_by_hand({.type = IBV_QPT_UD});
    const Endpoint to = rig.passive_by_hand({.type = IBV_QPT_UD});
    const Region source(from.pd(), page);
    const Region target(to.pd(), page);
    const Route route(from, to.address());

    source.fill(3);
    unmap_and_map(source.bytes());
    succeed(mprotect(target.bytes().data(), page, PROT_READ), "mprotect");
    to.receive(1, target.sges());
    from.post(route.datagram(1, source.sges({{0, length}})));
    from.expect_send(1);
    to.expect_receive(1, grh_size + length);
    require(match_pattern(target.bytes().subspan(grh_size, length), 3) == length, "the datagram is wrong");
}

// Another thread takes both buffers' pages, one by one and in every way, under a stream of Writes.
void in_mid_transfer(const Rig &rig)
{
    constexpr std::size_t length = 4 * mib;
    const Link link(rig);
    const Region source(link.active.pd(), length);
    const Mapping target(length);
    Pinned region(link, target);

    source.fill(region.phase = 9);

    auto taking = std::async(std::launch::async, [&] {
        constexpr std::size_t step = 8 * page;

        for (std::size_t i = 0; i < length / step; i++) {
            for (const Bytes all : {source.bytes(), Bytes(target)}) {
                const Bytes pages = all.subspan(i * 37 * step % length, step);

                succeed(mprotect(pages.data(), step, i % 3 == 0 ? PROT_NONE : read_write), "mprotect");
                (i % 3 == 1 ? discard : map_over)(pages);
                std::ranges::fill(pages, scribble_byte);
            }
            std::this_thread::sleep_for(100us);
        }
    });

    do {
        link.active.post({1, IBV_WR_RDMA_WRITE, source.sges(), region.remote()});
        link.active.expect_send(1);
    } while (taking.wait_for(0s) != std::future_status::ready);
    taking.get();
    region.expect_contents();
    require(match_byte(target, scribble_byte) == length, "a peer wrote to the next owner");
}

void exit_handler(const Rig &rig)
{
    Child child([&](Line parent) {
        const Device device(rig.options.passive);
        const Endpoint end(device);
        static const Region &target = *new Region(end.pd(), size);
        static const Line line = parent;

        target.fill(5);
        parent.tell(end.address());
        end.join(parent.hear<QpAddress>());
        parent.tell(target.remote());
        require(std::atexit([] {
                    munmap(target.bytes().data(), size);
                    line.tell(true);
                    std::_Exit(line.hear<bool>() ? EXIT_SUCCESS : EXIT_FAILURE);
                }) == 0,
                "atexit failed");
        std::exit(EXIT_FAILURE);
    });
    const Endpoint end = rig.active_by_hand();
    const Region copy(end.pd(), size);

    child.line.tell(end.address());
    end.join(child.line.hear<QpAddress>());

    const auto target = child.line.hear<Remote>();

    require(child.line.hear<bool>(), "the handler did not run");
    end.post({1, IBV_WR_RDMA_READ, copy.sges(), target});
    end.expect_send(1);
    copy.expect(5);
    child.line.tell(true);
    child.expect_success();
}

int watch_unmapping(Bytes pages)
{
    constexpr int flags = O_CLOEXEC | O_NONBLOCK, user_mode_only = 1; // since Linux 5.11
    uffdio_api api{UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP, 0};
    uffdio_register watched{
        {reinterpret_cast<std::uintptr_t>(pages.data()), pages.size()}, UFFDIO_REGISTER_MODE_MISSING, 0};
    auto events = static_cast<int>(syscall(SYS_userfaultfd, flags | user_mode_only));

    if (events < 0)
        events = static_cast<int>(syscall(SYS_userfaultfd, flags));
    succeed(events < 0 ? -1 : 0, "userfaultfd");
    succeed(ioctl(events, UFFDIO_API, &api), "UFFDIO_API");
    succeed(ioctl(events, UFFDIO_REGISTER, &watched), "UFFDIO_REGISTER");
    return events;
}

// Each unmapping or move sleeps until the monitor has read its event. Between events, the monitor
// uses memory of its own, at the region's old addresses once they are free.
template <bool moves>
void beside_a_monitor(const Rig &rig)
{
    Child child([&](Line parent) {
        const Device device(rig.options.passive);
        const Endpoint end(device);
        const Mapping mapping(size);
        const Mapping elsewhere(size);
        Mr mr(created(ibv_reg_mr(end.pd(), mapping.data(), size, all_rights), "ibv_reg_mr"));

        write_pattern(mapping, 1);

        const int events = watch_unmapping(mapping);
        std::atomic<int> seen = 0;

        std::thread([&] {
            for (uffd_msg event{}; readable(events, -1) && read(events, &event, sizeof(event)) > 0; seen++)
                munmap(mmap(mapping.data(), size, read_write, anonymous, -1, 0), size);
        }).detach();
        if (moves)
            require(syscall(SYS_mremap, mapping.data(), size, size, long{MREMAP_MAYMOVE | MREMAP_FIXED},
                            elsewhere.data()) != -1,
                    "mremap failed");
        succeed(munmap((moves ? elsewhere : mapping).data(), size), "munmap");
        mr.reset();
        while (seen == 0)
            std::this_thread::yield();
        parent.tell(true);
        std::_Exit(EXIT_SUCCESS);
    });

    require(child.line.hear<bool>(), "the calls did not return");
    child.expect_success();
}

void in_a_child(const Rig &rig)
{
    const Link link(rig);
    const Mapping mapping(size);
    Pinned region(link, mapping);
    Child child([&](Line /*parent*/) {
        region.expect_visible(mapping);
        unmap_and_map(mapping);
    });

    child.expect_success();
    region.exercise();
    region.expect_visible(mapping);
}

void deregistration_frees_the_pages(const Rig &rig)
{
    constexpr std::size_t length = 4 * mib;
    constexpr std::size_t rounds = 16;
    const Endpoint end = rig.active_by_hand();
    const auto mapped = [] {
        std::size_t pages = 0;

        require(bool(std::ifstream("/proc/self/statm") >> pages), "cannot read statm");
        return pages * page;
    };
    const std::size_t before = mapped();

    for (std::size_t i = 0; i < rounds; i++)
        unmap_and_map(Region(end.pd(), length).bytes());
    require(mapped() < before + rounds * length / 4, "the pages outlive their regions");
}

} // namespace

Cases pinning_cases()
{
    return {
        {"unmapping/overlapping", overlapping_regions},
        {"unmapping/window", through_a_window},
        {"unmapping/datagrams", datagrams},
        {"unmapping/in-mid-transfer", in_mid_transfer},
        {"unmapping/exit-handler", exit_handler},
        {"unmapping/userfaultfd", beside_a_monitor<false>},
        {"unmapping/in-a-child", in_a_child},
        {"unmapping/deregistered", deregistration_frees_the_pages},
        {"moving/userfaultfd", beside_a_monitor<true>},
    };
}

} // namespace verbs_test
