// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/transport.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>

namespace zwarp {
namespace {

std::string_view trim(std::string_view text)
{
    constexpr std::string_view blanks = " \t\r\n";

    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    text.remove_suffix(text.size() - (text.find_last_not_of(blanks) + 1));
    return text;
}

// Not strcasecmp: in a Turkish locale, "I" is not the capital of "i".
bool spells(std::string_view text, std::string_view word)
{
    return std::ranges::equal(
        text, word, [](char ours, char lower) { return ours == lower || ours == lower - 'a' + 'A'; });
}

void complain(std::string_view value)
{
    std::array<char, 41> shown{};

    // Whatever the value holds, the message is one line.
    std::transform(value.begin(), value.begin() + std::min(value.size(), shown.size() - 1), shown.begin(),
                   [](char letter) { return letter >= ' ' && letter <= '~' ? letter : '?'; });
    (void)std::fprintf(stderr, "zwarp: ZWARP_TRANSPORT is \"%s\", not \"ib\" or \"iwarp\"; reporting iWARP\n",
                       shown.data());
}

} // namespace

ibv_node_type choose_node_type(const char *setting)
{
    const std::string_view value = trim(setting != nullptr ? setting : "");

    if (spells(value, "ib"))
        return IBV_NODE_CA;
    if (!value.empty() && !spells(value, "iwarp"))
        complain(value);
    return IBV_NODE_RNIC;
}

} // namespace zwarp
