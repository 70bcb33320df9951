// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/doctor/words.h"

#include <algorithm>
#include <charconv>

namespace zwarp::tools::doctor {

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

uint64_t number_in(std::string_view word)
{
    uint64_t number = 0;

    return std::from_chars(word.begin(), word.end(), number).ptr == word.end() ? number : 0;
}

} // namespace zwarp::tools::doctor
