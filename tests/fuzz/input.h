// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <initializer_list>

#include "tests/core/host/base.h"

namespace zwarp::model {

// A fuzzer's input as a run of choices. Past its end, every byte is 0.
class Input {
public:
    Input(const u8 *data, size_t size) : rest_(data, size) {}

    bool empty() const { return rest_.empty(); }
    u64 number(size_t bytes);
    u8 byte() { return number(1); }
    bool flag() { return byte() & 1; }
    // Seldom true for random bytes, so that most inputs get far.
    bool rarely() { return byte() >= 248; }
    u32 below(u32 limit) { return number(limit > 256 ? 2 : 1) % limit; }
    // Below 2^bits, with every order of magnitude as likely as another.
    u32 size(u32 bits);
    // Fewer if the input ends.
    View bytes(size_t most);

    template <typename T>
    T one_of(std::initializer_list<T> choices)
    {
        return choices.begin()[below(choices.size())];
    }

private:
    View rest_;
};

// Each target defines this. A breach of a rule, or a failed expectation, ends the program.
void fuzz(Input &input);

} // namespace zwarp::model
