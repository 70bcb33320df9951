// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A region keeps its pages, whatever the program does to their addresses. The cases under
// "freeing/" need an allocator that gives memory back to the kernel at once.
#include <algorithm>
#include <atomic>
#include <fstream>
#include <future>
#include <list>

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "cases.h"
#include "child.h"
#include "datagram.h"
#include "transfer.h"
#include "window.h"

namespace verbs_test {
namespace {

// Several frames, and enough to be sent by reference.
constexpr std::size_t size = 64 * page;
constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

Bytes bytes_at(void *start, std::size_t length)
{
    require(start != MAP_FAILED && start != nullptr, "no memory: ", std::generic_category().message(errno));
    return {static_cast<std::uint8_t *>(start), length};
}

struct Mapping : Bytes {
    explicit Mapping(std::size_t length, int flags = anonymous, int file = -1)
        : Bytes(bytes_at(mmap(nullptr, length, read_write, flags, file, 0), length))
    {
    }
    ~Mapping() { munmap(data(), size()); }
    Mapping(const Mapping &) = delete;
    Mapping &operator=(const Mapping &) = delete;
};

// A region of the passive end's, which is used and checked only through its keys.
class Pinned {
public:
    Pinned(const Link &link, Bytes bytes)
        : link_(link), peer_(link.active.pd(), bytes.size()),
          mr_(created(ibv_reg_mr(link.passive.pd(), bytes.data(), bytes.size(), atomic_rights), "ibv_reg_mr"))
    {
        write_pattern(bytes, phase);
    }

    [[nodiscard]] Remote remote() const { return {reinterpret_cast<std::uintptr_t>(mr_->addr), mr_->rkey}; }
    [[nodiscard]] Sges sges() const
    {
        return {{remote().address, static_cast<std::uint32_t>(mr_->length), mr_->lkey}};
    }

    void expect_contents() const
    {
        peer_.blank();
        run({1, IBV_WR_RDMA_READ, peer_.sges(), remote()});
        during("a Read", [&] { peer_.expect(phase); });
    }

    void write()
    {
        peer_.fill(++phase);
        run({2, IBV_WR_RDMA_WRITE, peer_.sges(), remote()});
        expect_contents();
    }

    // Takes it through every kind of access, which leaves it with a new phase.
    void exercise()
    {
        expect_contents();
        add_and_take_away();
        write();
        peer_.fill(++phase);
        link_.passive.receive(3, sges());
        run({3, IBV_WR_SEND, peer_.sges()});
        link_.passive.expect_receive(3, mr_->length);
        peer_.blank();
        link_.active.receive(4, peer_.sges());
        link_.passive.post({4, IBV_WR_SEND, sges()});
        link_.passive.expect_send(4);
        link_.active.expect_receive(4, mr_->length);
        during("a Send from it", [&] { peer_.expect(phase); });
    }

    // What the program still has of it, this far in, must show what the peer wrote.
    void expect_visible(Bytes part, std::size_t offset = 0) const
    {
        require(match_pattern(part, phase + offset) == part.size(),
                "the program does not see the peer's data");
    }

    std::size_t phase = 1;

private:
    void run(const Request &request) const
    {
        link_.active.post(request);
        link_.active.expect_send(request.id);
    }

    void add_and_take_away() const
    {
        const Remote word{remote().address + mr_->length / 2, mr_->rkey};
        const auto fetch_and_add = [&](std::uint64_t operand) {
            run({.id = 5,
                 .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                 .local = peer_.sges({{0, sizeof(operand)}}),
                 .remote = word,
                 .operand = operand});
            return *reinterpret_cast<const std::uint64_t *>(peer_.bytes().data());
        };
        const std::uint64_t before = fetch_and_add(7);

        require(fetch_and_add(-7) == before + 7, "an atomic was lost");
        expect_contents();
    }

