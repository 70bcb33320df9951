// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A region whose pages the program takes away, and the commonest ways to take them.
#pragma once

#include <sys/mman.h>

#include "transfer.h"

namespace verbs_test {

// Several frames, and enough to be sent by reference.
constexpr std::size_t size = 64 * page;
constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

Bytes bytes_at(void *start, std::size_t length);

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
void expect_apart(Pinned &region, Bytes next_owner);

void map_at(Bytes pages, int flag = MAP_FIXED_NOREPLACE);

// Each of these takes pages from the program, and leaves new ones at their addresses.
void unmap_and_map(Bytes pages);
void map_over(Bytes pages);
void discard(Bytes pages);

} // namespace verbs_test
