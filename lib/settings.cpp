// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/settings.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "lib/error.h"
#include "lib/text.h"

namespace zwarp::user {
namespace {

std::string_view setting(const char *name)
{
    const char *value = std::getenv(name);

    return trim(value != nullptr ? value : "");
}

[[noreturn]] void refuse_setting(const char *name, const char *advice)
{
    refuse(EINVAL, text("%s is \"%.40s\"; give %s", name, std::string(setting(name)).c_str(), advice));
}

bool read_switch(const char *name, bool usual)
{
    const std::string_view value = setting(name);
    const auto is = [value](const char *word) { return spells(value, word); };

    if (value.empty())
        return usual;
    if (std::ranges::any_of(std::array{"1", "y", "yes", "on", "true"}, is))
        return true;
    if (std::ranges::none_of(std::array{"0", "n", "no", "off", "false"}, is))
        refuse_setting(name, "0 or 1");
    return false;
}

std::optional<unsigned> number_up_to(unsigned most, std::string_view word)
{
    unsigned number = 0;

    word = trim(word);
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);

    if (error != std::errc{} || end != word.end() || number > most)
        return std::nullopt;
    return number;
}

unsigned read_peer_timeout(unsigned usual)
{
    constexpr const char *name = "ZWARP_PEER_TIMEOUT";
    const std::string_view value = setting(name);
    const auto seconds = value.empty() ? usual : number_up_to(INT16_MAX, value);

    if (!seconds)
        refuse_setting(name, "a number of seconds up to 32767, or 0 for no limit");
    return *seconds;
}

zw_ports read_ports(zw_ports usual)
{
    constexpr const char *name = "ZWARP_PORTS";
    const std::string_view value = setting(name);
    const size_t dash = value.find('-');

    if (value.empty())
        return usual;

    const unsigned first = number_up_to(UINT16_MAX, value.substr(0, dash)).value_or(0);
    const unsigned last = number_up_to(UINT16_MAX, value.substr(dash + 1)).value_or(0);

    if (first == 0 || first >= last)
        refuse_setting(name, "a range of at least two ports, such as 62500-63500");
    return {static_cast<u16>(first), static_cast<u16>(last)};
}

// Empty, as if it were not set, if it holds the word by which the manual gives its default.
std::string_view setting_unless(const char *name, const char *usual)
{
    const std::string_view value = setting(name);

    return spells(value, usual) ? "" : value;
}

std::vector<std::string> read_netdevs()
{
    std::vector<std::string> names;
    std::string_view rest = setting_unless("ZWARP_NETDEV", "all");

    for (auto name = take_word(rest); !name.empty(); name = take_word(rest))
        names.emplace_back(name);
    return names;
}

} // namespace

Settings Settings::read()
{
    Settings settings;
    // A socket shows nothing out of order, so only the markers that this implies remain.
    const bool early_placement = read_switch("ZWARP_EARLY_PLACEMENT", false);

    settings.netdevs = read_netdevs();
    settings.counters_folder = setting_unless("ZWARP_COUNTERS", "none");
    settings.crc = read_switch("ZWARP_CRC", settings.crc);
    settings.markers = read_switch("ZWARP_MARKERS", settings.markers) || early_placement;
    settings.strict = read_switch("ZWARP_STRICT", settings.strict);
    settings.rfc7306 = read_switch("ZWARP_RFC7306", settings.rfc7306);
    settings.peer_timeout = read_peer_timeout(settings.peer_timeout);
    settings.ports = read_ports(settings.ports);
    return settings;
}

zw_mpa_params Settings::wishes() const
{
    zw_mpa_params wishes{};

    wishes.revision = 2;
    wishes.crc = crc;
    wishes.markers = markers;
    wishes.strict = strict;
    wishes.rfc7306 = rfc7306;
    return wishes;
}

} // namespace zwarp::user
