// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/verbs/transport.h"

#include <gtest/gtest.h>

#include <string>

namespace zwarp {
namespace {

void expect(const char *setting, Transport type, const std::string &message = "")
{
    testing::internal::CaptureStderr();
    EXPECT_EQ(choose_transport(setting, Transport::roce), type) << testing::PrintToString(setting);
    EXPECT_EQ(testing::internal::GetCapturedStderr(), message);
}

TEST(Transport, IgnoresCaseAndBlanks)
{
    for (const char *setting : {"ib", "IB", "iB", " ib\r", "\tIb \r\n"})
        expect(setting, Transport::ib);
    for (const char *setting : {"iwarp", " iWARP\r"})
        expect(setting, Transport::iwarp);
    for (const char *setting : {"", " \r", "RoCE "})
        expect(setting, Transport::roce);
    expect(nullptr, Transport::roce);
    EXPECT_EQ(choose_transport("", Transport::iwarp), Transport::iwarp);
    EXPECT_EQ(choose_transport("roce", Transport::iwarp), Transport::roce);
}

TEST(Transport, ReportsAnythingElseInOneLine)
{
    const auto complaint = [](const std::string &shown) {
        return "zwarp: ZWARP_TRANSPORT is \"" + shown +
               "\", not \"roce\", \"iwarp\" or \"ib\"; ignoring it\n";
    };

    for (const char *setting : {"rocev2", "i", "ibx", "i b"})
        expect(setting, Transport::roce, complaint(setting));
    expect("ib\nib\xff", Transport::roce, complaint("ib?ib?"));
    expect(std::string(500, 'x').c_str(), Transport::roce, complaint(std::string(40, 'x')));
}

} // namespace
} // namespace zwarp
