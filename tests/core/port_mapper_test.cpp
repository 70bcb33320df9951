// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// iwpmd's messages, and when the active side sends them.
#include "tests/core/support.h"

extern "C" {
#include "core/port_mapper.h"
}

namespace zwarp::model {
namespace {

using Message = std::vector<u8>;

constexpr zw_gid active{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, 0, 2}};
constexpr zw_gid listener{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, 0, 1}};

zw_query make_query(const zw_gid &from = active, const zw_gid &to = listener)
{
    zw_query query;

    zw_query_init(&query, 0x0102030405060708, &from, 0xc001, &to, 0x1144);
    return query;
}

Message request_of(const zw_query &query)
{
    return {std::begin(query.request), std::end(query.request)};
}

Message reply_to(const zw_query &query, u8 first, u16 port)
{
    Message reply = request_of(query);

    reply.resize(ZW_MAPPER_REPLY_SIZE);
    reply[0] = first;
    reply[2] = reply[3] = 0;
    reply[4] = port >> 8;
    reply[5] = port & 0xff;
    return reply;
}

TEST(PortMapper, ARequestHasIwpmdsLayout)
{
    Message wanted{0x04, 0, 0xc0, 0x01, 0x11, 0x44, 0xc0, 0x01, 1, 2, 3, 4, 5, 6, 7, 8};

    for (const u8 host : {2, 1, 2}) {
        wanted.insert(wanted.end(), {10, 0, 0, host});
        wanted.resize(wanted.size() + 12);
    }
    EXPECT_EQ(request_of(make_query()), wanted);

    const zw_gid six{{0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
    const zw_query query = make_query(six, six);

    EXPECT_EQ(query.request[0], 0x06);
    EXPECT_EQ(memcmp(query.request + 32, &six, sizeof(six)), 0);
}

TEST(PortMapper, OnlyARequestIsAnsweredAndWithItsOwnPort)
{
    const zw_query query = make_query();
    Message message = request_of(query);

    for (const u32 length : {0, 47, 49, 65})
        EXPECT_FALSE(zw_mapper_answer(message.data(), length));
    for (const u8 first : {0x05, 0x14, 0x24, 0x34})
        EXPECT_FALSE(zw_mapper_answer(reply_to(query, first, 1).data(), ZW_MAPPER_REPLY_SIZE));
    ASSERT_TRUE(zw_mapper_answer(message.data(), message.size()));
    message.resize(ZW_MAPPER_REPLY_SIZE);
    EXPECT_EQ(message, reply_to(query, 0x14, 0x1144));
}

TEST(PortMapper, NobodyIsAskedUntilConnectingFailsOrIsSlow)
{
    zw_query slow = make_query();
    zw_query failed = make_query();

    EXPECT_FALSE(zw_query_step(&slow, ZW_QUERY_TIME - 1, false));
    EXPECT_FALSE(zw_query_is_awaited(&slow, ZW_QUERY_TIME - 1));
    EXPECT_TRUE(zw_query_step(&slow, ZW_QUERY_TIME, false));

    std::vector<u32> times;

    for (u32 now = 5; now < 200; now++) {
        if (zw_query_step(&failed, now, true))
            times.push_back(now);
    }
    EXPECT_EQ(times, (std::vector<u32>{5, 25, 55, 100, 167}));
    EXPECT_TRUE(zw_query_is_awaited(&failed, 4 + ZW_QUERY_TIME));
    EXPECT_FALSE(zw_query_is_awaited(&failed, 5 + ZW_QUERY_TIME));
}

TEST(PortMapper, AnAcceptanceIsAcknowledgedAndEndsTheQuery)
{
    zw_query query = make_query();
    Message reply = reply_to(query, 0x14, 40000);
    Message forged = reply;
    u16 port = 0;

    zw_query_step(&query, 0, true);
    forged[15]++;
    EXPECT_FALSE(zw_query_take(&query, forged.data(), forged.size(), &port));
    EXPECT_FALSE(zw_query_take(&query, reply.data(), reply.size() - 1, &port));
    EXPECT_TRUE(zw_query_is_awaited(&query, 1));
    ASSERT_TRUE(zw_query_take(&query, reply.data(), reply.size(), &port));
    EXPECT_EQ(port, 40000);
    EXPECT_EQ(reply, reply_to(query, 0x24, 40000));
    EXPECT_FALSE(zw_query_is_awaited(&query, 1));
    EXPECT_FALSE(zw_query_step(&query, 5000, true));
}

TEST(PortMapper, ARejectionEndsTheWaitButNotTheAsking)
{
    for (const bool port_zero : {false, true}) {
        zw_query query = make_query();
        Message reply = port_zero ? reply_to(query, 0x14, 0) : reply_to(query, 0x34, 0x1144);
        u16 port = 0;

        zw_query_step(&query, 0, true);
        EXPECT_FALSE(zw_query_take(&query, reply.data(), reply.size(), &port));
        EXPECT_FALSE(zw_query_is_awaited(&query, 1));
        EXPECT_TRUE(zw_query_step(&query, 20, true));
    }
}

} // namespace
} // namespace zwarp::model
