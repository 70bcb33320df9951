// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Atomic Write: eight bytes that are seen whole, and after all that came before them.
#include <atomic>
#include <cstring>

#include "cases.h"
#include "paged.h"

namespace verbs_test {
namespace {

constexpr Shape by_call{.wr_calls = true, .atomic_write = true};
constexpr Shape by_hand{.wr_calls = true, .atomic_write = true, .by_hand = true};

Request atomic_write(const std::uint64_t &value, Remote target)
{
    return {2, IBV_WR_ATOMIC_WRITE, {{reinterpret_cast<std::uintptr_t>(&value), sizeof(value), 0}}, target};
}

// The usual use: a flag that says that the data before it has come.
void after_data(const Rig &rig)
{
    const Link link(rig, by_call);
    const Region source(link.active.pd(), size);
    const Region target(link.passive.pd(), size);
    const Region flag(link.passive.pd(), sizeof(std::uint64_t));
    const std::atomic_ref seen(*reinterpret_cast<std::uint64_t *>(flag.bytes().data()));

    for (std::uint64_t round = 1; round <= 20; round++) {
        const std::uint64_t before = seen;
        std::uint64_t value = round * 0x0101'0101'0101'0101;
        std::uint64_t now = 0;

        source.fill(round);
        link.active.post(
            {{1, IBV_WR_RDMA_WRITE, source.sges(), target.remote(), 0}, atomic_write(value, flag.remote())});
        explicit_bzero(&value, sizeof(value));
        await("the flag", [&] { return (now = seen) != before; });
        require(now == round * 0x0101'0101'0101'0101, "the flag is 0x", std::hex, now);
        target.expect(round);
        require(link.active.expect_send(2).opcode == IBV_WC_ATOMIC_WRITE, "completed with the wrong opcode");
    }
    flag.expect_guards();
}

// As the kernel's consumers post it.
void from_a_region(const Rig &rig)
{
    const Link link(rig);
    const Region source(link.active.pd(), 16);
    const Region target(link.passive.pd(), 24);

    source.fill(1);
    run_request(link.active, {1, IBV_WR_ATOMIC_WRITE, source.sges({{0, 3}, {3, 5}}), target.remote(8)});
    settle(link.active, link.passive);
    target.expect({{8, 8}}, 1);
    link.active.post({2, IBV_WR_ATOMIC_WRITE, source.sges(), target.remote()});
    link.active.expect_send(2, IBV_WC_LOC_LEN_ERR);
    target.expect({{8, 8}}, 1);
}

void refused(const Rig &rig, unsigned rights, std::size_t offset, ibv_wc_status status)
{
    const Link link(rig, by_hand);
    const Region target(link.passive.pd(), 16, rights);
    const std::uint64_t value = 1;

    link.expect_refusal(atomic_write(value, target.remote(offset)), status);
    target.expect_blank();
}

// Whoever runs this makes the peer a plain one.
void to_a_plain_peer(const Rig &rig)
{
    const Link link(rig, by_call);
    const Region target(link.passive.pd(), 8);
    const std::uint64_t value = 1;

    link.active.post(atomic_write(value, target.remote()));
    require(link.active.expect_send(2, IBV_WC_LOC_QP_OP_ERR).vendor_err == 0x1'0001,
            "the cause is not named");
    link.passive.await_disconnection();
    target.expect_blank();
}

} // namespace

Cases atomic_write_cases()
{
    return {{"atomic-write/after-data", after_data},
            {"atomic-write/from-a-region", from_a_region},
            {"atomic-write/misaligned",
             [](const Rig &rig) { refused(rig, all_rights, 4, IBV_WC_REM_INV_REQ_ERR); }},
            {"atomic-write/out-of-bounds",
             [](const Rig &rig) { refused(rig, all_rights, 16, IBV_WC_REM_ACCESS_ERR); }},
            {"atomic-write/no-right",
             [](const Rig &rig) { refused(rig, IBV_ACCESS_LOCAL_WRITE, 0, IBV_WC_REM_ACCESS_ERR); }},
            {"plain-atomic-write", to_a_plain_peer}};
}

} // namespace verbs_test
