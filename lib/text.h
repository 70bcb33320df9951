// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Settings as people type them.
#pragma once

#include <algorithm>
#include <string_view>

namespace zwarp {

inline std::string_view trim(std::string_view text)
{
    constexpr std::string_view blanks = " \t\r\n";

    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    text.remove_suffix(text.size() - (text.find_last_not_of(blanks) + 1));
    return text;
}

// Takes the first word off a list that commas or blanks divide. It is empty once there is none left.
inline std::string_view take_word(std::string_view &list)
{
    constexpr std::string_view dividers = ", \t\r\n";

    list.remove_prefix(std::min(list.find_first_not_of(dividers), list.size()));

    const std::string_view word(list.begin(), std::ranges::find_first_of(list, dividers));

    list.remove_prefix(word.size());
    return word;
}

// Not strcasecmp: in a Turkish locale, "I" is not the capital of "i".
inline bool spells(std::string_view text, std::string_view word)
{
    return std::ranges::equal(text, word, [](char ours, char lower) {
        return (ours >= 'A' && ours <= 'Z' ? ours - 'A' + 'a' : ours) == lower;
    });
}

} // namespace zwarp
