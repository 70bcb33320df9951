// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <arpa/inet.h>

#include <sstream>

#include "tests/core/support.h"

namespace zwarp::model {
namespace {

// An address that ends in "!" is temporary.
zw_gid_table table_for(const std::string &addresses)
{
    zw_gid_table table{};
    std::istringstream words(addresses);

    for (std::string word; words >> word;) {
        const std::string text = (word.find(':') == std::string::npos ? "::ffff:" : "") + word;
        zw_gid gid{};

        EXPECT_EQ(inet_pton(AF_INET6, text.substr(0, text.find('!')).c_str(), &gid), 1) << word;
        zw_gid_table_offer(&table, &gid, word.ends_with('!'));
    }
    return table;
}

std::string slots_for(const std::string &addresses)
{
    const zw_gid_table table = table_for(addresses);
    std::string all;

    for (const zw_gid &gid : std::span(table.slots, table.count)) {
        std::array<char, INET6_ADDRSTRLEN> text{};
        const bool ipv4 = zw_gid_is_ipv4(&gid);

        inet_ntop(ipv4 ? AF_INET : AF_INET6, gid.raw + (ipv4 ? 12 : 0), text.data(), text.size());
        all += (all.empty() ? "" : " ") + std::string(text.data());
    }
    return all;
}

TEST(GidTable, SlotOneIsTheFirstGlobalIpv6Address)
{
    EXPECT_EQ(slots_for("1.1.1.1 2.2.2.2 fd00::1 2001:db8::1 fe80::1"),
              "1.1.1.1 fd00::1 2.2.2.2 2001:db8::1 fe80::1");
}

TEST(GidTable, SlotOneOtherwiseRepeatsTheIpv4Address)
{
    EXPECT_EQ(slots_for("1.1.1.1 2.2.2.2 fe80::1"), "1.1.1.1 1.1.1.1 2.2.2.2 fe80::1");
    EXPECT_EQ(slots_for("127.0.0.1 ::1"), "127.0.0.1 127.0.0.1 ::1");
}

TEST(GidTable, WithoutIpv4NothingIsRepeated)
{
    EXPECT_EQ(slots_for(""), "");
    EXPECT_EQ(slots_for("fe80::1"), "fe80::1");
    EXPECT_EQ(slots_for("fd00::1 fd00::2 fe80::1"), "fd00::1 fd00::2 fe80::1");
}

TEST(GidTable, TemporaryAndRepeatedAddressesAreLeftOut)
{
    EXPECT_EQ(slots_for("1.1.1.1 1.1.1.1 fd00::9! fd00::1"), "1.1.1.1 fd00::1");
}

TEST(GidTable, AFullOneStillHasRoomForIpv6)
{
    std::string many;

    for (int host = 1; host < 50; host++)
        many += "1.1.1." + std::to_string(host) + " ";
    EXPECT_EQ(table_for(many + "fd00::1 fd00::2").count, u32{ZW_ADDRESS_GIDS});
    EXPECT_TRUE(slots_for(many + "fd00::1 fd00::2").starts_with("1.1.1.1 fd00::1 1.1.1.2 "));
}

} // namespace
} // namespace zwarp::model
