// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// On-demand regions follow the address space. With --on-demand, other cases cover the operations.
#include <algorithm>
#include <fstream>

#include "cases.h"
#include "datagram.h"
#include "paged.h"
#include "window.h"

namespace verbs_test {
namespace {

using Kind = Paged (*)(const Endpoint &, Bytes);

Paged explicit_region(const Endpoint &end, Bytes bytes)
{
    return {end.pd(), bytes};
}

Paged implicit_region(const Endpoint &end, Bytes /*bytes*/)
{
    return Paged(end.pd());
}

std::size_t resident_pages(Bytes bytes)
{
    std::vector<unsigned char> states(bytes.size() / page);

    succeed(mincore(bytes.data(), bytes.size(), states.data()), "mincore");
    return std::ranges::count_if(states, [](unsigned char state) { return (state & 1U) != 0; });
}

// Keeps the addresses, which the libraries might otherwise take.
void make_hole(Bytes pages)
{
    require(mmap(pages.data(), pages.size(), PROT_NONE, anonymous | MAP_FIXED, -1, 0) == pages.data(),
            "cannot map");
}

void follows_mappings(const Rig &rig, Kind kind)
{
    const Link link(rig);
    const Mapping memory(size);
    const Paged region = kind(link.passive, memory);
    std::size_t phase = 0;

    require(resident_pages(memory) == 0, "registering brought pages in");
    for (const auto replace : {unmap_and_map, map_over, discard}) {
        for (const Bytes part : {Bytes(memory), memory.subspan(5 * page, page)}) {
            write_to(link, region.remote(memory), size, ++phase);
            expect_pattern(memory, phase);
            replace(part);
            write_pattern(memory, ++phase);
            expect_read(link, region.remote(memory), size, phase);
            replace(part);
        }
    }
}

// Reading maps the page of zeros, which must not be written to.
void read_then_write(const Rig &rig, Kind kind)
{
    const Link link(rig);
    const Mapping memory(size);
    const Mapping untouched(size);
    const Paged region = kind(link.passive, memory);
    const Region copy(link.active.pd(), size);

    run_request(link.active, {1, IBV_WR_RDMA_READ, copy.sges(), region.remote(memory)});
    require(match_byte(copy.bytes(), 0) == size, "fresh memory is not zero");
    write_to(link, region.remote(memory), size, 3);
    expect_pattern(memory, 3);
    require(match_byte(untouched, 0) == size, "the page of zeros was written");
}

void moved_away(const Rig &rig, Kind kind)
{
    const Link link(rig);
    const Mapping memory(size);
    const Mapping elsewhere(size);
    const Paged region = kind(link.passive, memory);

    write_to(link, region.remote(memory), size, 1);
    bytes_at(mremap(memory.data(), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere.data()), size);
    map_at(memory);
    write_to(link, region.remote(memory), size, 2);
    expect_pattern(memory, 2);
    expect_pattern(elsewhere, 1);
}

// Each takes away a page that has been in use.
void unmap(Bytes pages)
{
    succeed(munmap(pages.data(), pages.size()), "munmap");
}

void make_read_only(Bytes pages)
{
    succeed(mprotect(pages.data(), pages.size(), PROT_READ), "mprotect");
}

void remote_hole(const Rig &rig, Kind kind)
{
    for (const auto take : {unmap, make_hole, make_read_only}) {
        for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
            const Link link(rig, {.by_hand = !is_roce(rig.passive_context())});
            const Mapping memory(size);
            const Paged region = kind(link.passive, memory);
            const Bytes hole = memory.subspan(40 * page, page);
            const Bytes reached = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? hole.first(8) : Bytes(memory);
            const Region local(link.active.pd(), reached.size());

            write_to(link, region.remote(memory), size, 1);
            take(hole);
            if (take == make_read_only && opcode == IBV_WR_RDMA_READ)
                expect_read(link, region.remote(memory), size, 1);
            else
                link.expect_refusal({1, opcode, local.sges(), region.remote(reached)});
            if (take == make_read_only)
                expect_pattern(hole, 1 + 40 * page);
        }
    }
}

void local_hole(const Rig &rig, Kind kind)
{
    for (const auto opcode : operations) {
        const Link link(rig);
        const Mapping memory(size);
        const Paged region = kind(link.active, memory);
        const Region peers(link.passive.pd(), size);

        make_hole(memory.last(page));
        link.passive.receive(1, peers.sges());
        link.active.post({{1, IBV_WR_RDMA_READ, region.sges(memory.first(page)), peers.remote()},
                          {2, opcode, region.sges(memory), peers.remote()},
                          {3, IBV_WR_SEND}});
        link.active.expect_send(1);
        link.active.expect_send(2, IBV_WC_LOC_PROT_ERR);
        link.active.expect_send(3, IBV_WC_WR_FLUSH_ERR);
    }
}

void receive_into_hole(const Rig &rig, Kind kind)
{
    const Link link(rig, {.by_hand = true});
    const Mapping memory(size);
    const Paged region = kind(link.passive, memory);
    const Region source(link.active.pd(), size);

    make_hole(memory.last(page));
    source.fill(1);
    // Only what a message reaches has to be there.
    link.passive.receive(1, region.sges(memory));
    run_request(link.active, {1, IBV_WR_SEND, source.sges({{0, size - page}})});
    link.passive.expect_receive(1, size - page);
    expect_pattern(memory.first(size - page), 1);

    link.passive.receive(2, region.sges(memory));
    link.active.post({2, IBV_WR_SEND, source.sges()});
    link.passive.expect_failed_receive(2, IBV_WC_LOC_PROT_ERR);
    link.active.expect_send(2, IBV_WC_REM_OP_ERR);
}

void datagrams(const Rig &rig, Kind kind)
{
    constexpr std::size_t count = 16;
    constexpr std::size_t length = 500;
    const Endpoint from = rig.active_by_hand({.type = IBV_QPT_UD});
    const Endpoint to = rig.passive_by_hand({.type = IBV_QPT_UD});
    const Mapping memory(size);
    const Paged region = kind(to, memory);
    const Region source(from.pd(), length + count);
    const Route route(from, to.address());
    const auto slot = [&](std::size_t id) { return memory.subspan(3 * id * page + 3900, grh_size + length); };

    source.fill(0);
    make_hole(memory.subspan(3 * count * page));
    for (std::size_t id = 0; id <= count; id++)
        to.receive(id, region.sges(slot(id)));
    for (std::size_t id = 0; id <= count; id++)
        run_request(from, route.datagram(id, source.sges({{id, length}})));
    for (std::size_t id = 0; id < count; id++) {
        to.expect_receive(id, grh_size + length);
        expect_pattern(slot(id).subspan(grh_size), id);
    }
    to.expect_failed_receive(count, IBV_WC_LOC_PROT_ERR);
}

void registered_before_mapped(const Rig &rig)
{
    const Link link(rig);
    const Mapping memory(size);

    make_hole(memory);

    const Paged region(link.passive.pd(), memory);

    map_over(memory);
    write_to(link, region.remote(memory), size, 1);
    expect_pattern(memory, 1);
}

// The page cache's own pages, which then reach the file.
void shared_file(const Rig &rig)
{
    const Link link(rig, {.by_hand = true});
    const Descriptor file(memfd_create("paged", 0));

    succeed(ftruncate(file.get(), size), "ftruncate");

    const Mapping memory(size, MAP_SHARED, file.get());
    const Paged region(link.passive.pd(), memory);
    const Region source(link.active.pd(), size);
    std::vector<std::uint8_t> contents(size);

    write_to(link, region.remote(memory), size, 1);
    require(pread(file.get(), contents.data(), size, 0) == size, "cannot read the file");
    expect_pattern(contents, 1);
    succeed(ftruncate(file.get(), page), "ftruncate");
    link.expect_refusal({1, IBV_WR_RDMA_WRITE, source.sges(), region.remote(memory)});
}

void sparse(const Rig &rig)
{
    constexpr std::size_t length = 4096 * mib;
    constexpr std::size_t stride = 128 * mib - page;
    const Link link(rig);
    const Mapping memory(length, anonymous | MAP_NORESERVE);

    // This fails only on a kernel that has no huge pages.
    madvise(memory.data(), length, MADV_NOHUGEPAGE);

    const Paged region(link.passive.pd(), memory);
    const auto piece = [&](std::size_t index) {
        return memory.last(2 * page + index * stride).first(2 * page);
    };

    for (std::size_t index = 0; index < 32; index++)
        write_to(link, region.remote(piece(index)), 2 * page, index);
    for (std::size_t index = 0; index < 32; index++) {
        expect_pattern(piece(index), index);
        expect_read(link, region.remote(piece(index)), 2 * page, index);
    }
    require(resident_pages(memory) == 64, resident_pages(memory), " pages are in memory, not 64");
}

// Larger than any pinned region may be.
void vast(const Rig &rig)
{
    constexpr std::size_t length = std::size_t{1} << 40U;
    const Link link(rig);
    const Mapping memory(size);
    const Paged region(link.passive.pd(), {memory.data(), length});

    write_to(link, region.remote(memory), size, 1);
    expect_pattern(memory, 1);
}

int advise(const Endpoint &end, ibv_advise_mr_advice advice, Sges sges,
           std::uint32_t flags = IBV_ADVISE_MR_FLAG_FLUSH)
{
    return ibv_advise_mr(end.pd(), advice, flags, sges.data(), sges.size());
}

void prefetch(const Rig &rig, Kind kind)
{
    const Link link(rig);
    const Mapping memory(size);
    const Paged region = kind(link.passive, memory);
    const Bytes first = memory.first(size / 2);
    const Bytes second = memory.last(size / 2);

    succeed(advise(link.passive, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, region.sges(memory)), "advising");
    require(resident_pages(memory) == 0, "advice not to fault brought pages in");
    succeed(advise(link.passive, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, region.sges(first)), "advising");
    require(resident_pages(first) == size / 2 / page && resident_pages(second) == 0,
            "the wrong pages were brought in");
    succeed(advise(link.passive, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, region.sges(second), 0), "advising");
    await("a prefetch", [&] { return resident_pages(memory) == size / page; });
    write_to(link, region.remote(memory), size, 1);
    expect_pattern(memory, 1);
}

void faults_are_counted(const Rig &rig)
{
    const Link link(rig);
    const Mapping memory(size);
    const Paged region(link.passive.pd(), memory);
    const auto faults = [&] { return Device::of(rig.options.passive).counter("page_faults"); };
    const std::uint64_t before = faults();

    succeed(advise(link.passive, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, region.sges(memory.first(page))),
            "advising");
    write_to(link, region.remote(memory), page, 1);
    require(faults() == before, "a prefetched page faulted");
    write_to(link, region.remote(memory.last(page)), page, 1);
    require(faults() > before, "a fault was not counted");
}

// The user-level engine reads the page map for each piece of a frame that it places.
void few_pieces(const Rig &rig)
{
    constexpr std::size_t length = 4 * mib;
    const Link link(rig);
    const Mapping memory(length);
    const Paged region(link.passive.pd(), memory);
    const auto reads = [] {
        std::ifstream figures("/proc/self/io");
        std::string name;
        std::size_t value = 0;

        while (name != "syscr:")
            require(static_cast<bool>(figures >> name >> value), "reads are not counted");
        return value;
    };
    const std::size_t before = reads();

    write_to(link, region.remote(memory), length, 1);
    expect_pattern(memory, 1);
    require(reads() - before < length / page, "it took ", reads() - before, " reads");
}

void bad_advice(const Rig &rig)
{
    const Endpoint end = rig.passive_by_hand();
    const Mapping memory(size);
    const Paged region(end.pd(), memory.first(size / 2));
    const Paged read_only(end.pd(), memory, 0);
    const Region pinned(end.pd(), page);
    const Pd other = end.other_pd();
    const Paged foreign(other.get(), memory);
    const auto refused = [&](const Sges &sges, int error, const char *what) {
        expect_error(advise(end, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, sges), error, what);
    };

    refused(region.sges(memory), EFAULT, "a prefetch past the end");
    refused(read_only.sges(memory), EPERM, "a prefetch to write to a read-only region");
    refused(pinned.sges(), EINVAL, "a prefetch of a pinned region");
    refused(foreign.sges(memory), EPERM, "a prefetch in another PD");
    refused({{0, 1, 0x7fff'ff00}}, ENOENT, "a prefetch with no region");
    make_hole(memory.first(page));
    refused(region.sges(memory.first(page)), EFAULT, "a prefetch of a hole");
}

void zero_based_window(const Rig &rig)
{
    const Link link(rig);
    const Mapping memory(size);
    const Paged region(link.passive.pd(), memory.subspan(100), window_rights);
    const Mw window(created(ibv_alloc_mw(link.passive.pd(), IBV_MW_TYPE_2), "ibv_alloc_mw"));
    const Bytes part = memory.subspan(3 * page - 8, 2 * page);
    const std::uint32_t key = ibv_inc_rkey(window->rkey);

    run_request(link.passive, {.id = 1,
                               .opcode = IBV_WR_BIND_MW,
                               .remote = {0, key},
                               .window = window.get(),
                               .binding = {region.mr.get(), region.remote(part).address, part.size(),
                                           remote_rights | IBV_ACCESS_ZERO_BASED}});
    write_to(link, {0, key}, part.size(), 1);
    expect_pattern(part, 1);
    map_over(memory);
    write_to(link, {0, key}, part.size(), 2);
    expect_pattern(part, 2);
}

} // namespace

Cases paging_cases()
{
    Cases cases{{"paging/registered-before-mapped", registered_before_mapped},
                {"paging/shared-file", shared_file},
                {"paging/sparse", sparse},
                {"paging/vast", vast},
                {"few-pieces", few_pieces},
                {"paging/faults-are-counted", faults_are_counted},
                {"paging/bad-advice", bad_advice},
                {"paging/zero-based-window", zero_based_window}};

    for (const auto &[name, run] : {std::pair{"follows-mappings", &follows_mappings},
                                    {"read-then-write", read_then_write},
                                    {"moved-away", moved_away},
                                    {"remote-hole", remote_hole},
                                    {"local-hole", local_hole},
                                    {"receive-into-hole", receive_into_hole},
                                    {"datagrams", datagrams},
                                    {"prefetch", prefetch}}) {
        cases.push_back(
            {text("paging/explicit/", name), [run = run](const Rig &rig) { run(rig, explicit_region); }});
        cases.push_back(
            {text("paging/implicit/", name), [run = run](const Rig &rig) { run(rig, implicit_region); }});
    }
    return cases;
}

} // namespace verbs_test