    const Link &link_;
    Region peer_;
    Mr mr_;
};

// The next owner of some of the region's addresses must neither show through nor be written to.
void expect_apart(Pinned &region, Bytes next_owner)
{
    std::ranges::fill(next_owner, scribble_byte);
    region.exercise();
    require(match_byte(next_owner, scribble_byte) == next_owner.size(), "a peer wrote to the next owner");
}

// Each of these takes pages from the program, and leaves new ones at their addresses.
using Replace = void (*)(Bytes);

void map_at(Bytes pages, int flag = MAP_FIXED_NOREPLACE)
{
    require(mmap(pages.data(), pages.size(), read_write, anonymous | flag, -1, 0) == pages.data(),
            "cannot map the same addresses again");
}

void unmap_and_map(Bytes pages)
{
    succeed(munmap(pages.data(), pages.size()), "munmap");
    map_at(pages);
}

void unmap_by_number(Bytes pages)
{
    succeed(static_cast<int>(syscall(SYS_munmap, pages.data(), pages.size())), "munmap");
    map_at(pages);
}

void map_over(Bytes pages)
{
    map_at(pages, MAP_FIXED);
}

void move(Bytes from, Bytes to)
{
    require(mremap(from.data(), from.size(), to.size(), MREMAP_MAYMOVE | MREMAP_FIXED, to.data()) ==
                to.data(),
            "mremap failed");
    map_at(from);
}

void move_over(Bytes pages)
{
    move(Mapping(pages.size()), pages);
}

void move_away_and_unmap(Bytes pages)
{
    move(pages, Mapping(pages.size()));
}

void shrink(Bytes pages)
{
    require(mremap(pages.data() - page, page + pages.size(), page, 0) != MAP_FAILED, "mremap failed");
    map_at(pages);
}

void discard(Bytes pages)
{
    succeed(madvise(pages.data(), pages.size(), MADV_DONTNEED), "madvise");
    require(match_byte(pages, 0) == pages.size(), "discarded pages are not zero");
}

// The pages then lie in three mappings.
void protect_and_unmap(Bytes pages)
{
    succeed(mprotect(&pages[pages.size() / page / 2 * page], page, PROT_NONE), "mprotect");
    unmap_and_map(pages);
}

Bytes attach_segment(void *address, std::size_t length, int flags)
{
    const int segment = shmget(IPC_PRIVATE, length, 0600);
    void *start = shmat(segment, address, flags);

    succeed(shmctl(segment, IPC_RMID, nullptr), "shmctl");
    return bytes_at(start, length);
}

void attach_over(Bytes pages)
{
    attach_segment(pages.data(), pages.size(), SHM_REMAP);
}

template <Replace replace>
void all_or_part(const Rig &rig)
{
    const Link link(rig);

    for (const auto [offset, length] :
         {Piece{0, size}, {0, page}, {5 * page, 21 * page}, {size - page, page}}) {
        const Mapping mapping(page + size);
        const Bytes bytes = mapping.subspan(page);
        Pinned region(link, bytes);

        replace(bytes.subspan(offset, length));
        expect_apart(region, bytes.subspan(offset, length));
        region.expect_visible(bytes.first(offset));
        region.expect_visible(bytes.subspan(offset + length), offset + length);
    }
}

// Afterwards a hole in the mapping is the first place that the kernel finds for a new one.
std::list<Mapping> fill_gaps_above(Bytes mapping)
{
    std::list<Mapping> fillers;

    while (fillers.emplace_back(page).data() > &mapping.back()) {
    }
    fillers.pop_back();
    return fillers;
}

template <Replace replace>
void around_a_hole(const Rig &rig)
{
    constexpr std::size_t length = 16 * size;
    const Link link(rig);
    const Mapping mapping(length);
    Pinned region(link, mapping);

    succeed(munmap(&mapping[page], length - 2 * page), "munmap");

    const auto fillers = fill_gaps_above(mapping);

    replace(mapping);
    require(match_byte(mapping, 0) == length, "something has written to the new pages");
    expect_apart(region, mapping);
}

// The last call takes the holes that the earlier ones left, and whatever has been put in them.
void piece_by_piece(const Rig &rig)
{
    constexpr std::size_t step = 8 * page, length = 1024 * step;
    const Link link(rig);
    const Mapping mapping(length);
    Pinned region(link, mapping);
    const auto fillers = fill_gaps_above(mapping);

    // Too small for the other pieces to be moved to.
    succeed(munmap(&mapping[page], step / 2), "munmap");
    for (std::size_t at = step; at < length; at += step)
        succeed(munmap(&mapping[at + page], step - page), "munmap");
    unmap_and_map(mapping);
    expect_apart(region, mapping);
}

void moved_pages_stay_registered(const Rig &rig)
{
    const Link link(rig);
    const Mapping before(size);
    const Mapping after(2 * size);
    Pinned region(link, before);

    move(before, after);
    expect_apart(region, before);
    region.expect_visible(after.first(size));
}

void lazily_freed_pages_stay_registered(const Rig &rig)
{
    const Link link(rig);
    const Mapping mapping(3 * size);
    const Bytes bytes = mapping.subspan(size, size);
    Pinned region(link, bytes);

    succeed(madvise(mapping.data(), mapping.size(), MADV_FREE), "madvise");
    succeed(madvise(mapping.data(), mapping.size(), MADV_PAGEOUT), "madvise");
    region.exercise();
    region.expect_visible(bytes);
}

void detached_segment(const Rig &rig)
{
    const Link link(rig);
    const Bytes pages = attach_segment(nullptr, page + size, 0);
    const Bytes last = pages.last(page);
    Pinned region(link, pages.subspan(page));

    // The region then starts in the second mapping, and ends in one that is not the segment's.
    succeed(mprotect(pages.data(), page, PROT_READ), "mprotect");
    map_over(last);

    Pinned neighbour(link, last);

    succeed(shmdt(pages.data()), "shmdt");
    map_at(pages.first(size));
    neighbour.write();
    neighbour.expect_visible(last);
    expect_apart(region, pages);
    munmap(pages.data(), pages.size());
}

void shared_pages(const Rig &rig)
{
    const Link link(rig);
    const int file = memfd_create("shared", MFD_CLOEXEC);

    succeed(ftruncate(file, size), "ftruncate");

    const Mapping registered(size, MAP_SHARED, file);
    const Mapping other(size, MAP_SHARED, file);
    Pinned region(link, registered);

    close(file);
    succeed(madvise(registered.data(), size, MADV_DONTNEED), "madvise");
    region.exercise();
    region.expect_visible(registered);
    unmap_and_map(registered);
    expect_apart(region, registered);
    region.expect_visible(other);
}

void punched_hole(const Rig &rig)
{
    const Link link(rig);
    const Mapping mapping(size, MAP_SHARED | MAP_ANONYMOUS);
    Pinned region(link, mapping);

    succeed(madvise(mapping.data(), size, MADV_REMOVE), "madvise");
    expect_apart(region, mapping);
}

bool is_writable(Bytes bytes)
{
    return getcwd(reinterpret_cast<char *>(bytes.data()), bytes.size()) != nullptr || errno != EFAULT;
}

template <int protection>
void protected_pages(const Rig &rig)
{
    const Link link(rig);

    for (const int flags : {anonymous, MAP_SHARED | MAP_ANONYMOUS}) {
        for (const auto [offset, length] : {Piece{0, size}, {5 * page, 28 * page}}) {
            const Mapping mapping(size, flags);
            Pinned region(link, mapping);

            succeed(mprotect(&mapping[offset], length, protection), "mprotect");
            region.exercise();
            require(!is_writable(mapping.subspan(offset, length)), "the protection was lifted");
            succeed(mprotect(mapping.data(), size, read_write), "mprotect");
            region.expect_visible(mapping);
            region.exercise();
            region.expect_visible(mapping);
        }
    }
}

void shrinking_break(const Rig &rig)
{
    const Link link(rig);

    // The allocator then has room for what follows, and leaves the break alone.
    mallopt(M_TOP_PAD, 4 * mib);

    const std::vector<std::string> room(64, std::string(64 * kib, ' '));
    void *const old_break = sbrk(0);
    const auto growth =
        static_cast<std::intptr_t>(-reinterpret_cast<std::uintptr_t>(old_break) % page + size);
    const Bytes bytes = bytes_at(sbrk(growth), growth).last(size);
    Pinned region(link, bytes);

    require(sbrk(-growth) == bytes.data() + size && sbrk(growth) == old_break,
            "something else has moved the break");
    expect_apart(region, bytes);
    succeed(brk(old_break), "brk");
}

void failed_calls_change_nothing(const Rig &rig)
{
    const Link link(rig);
    const Mapping mapping(size);
    Pinned region(link, mapping);

    require(munmap(mapping.data() + 1, page) != 0, "munmap took an unaligned address");
    require(mmap(mapping.data(), size, read_write, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED &&
                errno == EBADF,
            "mmap took a bad descriptor");
    require(mremap(mapping.data(), size, page, MREMAP_FIXED, nullptr) == MAP_FAILED, "mremap took bad flags");
    expect_error(madvise(mapping.data(), size, MADV_REMOVE), EINVAL, "a hole in private memory");
    region.expect_visible(mapping);
    region.exercise();
    region.expect_visible(mapping);
}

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

using Block = std::unique_ptr<void, Destroy<std::free>>;

// The whole pages of a block that lie well clear of what an allocator writes to when it is free.
Bytes inside(const Block &block, std::size_t length)
{
    const std::size_t gap = -reinterpret_cast<std::uintptr_t>(block.get()) % page;

    return bytes_at(block.get(), length).subspan(gap + page, length - 3 * page);
}

// Allocates until a block has some of these addresses.
void expect_apart_from_next_block(Pinned &region, Bytes freed, std::size_t length)
{
    std::vector<Block> blocks;

    while (blocks.size() < 1000) {
        const Bytes next = bytes_at(blocks.emplace_back(std::malloc(length)).get(), length);

        if (next.data() < freed.data() + freed.size() && freed.data() < next.data() + length)
            return expect_apart(region, next);
    }
    fail("the addresses were not used again");
}

// More than glibc ever takes from a heap, unless that has the room already.
constexpr std::size_t large_block = 33 * mib;

void freed_block(const Rig &rig)
{
    const Link link(rig);
    Block block(std::malloc(large_block));
    const Bytes bytes = inside(block, large_block).subspan(large_block / 2, size);
    Pinned region(link, bytes);

    block.reset();
    expect_apart_from_next_block(region, bytes, large_block);
}

void reallocated_block(const Rig &rig)
{
    const Link link(rig);
    Block block(std::malloc(large_block));
    const Bytes bytes = inside(block, large_block).subspan(large_block / 2, size);
    Pinned region(link, bytes);

    for (std::size_t length = 2 * large_block; inside(block, length).data() + large_block / 2 == bytes.data();
         length *= 2)
        block.reset(std::realloc(block.release(), length));
    expect_apart_from_next_block(region, bytes, large_block);
}

void trim_heap(const Link &link)
{
    constexpr std::size_t length = 96 * kib;
    std::vector<Block> blocks(32);

    for (Block &each : blocks)
        each.reset(std::malloc(length));

    const Bytes bytes = inside(blocks[blocks.size() / 2], length);
    // From another thread, so that nothing is allocated above the blocks.
    Pinned region = std::async(std::launch::async, [&] { return Pinned(link, bytes); }).get();

    blocks.clear();
    malloc_trim(0);
    expect_apart_from_next_block(region, bytes, length);
}

void trimmed_heap(const Rig &rig)
{
    trim_heap(Link(rig));
}

void trimmed_arena(const Rig &rig)
{
    const Link link(rig);

    std::async(std::launch::async, trim_heap, std::cref(link)).get();
}

// The C library discards most of a stack as its thread ends, and gives it to the next.
void stack_of_a_thread(const Rig &rig)
{
    const Link link(rig);
    std::optional<Pinned> region;
    const auto on_a_stack = [&] {
        alignas(page) std::array<std::uint8_t, 2 * size> stack;
        const Bytes deep = Bytes(stack).first(size);

        if (!region) {
            region.emplace(link, deep);
            return;
        }
        require(reinterpret_cast<std::uintptr_t>(deep.data()) == region->remote().address,
                "the stack was not used again");
        expect_apart(*region, deep);
    };

    for (int threads = 0; threads < 2; threads++)
        std::async(std::launch::async, on_a_stack).get();
}

void small_block_inside(const Rig &rig)
{
    constexpr std::size_t length = 64;
    const Link link(rig);
    const Region source(link.active.pd(), length);
    std::vector<Block> blocks(200);

    for (Block &each : blocks)
        each.reset(std::malloc(length));
    std::ranges::sort(blocks);

    const auto address = [](const Block &block) { return reinterpret_cast<std::uintptr_t>(block.get()); };
    const auto pair = std::ranges::adjacent_find(
        blocks, [&](const Block &one, const Block &next) { return address(next) - address(one) < page; });

    require(pair != blocks.end(), "no two blocks are neighbours");

    const Mr mr(created(ibv_reg_mr(link.passive.pd(), pair[0].get(),
                                   address(pair[1]) + length - address(pair[0]), all_rights),
                        "ibv_reg_mr"));

    pair[0].reset();
    source.fill(3);
    link.active.post({1, IBV_WR_RDMA_WRITE, source.sges(), {address(pair[1]), mr->rkey}});
    link.active.expect_send(1);
    settle(link.active, link.passive);
    require(match_pattern(bytes_at(pair[1].get(), length), 3) == length, "the Write did not arrive");
}

} // namespace

Cases unmapping_cases()
{
    return {
        {"unmapping/munmap", all_or_part<unmap_and_map>},
        {"unmapping/syscall", all_or_part<unmap_by_number>},
        {"unmapping/fixed-mmap", all_or_part<map_over>},
        {"unmapping/fixed-shmat", all_or_part<attach_over>},
        {"unmapping/shrunk", all_or_part<shrink>},
        {"unmapping/discarded", all_or_part<discard>},
        {"unmapping/protected-then-unmapped", all_or_part<protect_and_unmap>},
        {"unmapping/munmap-around-a-hole", around_a_hole<unmap_and_map>},
        {"unmapping/fixed-mmap-around-a-hole", around_a_hole<map_over>},
        {"unmapping/piece-by-piece", piece_by_piece},
        {"unmapping/lazily-freed", lazily_freed_pages_stay_registered},
        {"unmapping/shmdt", detached_segment},
        {"unmapping/shared", shared_pages},
        {"unmapping/hole", punched_hole},
        {"unmapping/read-only", protected_pages<PROT_READ>},
        {"unmapping/no-access", protected_pages<PROT_NONE>},
        {"unmapping/brk", shrinking_break},
        {"unmapping/failed-calls", failed_calls_change_nothing},
        {"unmapping/overlapping", overlapping_regions},
        {"unmapping/window", through_a_window},
        {"unmapping/datagrams", datagrams},
        {"unmapping/in-mid-transfer", in_mid_transfer},
        {"unmapping/exit-handler", exit_handler},
        {"unmapping/userfaultfd", beside_a_monitor<false>},
        {"unmapping/in-a-child", in_a_child},
        {"unmapping/deregistered", deregistration_frees_the_pages},
        {"unmapping/stack", stack_of_a_thread},
        {"moving/over", all_or_part<move_over>},
        {"moving/then-unmapped", all_or_part<move_away_and_unmap>},
        {"moving/away", moved_pages_stay_registered},
        {"moving/userfaultfd", beside_a_monitor<true>},
        {"freeing/free", freed_block},
        {"freeing/realloc", reallocated_block},
        {"freeing/heap", trimmed_heap},
        {"freeing/arena", trimmed_arena},
        {"freeing/small-block", small_block_inside},
    };
}

} // namespace verbs_test
