// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A program that opens libibverbs or librdmacm gets the engine, by whatever path it asks.
//
// The C library takes the caller's RUNPATH, $ORIGIN and namespace from the return address. So each
// hook ends in a jump to it, which compilers make for these processors.
#if defined(__x86_64__) || defined(__aarch64__)

#include <atomic>
#include <string_view>

#include "userspace/base/hook.h"

namespace zwarp::user {
namespace {

// Not inlined, since a frame with variables in memory may rule the jump out.
[[gnu::noinline]] const char *redirected(const char *path)
{
    std::string_view name = path != nullptr ? path : "";

    name.remove_prefix(name.rfind('/') + 1);
    for (const std::string_view library : {"libibverbs.so", "librdmacm.so"}) {
        // The loader knows the engine by its soname, and looks no further.
        if (name.starts_with(library) &&
            name.find_first_not_of(".0123456789", library.size()) == std::string_view::npos)
            return "libibverbs.so.1";
    }
    return path;
}

// It takes no lock: the caller may be a library's constructor, which holds the loader's.
template <typename Function>
[[gnu::noinline]] Function hidden(std::atomic<Function> &known, const char *name)
{
    if (known.load(std::memory_order_relaxed) == nullptr)
        known.store(reinterpret_cast<Function>(find_next(name)), std::memory_order_relaxed);
    return known.load(std::memory_order_relaxed);
}

} // namespace

extern "C" {

void *dlopen(const char *path, int flags) noexcept
{
    static constinit std::atomic<void *(*)(const char *, int) noexcept> known;

    return hidden(known, "dlopen")(redirected(path), flags);
}

void *dlmopen(Lmid_t space, const char *path, int flags) noexcept
{
    static constinit std::atomic<void *(*)(Lmid_t, const char *, int) noexcept> known;

    return hidden(known, "dlmopen")(space, redirected(path), flags);
}

} // extern "C"

} // namespace zwarp::user

#endif
