// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Ring entries, which their producer may have filled with anything.
#include <infiniband/verbs.h>

#include "tests/core/support.h"

extern "C" {
#include "core/wqe.h"
}

namespace zwarp::model {
namespace {

struct Ring : zw_ring {
    Ring() : zw_ring{}
    {
        header = &memory.header;
        entries = std::size(memory.slots);
        stride = sizeof(Slot);
        max_sge = 2;
        max_inline = 2 * sizeof(zw_sge);
    }

    template <typename Entry>
    void post(const Entry &entry)
    {
        const zw_sge list[] = {{0x1000, 10, 7}, {0x2000, 20, 8}};
        u8 *slot = memory.slots[memory.header.tail++ % entries];

        memcpy(slot, &entry, sizeof(entry));
        memcpy(slot + sizeof(entry), list, sizeof(list));
    }

    using Slot = u8[sizeof(zw_send_entry) + 2 * sizeof(zw_sge)];
    struct {
        zw_ring_header header;
        Slot slots[4];
    } memory{};
};

struct Wqe : testing::Test {
    zw_request fetch(const zw_send_entry &entry)
    {
        zw_request request{};

        request.sges = sges;
        send.post(entry);
        EXPECT_TRUE(zw_send_ring_fetch(&send, &end, send.header->tail - 1, &request));
        return request;
    }

    static zw_send_entry entry_for(u8 opcode)
    {
        zw_send_entry entry{};

        entry.opcode = opcode;
        return entry;
    }

    Endpoint end{0xa000};
    Ring send, recv;
    zw_bound_sge sges[2]{};
};

TEST_F(Wqe, EachOpcodeHasItsOperationAndNoOtherIsKnown)
{
    constexpr u8 read_with_invalidate = 11;
    const std::map<u8, std::pair<u8, u8>> known{
        {IBV_WR_RDMA_WRITE, {ZW_OP_WRITE, 0}},
        {IBV_WR_RDMA_WRITE_WITH_IMM, {ZW_OP_WRITE, ZW_WORK_IMMEDIATE}},
        {IBV_WR_SEND, {ZW_OP_SEND, 0}},
        {IBV_WR_SEND_WITH_IMM, {ZW_OP_SEND, ZW_WORK_IMMEDIATE}},
        {IBV_WR_SEND_WITH_INV, {ZW_OP_SEND, ZW_WORK_INVALIDATE}},
        {IBV_WR_RDMA_READ, {ZW_OP_READ, 0}},
        {IBV_WR_ATOMIC_CMP_AND_SWP, {ZW_OP_COMPARE_SWAP, 0}},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, {ZW_OP_FETCH_ADD, 0}},
        {IBV_WR_LOCAL_INV, {ZW_OP_INVALIDATE, 0}},
        {IBV_WR_BIND_MW, {ZW_OP_BIND, 0}},
        {IBV_WR_ATOMIC_WRITE, {ZW_OP_WRITE, ZW_WORK_ATOMIC}},
    };

    for (unsigned opcode = 0; opcode <= UINT8_MAX; opcode++) {
        const zw_request request = fetch(entry_for(opcode));

        EXPECT_EQ(request.status, known.contains(opcode) ? ZW_SUCCESS : ZW_LOCAL_OPERATION_ERROR) << opcode;
        if (known.contains(opcode)) {
            EXPECT_EQ(std::pair(request.op, request.flags), known.at(opcode)) << opcode;
        }
    }
    send.ulp = true;

    const zw_request request = fetch(entry_for(read_with_invalidate));

