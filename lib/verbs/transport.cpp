// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/verbs/transport.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "lib/text.h"

namespace zwarp {
namespace {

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
