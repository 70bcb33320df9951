// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/env.h"

#include <array>

namespace zwarp {

bool Setting::flag(bool usual) const
{
    const auto is_value = [this](const char *word) { return is(word); };

    if (value_.empty())
        return usual;
    if (std::ranges::any_of(std::array{"1", "y", "yes", "on", "true"}, is_value))
        return true;
    if (std::ranges::none_of(std::array{"0", "n", "no", "off", "false"}, is_value))
        refuse("0 or 1");
    return false;
}

uint64_t Setting::number(uint64_t usual, uint64_t least, uint64_t most, const char *advice,
                         std::initializer_list<Unit> units) const
{
    const size_t digits = std::min(value_.find_first_not_of("0123456789"), value_.size());
    const std::string_view suffix = trim(value_.substr(digits));
    const auto *unit =
        std::ranges::find_if(units, [=](const Unit &each) { return spells(suffix, each.name); });
    const uint64_t factor = unit != units.end() ? unit->factor : 1;
    const auto count = parse_number(value_.substr(0, digits), most / factor);

    if (value_.empty())
        return usual;
    if (!count || *count * factor < least || (unit == units.end() && !suffix.empty()))
        refuse(advice);
    return *count * factor;
}

void Setting::refuse(const char *advice) const
{
    zwarp::refuse(EINVAL, text("%s is \"%.40s\"; give %s", name_, std::string(value_).c_str(), advice));
}

void Setting::refuse_word(const std::string &word, const char *advice) const
{
    zwarp::refuse(EINVAL, text("%s has \"%.60s\"; give %s", name_, word.c_str(), advice));
}

} // namespace zwarp
