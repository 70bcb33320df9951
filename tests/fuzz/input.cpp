// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/fuzz/input.h"

#include <algorithm>

#include <gtest/gtest.h>

namespace zwarp::model {

u64 Input::number(size_t bytes)
{
    u64 value = 0;

    for (const u8 byte : this->bytes(bytes))
        value = value << 8 | byte;
    return value;
}

u32 Input::size(u32 bits)
{
    const u32 magnitude = 1 + below(bits);

    return number((magnitude + 7) / 8) % (u64{1} << magnitude);
}

View Input::bytes(size_t most)
{
    const View taken = rest_.first(std::min(most, rest_.size()));

    rest_ = rest_.subspan(taken.size());
    return taken;
}

} // namespace zwarp::model

// The unit tests' helpers report to GoogleTest. Nobody catches what it throws, so libFuzzer sees an abort.
extern "C" int LLVMFuzzerInitialize(int *, char ***)
{
    GTEST_FLAG_SET(throw_on_failure, true);
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
    zwarp::model::Input input(data, size);

    zwarp::model::fuzz(input);
    return 0;
}
