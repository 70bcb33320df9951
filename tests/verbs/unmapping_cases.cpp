// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// For the user-level engine, which pins nothing: a key ends with the mapping of its memory.
#include <algorithm>

#include <sys/mman.h>
#include <sys/shm.h>

#include "cases.h"
#include "check.h"
#include "transfer.h"
#include "window.h"

namespace verbs_test {
namespace {

constexpr std::size_t size = 4 * page;

// Takes some of a region's pages away, and leaves zeros at their addresses.
using Replace = std::function<void(Bytes)>;

void map_at(Bytes pages, int flag = MAP_FIXED_NOREPLACE)
{
    require(mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flag, -1,
                 0) == pages.data(),
            "cannot map the same addresses again");
}

void unmap_and_map(Bytes pages)
{
    succeed(munmap(pages.data(), pages.size()), "munmap");
    map_at(pages);
}

void map_over(Bytes pages)
{
    map_at(pages, MAP_FIXED);
}

void move_away(Bytes pages)
{
    void *place = mmap(nullptr, pages.size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    require(mremap(pages.data(), pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, place) == place,
            "mremap failed");
    map_at(pages);
    munmap(place, pages.size());
}

void shrink(Bytes pages)
{
    require(mremap(pages.data() - page, page + pages.size(), page, 0) != MAP_FAILED, "mremap failed");
    map_at(pages);
}

void expect_zeros(Bytes pages)
{
    require(match_byte(pages, 0) == pages.size(), "a peer wrote to memory that was never registered");
}

void write_after(const Rig &rig, const Replace &replace)
{
    for (const Piece part : {Piece{0, size}, Piece{size - page, page}}) {
        const Link link(rig);
        Transfer transfer(link.active, link.passive, size);
        const Bytes pages = transfer.target.bytes().subspan(part.offset, part.length);

        transfer.run(IBV_WR_RDMA_WRITE);

        const Request request = transfer.prepare(IBV_WR_RDMA_WRITE);

        replace(pages);
        link.expect_refusal(request);
        expect_zeros(pages);
    }
}

void detached_segment(const Rig &rig)
{
    const Link link(rig);
    const Region source(link.active.pd(), size);
    const int segment = shmget(IPC_PRIVATE, size, 0600);
    const Bytes pages(static_cast<std::uint8_t *>(shmat(segment, nullptr, 0)), size);

    succeed(shmctl(segment, IPC_RMID, nullptr), "shmctl");

    const Mr mr(created(ibv_reg_mr(link.passive.pd(), pages.data() + page, page, all_rights), "ibv_reg_mr"));

    // The region is then in the second of two mappings.
    succeed(mprotect(pages.data(), page, PROT_READ), "mprotect");
    succeed(shmdt(pages.data()), "shmdt");
    map_at(pages);
    link.expect_refusal({1,
                         IBV_WR_RDMA_WRITE,
                         source.sges({{0, page}}),
                         {reinterpret_cast<std::uintptr_t>(mr->addr), mr->rkey}});
    expect_zeros(pages);
    munmap(pages.data(), size);
}

void through_a_window(const Rig &rig)
{
    const Link link(rig);
    const Region source(link.active.pd(), size);
    const Region target(link.passive.pd(), size, window_rights);
    Window window(link.passive, IBV_MW_TYPE_1);
    const Remote remote = window.bind(target, {0, size});

    unmap_and_map(target.bytes());
    link.expect_refusal({1, IBV_WR_RDMA_WRITE, source.sges(), remote});
    expect_zeros(target.bytes());
}

void local_keys(const Rig &rig)
{
    const Link sending(rig);
    const Link receiving(rig);
    const Region source(sending.active.pd(), size);
    Transfer transfer(receiving.active, receiving.passive, size);
    const Request request = transfer.prepare(IBV_WR_SEND);

    unmap_and_map(source.bytes());
    sending.active.post({1, IBV_WR_SEND, source.sges()});
    sending.active.expect_send(1, IBV_WC_LOC_PROT_ERR);

    unmap_and_map(transfer.target.bytes());
    receiving.active.post(request);
    receiving.passive.expect_failed_receive(request.id, IBV_WC_LOC_PROT_ERR);
    expect_zeros(transfer.target.bytes());
}

void in_mid_transfer(const Rig &rig)
{
    const Link link(rig);
    Transfer transfer(link.active, link.passive, 32 * mib);
    const Request request = transfer.prepare(IBV_WR_RDMA_WRITE);

    // Far more than can arrive before the next line.
    link.active.post(Requests(60, request));
    unmap_and_map(transfer.target.bytes());
    link.active.await_error();
    expect_zeros(transfer.target.bytes());
}

void neighbours_keep_their_keys(const Rig &rig)
{
    const Link link(rig);
    Transfer transfer(link.active, link.passive, size);
    const Bytes bytes = transfer.target.bytes();

    for (const Bytes guard : {Bytes(bytes.data() - page, page), Bytes(bytes.data() + size, page)}) {
        unmap_and_map(guard);
        std::ranges::fill(guard, blank_byte);
    }
    require(munmap(bytes.data() + 1, page) != 0, "munmap took an unaligned address");
    transfer.run(IBV_WR_RDMA_WRITE);
}

void registered_anew(const Rig &rig)
{
    const Link link(rig);
    Transfer transfer(link.active, link.passive, size);
    const Region &target = transfer.target;
    const std::uint32_t old_key = target.remote().key;

    unmap_and_map(target.bytes());
    target.blank();
    succeed(ibv_rereg_mr(target.mr(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, all_rights),
            "ibv_rereg_mr");
    require(target.remote().key != old_key, "a revoked key came back");
    transfer.run(IBV_WR_RDMA_WRITE);
}

} // namespace

Cases unmapping_cases()
{
    return {
        {"unmapping/munmap", [](const Rig &rig) { write_after(rig, unmap_and_map); }},
        {"unmapping/fixed-mmap", [](const Rig &rig) { write_after(rig, map_over); }},
        {"unmapping/moved", [](const Rig &rig) { write_after(rig, move_away); }},
        {"unmapping/shrunk", [](const Rig &rig) { write_after(rig, shrink); }},
        {"unmapping/shmdt", detached_segment},
        {"unmapping/window", through_a_window},
        {"unmapping/local-keys", local_keys},
        {"unmapping/in-mid-transfer", in_mid_transfer},
        {"unmapping/neighbours", neighbours_keep_their_keys},
        {"unmapping/registered-anew", registered_anew},
    };
}

} // namespace verbs_test
