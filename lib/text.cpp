// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/text.h"

#include <array>
#include <charconv>
#include <cstdarg>
#include <cstdio>

namespace zwarp {

std::string text(const char *format, ...)
{
    std::array<char, 1024> line{};
    va_list arguments;

    va_start(arguments, format);
    (void)std::vsnprintf(line.data(), line.size(), format, arguments);
    va_end(arguments);

    std::string result = line.data();

    // Whatever a user's text holds, a message is one line.
    std::replace_if(
        result.begin(), result.end(), [](unsigned char letter) { return letter < ' '; }, '?');
    return result;
}

Words split(std::string_view text, std::string_view separators)
{
    Words words;

    while (!text.empty()) {
        const size_t end = std::min(text.find_first_of(separators), text.size());

        if (end != 0)
            words.emplace_back(text.substr(0, end));
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return words;
}

std::string join(const Words &words, const char *separator)
{
    std::string all;

    for (const std::string &word : words)
        all.append(all.empty() ? "" : separator).append(word);
    return all;
}

std::optional<uint64_t> parse_number(std::string_view word, uint64_t most)
{
    uint64_t number = 0;

    word = trim(word);

    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);

    return error == std::errc{} && end == word.end() && number <= most ? std::optional(number) : std::nullopt;
}

} // namespace zwarp
