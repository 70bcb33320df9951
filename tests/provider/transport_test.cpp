// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/verbs/transport.h"

#include <gtest/gtest.h>

#include <string>

namespace zwarp {
namespace {

void expect(const char *setting, ibv_node_type type, const std::string &message = "")
{
    testing::internal::CaptureStderr();
    EXPECT_EQ(choose_node_type(setting), type) << testing::PrintToString(setting);
    EXPECT_EQ(testing::internal::GetCapturedStderr(), message);
}

TEST(Transport, IgnoresCaseAndBlanks)
{
    for (const char *setting : {"ib", "IB", "iB", " ib\r", "\tIb \r\n"})
        expect(setting, IBV_NODE_CA);
    for (const char *setting : {"", " \r", "iwarp", " iWARP\r"})
        expect(setting, IBV_NODE_RNIC);
    expect(nullptr, IBV_NODE_RNIC);
}

TEST(Transport, ReportsAnythingElseInOneLine)
{
    const auto complaint = [](const std::string &shown) {
        return "zwarp: ZWARP_TRANSPORT is \"" + shown + "\", not \"ib\" or \"iwarp\"; reporting iWARP\n";
    };

    for (const char *setting : {"roce", "i", "ibx", "i b"})
        expect(setting, IBV_NODE_RNIC, complaint(setting));
    expect("ib\nib\xff", IBV_NODE_RNIC, complaint("ib?ib?"));
    expect(std::string(500, 'x').c_str(), IBV_NODE_RNIC, complaint(std::string(40, 'x')));
}

} // namespace
} // namespace zwarp
