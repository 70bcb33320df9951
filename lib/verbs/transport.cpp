// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/verbs/transport.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "lib/env.h"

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
    const Setting transport("ZWARP_TRANSPORT", setting);

    if (transport.is("ib"))
        return IBV_NODE_CA;
    if (!transport.value().empty() && !transport.is("iwarp"))
        complain(transport.value());
    return IBV_NODE_RNIC;
}

} // namespace zwarp
