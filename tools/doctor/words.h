// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Text as a list of words.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace zwarp::tools::doctor {

using Words = std::vector<std::string>;

// Without the empty ones.
Words split(std::string_view text, std::string_view separators = " \t\n");
std::string join(const Words &words, const char *separator);
// 0 unless the whole word is one.
uint64_t number_in(std::string_view word);

} // namespace zwarp::tools::doctor