    EXPECT_EQ(std::tuple(request.status, request.op, request.flags),
              std::tuple(0, ZW_OP_READ, ZW_WORK_INVALIDATE));
}

TEST_F(Wqe, ARequestHasItsEntrysOperandsAndListOrInlineData)
{
    zw_send_entry entry = entry_for(IBV_WR_ATOMIC_CMP_AND_SWP);

    entry.wr_id = 99;
    entry.flags = ZW_SEND_FENCE;
    entry.count = 2;
    entry.rkey = 5;
    entry.remote = {0x3000, 1, 2};
    send.signal_all = true;

    zw_request request = fetch(entry);

    EXPECT_EQ(std::tuple(request.id, request.flags, request.remote_key, request.remote_addr,
                         request.atomic.compare_add, request.atomic.swap, request.num_sge),
              std::tuple(99U, ZW_WORK_FENCE | ZW_WORK_SIGNALED, 5U, 0x3000U, 1U, 2U, 2));
    EXPECT_EQ(std::tuple(sges[1].addr, sges[1].length, sges[1].key), std::tuple(0x2000U, 20U, 8U));

    entry = entry_for(IBV_WR_SEND_WITH_IMM);
    entry.flags = ZW_SEND_INLINE;
    entry.count = send.max_inline;
    entry.immediate = htobe32(0x01020304);
    request = fetch(entry);
    EXPECT_EQ(std::tuple(request.inline_data, request.length, request.immediate),
              std::tuple(send.memory.slots[1] + sizeof(entry), send.max_inline, 0x01020304U));

    entry = entry_for(IBV_WR_BIND_MW);
    entry.bind = {0x4000, 64, 7, ZW_REMOTE_READ, 0x55, 0};

    const zw_binding binding = fetch(entry).binding;

    EXPECT_EQ(std::tuple(binding.length, binding.lkey, binding.access, binding.key),
              std::tuple(64U, 7U, ZW_REMOTE_READ, 0x55));

    end.setup.transport = ZW_UD;
    entry = entry_for(IBV_WR_SEND);
    entry.datagram = {{{0xfe, 0x80}, 3, 4, 5, 0}, UINT32_MAX};

    const zw_destination to = fetch(entry).destination;

    EXPECT_EQ(std::tuple(to.gid.raw[1], to.qp_number, to.source_index, to.traffic_class, to.hop_limit),
              std::tuple(0x80, 0xffffffU, 3, 4, 5));
}

TEST_F(Wqe, AMalformedEntryFailsItsRequestAndNamesNoMemory)
{
    using Entry = zw_send_entry;
    const std::pair<const char *, void (*)(Entry &)> cases[] = {
        {"unknown flag", [](Entry &entry) { entry.flags = 0x10; }},
        {"an SRQ number without XRC", [](Entry &entry) { entry.srq_num = 1; }},
        {"long list", [](Entry &entry) { entry.count = 3; }},
        {"long inline data", [](Entry &entry) { entry.flags = ZW_SEND_INLINE, entry.count = 33; }},
        {"an atomic's operand", [](Entry &entry) { entry.remote.swap = 1; }},
        {"a bind's reserved bytes",
         [](Entry &entry) { entry.opcode = IBV_WR_BIND_MW, entry.bind.reserved = 1; }},
    };

    for (const auto &[what, damage] : cases) {
        Entry entry = entry_for(IBV_WR_SEND);

        entry.count = 1;
        damage(entry);

        const zw_request request = fetch(entry);

        EXPECT_EQ(std::tuple(request.status, request.num_sge, request.inline_data),
                  std::tuple(ZW_LOCAL_OPERATION_ERROR, 0, nullptr))
            << what;
    }
}

TEST_F(Wqe, XrcRequestsAndReceivesHaveTheirSrqsNumber)
{
    const zw_completion done{7, 100, 0, 0, 0, 0, ZW_OP_RECEIVE, ZW_SUCCESS, 0};
    zw_send_entry entry = entry_for(IBV_WR_SEND);
    zw_completion_entry completion;

    entry.srq_num = 5;
    end.setup.xrc = ZW_XRC_INITIATOR;

    const zw_request request = fetch(entry);

    EXPECT_EQ(std::tuple(request.status, request.srq_num), std::tuple(ZW_SUCCESS, 5U));
    end.setup.xrc = ZW_XRC_TARGET;
    end.rq.srq_num = 6;
    zw_completion_encode(&end, &done, 42, &completion);
    EXPECT_EQ(completion.srq_num, 6U);
}

TEST_F(Wqe, ATailThatCannotBeRightPostsNothing)
{
    zw_request request{};
    zw_receive receive{};

    for (const u32 tail : {0U, 5U, UINT32_MAX}) {
        send.header->tail = recv.header->tail = tail;
        EXPECT_FALSE(zw_send_ring_fetch(&send, &end, 0, &request)) << tail;
        EXPECT_FALSE(zw_recv_ring_take(&recv, &receive)) << tail;
    }
    send.header->tail = 2;
    EXPECT_EQ(zw_ring_posted(&send, UINT32_MAX - 1), 4U);
}

TEST_F(Wqe, ReceivesAreTakenInOrderWhateverTheSharedHeadSays)
{
    zw_receive receive{};
    const auto take = [&] {
        recv.header->head = 1000;
        EXPECT_TRUE(zw_recv_ring_take(&recv, &receive));
        return std::tuple(receive.id, receive.status, receive.num_sge, recv.header->head);
    };

    recv.post(zw_recv_entry{1, 2, 0});
    recv.post(zw_recv_entry{2, 3, 0});
    recv.post(zw_recv_entry{3, 1, 1});
    EXPECT_EQ(take(), std::tuple(1U, ZW_SUCCESS, 2, 1U));
    EXPECT_EQ(receive.sges[1].addr, 0x2000U);
    EXPECT_EQ(take(), std::tuple(2U, ZW_LOCAL_OPERATION_ERROR, 0, 2U));
    EXPECT_EQ(take(), std::tuple(3U, ZW_LOCAL_OPERATION_ERROR, 0, 3U));
    EXPECT_EQ(zw_recv_ring_count(&recv), 0U);
    recv.header->dropped = 1000;
    zw_recv_ring_drop(&recv);
    EXPECT_EQ(recv.header->dropped, 1U);
}

TEST_F(Wqe, TheFlagsFollowTheStateAndAMissedDoorbellIsNoticedOnce)
{
    const auto publish = [&](zw_qp_state state, bool congested = false, bool gone = false) {
        end.attr.qp_state = state;

        const bool missed = zw_rings_publish(&end, &send, &recv, congested, gone);

        return std::tuple(send.header->flags, recv.header->flags, missed);
    };

    EXPECT_EQ(publish(ZW_QPS_RESET), std::tuple(ZW_RING_CLOSED, ZW_RING_CLOSED, false));
    EXPECT_EQ(publish(ZW_QPS_RTR), std::tuple(ZW_RING_CLOSED, 0U, false));
    send.post(entry_for(IBV_WR_SEND));
    EXPECT_EQ(publish(ZW_QPS_RTS, true), std::tuple(0U, 0U, false));
    EXPECT_EQ(publish(ZW_QPS_RTS), std::tuple(ZW_RING_DOORBELL, 0U, true));
    EXPECT_EQ(publish(ZW_QPS_RTS), std::tuple(ZW_RING_DOORBELL, 0U, false));
    EXPECT_TRUE(zw_send_ring_has_more(&send, &end));
    recv.post(zw_recv_entry{});
    zw_qp_flush(&end);
    EXPECT_EQ(publish(ZW_QPS_ERR), std::tuple(ZW_RING_DOORBELL, ZW_RING_DOORBELL, true));

    constexpr unsigned closed_but_flushing = ZW_RING_CLOSED | ZW_RING_DOORBELL;

    EXPECT_EQ(publish(ZW_QPS_ERR, false, true), std::tuple(closed_but_flushing, closed_but_flushing, false));
}

TEST_F(Wqe, ACompletionSaysOnlyWhatItsKindHas)
{
    zw_completion done{7, 100, 0x55, 0x01020304, 9, ZW_ERR_CRC, ZW_OP_WRITE, ZW_FLUSHED, 0};
    const auto encoded = [&](u8 op, u8 flags) {
        zw_completion_entry entry;

        done.op = op;
        done.flags = flags;
        memset(&entry, 0xff, sizeof(entry));
        zw_completion_encode(&end, &done, 42, &entry);
        EXPECT_EQ(std::tuple(entry.wr_id, entry.status, entry.opcode, entry.length, entry.qp_num,
                             entry.vendor_error, entry.timestamp),
                  std::tuple(7U, ZW_FLUSHED, op, 100U, 42U, u32{ZW_ERR_CRC}, 0U));
        return std::tuple(u32{entry.flags}, entry.immediate, entry.source_qp, entry.send_head);
    };

    end.post_send({});
    zw_qp_flush(&end);
    EXPECT_EQ(encoded(ZW_OP_WRITE, 0), std::tuple(0U, 0U, 0U, 1U));
    EXPECT_EQ(encoded(ZW_OP_RECEIVE, ZW_WORK_INVALIDATE),
              std::tuple(ZW_COMPLETION_INVALIDATED, 0x55U, 0U, 0U));
    EXPECT_EQ(encoded(ZW_OP_RECEIVE, ZW_WORK_IMMEDIATE | ZW_WORK_DATAGRAM),
              std::tuple(ZW_COMPLETION_IMMEDIATE | ZW_COMPLETION_GRH, htobe32(0x01020304), 9U, 0U));
}

} // namespace
} // namespace zwarp::model
