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
    (void)std::fprintf(stderr,
                       "zwarp: ZWARP_TRANSPORT is \"%s\", not \"roce\", \"iwarp\" or \"ib\"; ignoring it\n",
                       shown.data());
}

} // namespace

Transport choose_transport(const char *setting, Transport usual)
{
    const Setting transport("ZWARP_TRANSPORT", setting);

    if (transport.is("ib"))
        return Transport::ib;
    if (transport.is("iwarp"))
        return Transport::iwarp;
    if (transport.is("roce"))
        return Transport::roce;
    if (!transport.value().empty())
        complain(transport.value());
    return usual;
}

} // namespace zwarp
