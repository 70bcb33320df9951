// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the checks have found, and how that is written for people, programs and shells.
#pragma once

#include <string>
#include <vector>

namespace zwarp::tools::doctor {

struct Step {
    std::string command;
    bool root = true;
    bool on_peer = false;
    std::string needs{}; // a shell variable that the user has to set
};

using Fix = std::vector<Step>;

enum class State { ok, warning, fault };

struct Finding {
    State state;
    std::string id;
    std::string message;
    Fix fix{};
    std::string note{};
};

class Report {
public:
    void add(Finding finding) { findings_.push_back(std::move(finding)); }
    void pass(const char *id, const std::string &message) { add({State::ok, id, message}); }
    void fault(const char *id, const std::string &message, const Fix &fix = {}, const std::string &note = "")
    {
        add({State::fault, id, message, fix, note});
    }

    void turn_faults_into_warnings();

    [[nodiscard]] bool has_fault() const;
    [[nodiscard]] bool has_passed(std::string_view id) const;
    // Returns the exit status.
    int print(bool as_json) const;

private:
    std::vector<Finding> findings_;
};

// Writes to standard output, and returns the exit status for success.
int show(const std::string &output);

// One word for a POSIX shell. It is printable UTF-8, apart from any newline, whatever the bytes.
std::string quote(std::string_view word);

} // namespace zwarp::tools::doctor
