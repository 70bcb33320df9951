// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Has the kernel fail an allocation.
#pragma once

#include <array>
#include <fstream>
#include <functional>

#include <fcntl.h>

#include "check.h"
#include "owned.h"

namespace verbs_test {

// A number in /proc or debugfs. It stays open, since opening allocates.
class Knob {
public:
    explicit Knob(const std::string &path) : file_(open(path.c_str(), O_RDWR | O_CLOEXEC))
    {
        require(file_.get() >= 0, "cannot open ", path);
    }

    void set(std::size_t value) const
    {
        const std::string digits = std::to_string(value);

        succeed(write(file_.get(), digits.data(), digits.size()) < 0 ? -1 : 0, "setting a fault");
    }

    [[nodiscard]] std::size_t get() const
    {
        std::array<char, 32> digits{};

        succeed(pread(file_.get(), digits.data(), digits.size() - 1, 0) < 0 ? -1 : 0, "reading a fault");
        return std::stoul(digits.data());
    }

private:
    Descriptor file_;
};

// Fails the nth allocation that this thread makes in one call.
class Fault {
public:
    explicit Fault(std::size_t nth) : nth_(nth) {}

    // Returns whether the call worked.
    bool inflict(const std::function<void()> &call)
    {
        std::string error;

        countdown_.set(nth_);
        try {
            call();
        } catch (const std::system_error &refusal) {
            error = refusal.what();
        }
        struck = countdown_.get() == 0;
        countdown_.set(0);
        require(struck || error.empty(), error);
        refused = !error.empty();
        return !refused;
    }

    void inflict_and_repeat(const std::function<void()> &call)
    {
        if (!inflict(call))
            during("a clean attempt", call);
    }

    bool struck = false;
    bool refused = false;

private:
    Knob countdown_{"/proc/thread-self/fail-nth"};
    std::size_t nth_;
};

// Fails the nth allocation of one kind that passes the kernel's stack filter, in any context.
class SharedFault {
public:
    explicit SharedFault(const std::string &kind)
        : folder_("/sys/kernel/debug/" + kind), probability_(folder_ + "/probability")
    {
    }

    ~SharedFault() { std::ofstream(folder_ + "/probability") << 0; }
    SharedFault(const SharedFault &) = delete;
    SharedFault &operator=(const SharedFault &) = delete;

    // The kernel's count of allocations cannot be reset. But it stops at a failure, and so
    // equals the last interval, provided that each fault is left until it has struck.
    void prepare(std::size_t nth) const
    {
        const std::size_t last = setting("/interval");

        Knob(folder_ + "/interval").set((last > 1 ? last : 0) + nth);
        Knob(folder_ + "/times").set(1);
    }

    void enable(bool on) const { probability_.set(on ? 100 : 0); }
    [[nodiscard]] bool struck() const { return setting("/times") == 0; }

private:
    // Files in debugfs cannot seek, so Knob cannot read them.
    [[nodiscard]] long setting(const char *name) const
    {
        std::ifstream file(folder_ + name);
        std::string digits;

        require(static_cast<bool>(file >> digits), "cannot read ", folder_, name);
        return std::stol(digits);
    }

    std::string folder_;
    Knob probability_;
};

} // namespace verbs_test
