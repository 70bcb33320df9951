// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Text and words. The provider can use only what is inline, since it has no C++ library.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace zwarp {

using Words = std::vector<std::string>;

// One line, of a limited length.
[[gnu::format(printf, 1, 2)]] std::string text(const char *format, ...);

// Without the empty ones.
Words split(std::string_view text, std::string_view separators = " \t\n");
std::string join(const Words &words, const char *separator);

// Nothing unless the word, apart from blanks around it, is a decimal number.
std::optional<uint64_t> parse_number(std::string_view word, uint64_t most = UINT64_MAX);

inline uint64_t number_in(std::string_view word)
{
    return parse_number(word).value_or(0);
}

inline std::string_view trim(std::string_view text)
{
    constexpr std::string_view blanks = " \t\r\n";

    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    text.remove_suffix(text.size() - (text.find_last_not_of(blanks) + 1));
    return text;
}

// Not strcasecmp: in a Turkish locale, "I" is not the capital of "i".
inline bool spells(std::string_view text, std::string_view word)
{
    return std::ranges::equal(text, word, [](char ours, char lower) {
        return (ours >= 'A' && ours <= 'Z' ? ours - 'A' + 'a' : ours) == lower;
    });
}

} // namespace zwarp
