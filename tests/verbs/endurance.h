// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The modes for long runs and large numbers. Each reaches both hosts by itself.
#pragma once

#include "link.h"

namespace verbs_test {

// The words are "soak", the seconds to run, the longest life of a process in seconds, and a seed.
void run_soak(const Options &options, const std::vector<std::string> &words);
void run_crowd(const Options &options);

} // namespace verbs_test
