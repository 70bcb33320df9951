// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How to stand in front of a function of the C library's.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <array>

// Only the symbol has the library's name. Its headers would rename some, define others inline, and
// let the compiler assume that no path is null.
#define HOOK(result, name, parameters)                                                                       \
    result hook_##name parameters asm(#name);                                                                \
    result hook_##name parameters

// The function that the hook of this name hides.
#define NEXT(name) reinterpret_cast<decltype(&::name)>(zwarp::user::files::next<#name>())

namespace zwarp::user::files {

template <size_t size>
struct Symbol {
    constexpr Symbol(const char (&name)[size]) { std::copy_n(name, size, text.data()); } // NOLINT

    std::array<char, size> text{};
};

// Unless the engine was preloaded, the C library may come before it.
inline void *find_next(const char *name) noexcept
{
    void *found = dlsym(RTLD_NEXT, name);

    return found != nullptr ? found : dlsym(RTLD_DEFAULT, name);
}

// Looked up as the engine is loaded, since a signal handler may not call dlsym().
template <Symbol name>
inline void *next_address = find_next(name.text.data());

// Other libraries' constructors may come earlier.
template <Symbol name>
void *next()
{
    return next_address<name> != nullptr ? next_address<name> : find_next(name.text.data());
}

} // namespace zwarp::user::files
