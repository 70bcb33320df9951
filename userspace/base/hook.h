// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How to stand in front of a function of the C library's.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <string_view>

// Only the symbol has the library's name. Its headers would rename some, define others inline, and
// let the compiler assume that no path is null.
#define HOOK(result, name, parameters)                                                                       \
    result hook_##name parameters asm(#name);                                                                \
    result hook_##name parameters

// The function that the hook of this name hides.
#define NEXT(name) reinterpret_cast<decltype(&::name)>(zwarp::user::next<#name>())

namespace zwarp::user {

template <size_t size>
struct Symbol {
    constexpr Symbol(const char (&name)[size]) { std::copy_n(name, size, text.data()); } // NOLINT

    std::array<char, size> text{};
};

// Before glibc 2.36, RTLD_NEXT gives the oldest version, and these have since learnt more.
inline void *in_present_version(void *found, const char *name) noexcept
{
#ifdef __x86_64__
    constexpr const char *first = "GLIBC_2.2.5";
    constexpr std::array<std::pair<std::string_view, const char *>, 3> versions{
        {{"glob", "GLIBC_2.27"}, {"nftw", "GLIBC_2.3.3"}, {"realpath", "GLIBC_2.3"}}};
#else
    constexpr const char *first = "GLIBC_2.17";
    constexpr std::array<std::pair<std::string_view, const char *>, 1> versions{{{"glob", "GLIBC_2.27"}}};
#endif

    for (const auto &[start, present] : versions) {
        if (std::string_view(name).starts_with(start) && found == dlvsym(RTLD_NEXT, name, first))
            return dlvsym(RTLD_NEXT, name, present);
    }
    return found;
}

// Unless the engine was preloaded, the C library may come before it.
inline void *find_next(const char *name) noexcept
{
    void *found = dlsym(RTLD_NEXT, name);

    return found != nullptr ? in_present_version(found, name) : dlsym(RTLD_DEFAULT, name);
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

} // namespace zwarp::user
