// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How a case fails, and how it waits.
#pragma once

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>

namespace verbs_test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Only a failing case waits this long, so a loaded machine cannot fail one.
constexpr std::chrono::seconds patience = 90s;
// How long something that must not happen is given to show itself.
constexpr auto moment = 40ms;

template <typename... Parts>
std::string text(const Parts &...parts)
{
    std::ostringstream out;
    (out << ... << parts);
    return out.str();
}

template <typename... Parts>
[[noreturn]] void fail(const Parts &...why)
{
    throw std::runtime_error(text(why...));
}

template <typename... Parts>
void require(bool condition, const Parts &...why)
{
    if (!condition)
        fail(why...);
}

// Verbs return an error number, of either sign; librdmacm and the C library return -1.
inline void succeed(int result, const char *call)
{
    if (result != 0)
        throw std::system_error(result == -1 ? errno : std::abs(result), std::generic_category(), call);
}

inline void expect_error(int result, int wanted, const std::string &what)
{
    const int error = result == -1 ? errno : std::abs(result);

    require(error == wanted, what, " should give '", std::generic_category().message(wanted), "', not '",
            std::generic_category().message(error), "'");
}

template <typename T>
T *created(T *object, const char *call)
{
    succeed(object != nullptr ? 0 : -1, call);
    return object;
}

// Spins at first, to act the moment something happens, and then naps.
template <typename Condition>
bool happens_within(std::chrono::milliseconds limit, Condition done)
{
    const auto start = Clock::now();

    while (!done()) {
        const auto waited = Clock::now() - start;

        if (waited > limit)
            return done();
        if (waited > 2ms)
            std::this_thread::sleep_for(waited > 100ms ? 5ms : 500us);
    }
    return true;
}

template <typename Condition>
void await(const char *what, Condition done)
{
    require(happens_within(patience, done), "gave up waiting for ", what);
}

// Names the step of a long case that failed.
template <typename Step>
void during(const std::string &name, const Step &step)
{
    try {
        step();
    } catch (const std::exception &error) {
        fail(name, ": ", error.what());
    }
}

} // namespace verbs_test
