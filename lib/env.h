// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A setting in the environment, as people type it. Blanks around it and the case of words do not matter.
#pragma once

#include <cstdlib>

#include "lib/error.h"

namespace zwarp {

// What does not parse is refused with a message that opens with the name, and ends with the advice.
class Setting {
public:
    explicit Setting(const char *name) : Setting(name, secure_getenv(name)) {}
    Setting(const char *name, const char *value)
        : name_(name), value_(trim(value != nullptr ? value : "")), is_set_(value != nullptr)
    {
    }

    [[nodiscard]] bool is_set() const { return is_set_; }
    [[nodiscard]] std::string_view value() const { return value_; }
    [[nodiscard]] bool is(std::string_view word) const { return spells(value_, word); }
    // Empty, too, if it holds the word by which the manual gives its default.
    [[nodiscard]] std::string_view unless(std::string_view usual) const { return is(usual) ? "" : value_; }
    [[nodiscard]] Words list() const { return split(value_, ", \t\r\n"); }

    struct Unit {
        std::string_view name;
        uint64_t factor;
    };

    // These two give the usual value for an empty setting.
    [[nodiscard]] bool flag(bool usual) const;
    [[nodiscard]] uint64_t number(uint64_t usual, uint64_t least, uint64_t most, const char *advice,
                                  std::initializer_list<Unit> units = {}) const;

    [[noreturn]] void refuse(const char *advice) const;
    [[noreturn]] void refuse_word(const std::string &word, const char *advice) const;

private:
    const char *name_;
    std::string_view value_;
    bool is_set_;
};

} // namespace zwarp
