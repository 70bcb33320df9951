// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/settings.h"

#include "lib/env.h"

namespace zwarp::user {

zw_ports ports_in(std::string_view range)
{
    const size_t dash = range.find('-');
    const auto first = static_cast<u16>(parse_number(range.substr(0, dash), UINT16_MAX).value_or(0));
    const auto last = static_cast<u16>(parse_number(range.substr(dash + 1), UINT16_MAX).value_or(0));

    return first != 0 && first < last ? zw_ports{first, last} : zw_ports{};
}

Settings Settings::read()
{
    const Setting netdevs("ZWARP_NETDEV"), ports("ZWARP_PORTS");
    Settings settings;
    // A socket shows nothing out of order, so only the markers that this implies remain.
    const bool early_placement = Setting("ZWARP_EARLY_PLACEMENT").flag(false);

    settings.netdevs = netdevs.is("all") ? Words() : netdevs.list();
    settings.counters_folder = Setting("ZWARP_COUNTERS").unless("none");
    settings.crc = Setting("ZWARP_CRC").flag(settings.crc);
    settings.markers = Setting("ZWARP_MARKERS").flag(settings.markers) || early_placement;
    settings.strict = Setting("ZWARP_STRICT").flag(settings.strict);
    settings.rfc7306 = Setting("ZWARP_RFC7306").flag(settings.rfc7306);
    settings.peer_timeout = Setting("ZWARP_PEER_TIMEOUT")
                                .number(settings.peer_timeout, 0, INT16_MAX,
                                        "a number of seconds up to 32767, or 0 for no limit");
    if (!ports.value().empty())
        settings.ports = ports_in(ports.value());
    if (settings.ports.first == 0)
        ports.refuse("a range of at least two ports, such as 62500-63500");
    return settings;
}

zw_mpa_params Settings::mpa_params() const
{
    zw_mpa_params params{};

    params.revision = 2;
    params.crc = crc;
    params.markers = markers;
    params.strict = strict;
    params.rfc7306 = rfc7306;
    return params;
}

} // namespace zwarp::user
