// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Work that is done in another process, within a time limit.
#pragma once

#include <functional>

#include "lib/text.h"
#include "tools/doctor/stream.h"

namespace zwarp::tools::doctor {

// Runs a function in a process of its own, where a library may print, hang or crash.
class Child {
public:
    // What it prints comes here, and so does the reason of a Refusal.
    explicit Child(const std::function<void()> &work);
    Child(const Child &) = delete;
    ~Child();

    std::optional<std::string> read(const Deadline &deadline) { return output_.read(deadline); }

private:
    Lines output_;
    pid_t pid_;
};

struct Outcome {
    bool succeeded = false; // the function returned
    Words output;
};

Outcome attempt(const std::function<void()> &work, double seconds = 60);
// All that a tool prints; nothing if there is no such tool.
Words output_of(const Words &command);

} // namespace zwarp::tools::doctor
