// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What zwarp tells the tools that check a program, so that they see it as they would see an adapter.
// None of them is needed to build or to run. Without one, each call here costs a few cycles.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier): a sanitizer's run-time library has them
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void *address);
[[gnu::weak, gnu::visibility("default")]] void __tsan_release(void *address);
// These two cover reads as well.
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesBegin(const char *file, int line);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesEnd(const char *file, int line);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreSyncBegin(const char *file, int line);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreSyncEnd(const char *file, int line);
[[gnu::weak, gnu::visibility("default")]] void __lsan_register_root_region(const void *start, size_t size);
}
// NOLINTEND(bugprone-reserved-identifier)

// ThreadSanitizer sees our calls of the C library, such as memcpy(), but none of our atomics.
namespace zwarp::tsan {

// When zwarp itself is built for it, it is to see what really happens.
static inline bool is_watching()
{
#ifdef __SANITIZE_THREAD__
    return false;
#else
    return __builtin_expect(__tsan_acquire != nullptr, 0) != 0;
#endif
}

// Whatever leads to a completion or an event may have gone through any QP, and other processes.
// So all share one order, as all sockets do for ThreadSanitizer.
inline char wire;

static inline void release(void *order)
{
    if (is_watching())
        __tsan_release(order);
}

static inline void acquire(void *order)
{
    if (is_watching())
        __tsan_acquire(order);
}

static inline void hide_accesses(bool hidden)
{
    if (is_watching())
        (hidden ? AnnotateIgnoreWritesBegin : AnnotateIgnoreWritesEnd)(__FILE__, __LINE__);
}

static inline void hide_ordering(bool hidden)
{
    if (is_watching())
        (hidden ? AnnotateIgnoreSyncBegin : AnnotateIgnoreSyncEnd)(__FILE__, __LINE__);
}

} // namespace zwarp::tsan

namespace zwarp::lsan {

// LeakSanitizer does not look for pointers in mappings unless it is told to.
inline void search(const void *start, size_t size)
{
    if (__lsan_register_root_region != nullptr)
        __lsan_register_root_region(start, size);
}

} // namespace zwarp::lsan

namespace zwarp::valgrind {

enum Request : uint32_t { running = 0x1001, allocated = 0x1301, freed = 0x1302, define = 0x4d43000b };

// Its client request: rotations that add up to nothing. A real processor leaves the answer at 0.
inline uintptr_t ask(Request request, const void *start = nullptr, size_t size = 0)
{
    [[maybe_unused]] const std::array<uintptr_t, 6> words{request, reinterpret_cast<uintptr_t>(start), size};
    uintptr_t answer = 0;

#if defined(__x86_64__)
    asm volatile("rol $3, %%rdi; rol $13, %%rdi; rol $61, %%rdi; rol $51, %%rdi; xchg %%rbx, %%rbx"
                 : "+d"(answer)
                 : "a"(words.data())
                 : "cc", "memory");
#elif defined(__aarch64__)
    asm volatile("mov x3, %0; mov x4, %1; ror x12, x12, 3; ror x12, x12, 13; ror x12, x12, 51;"
                 "ror x12, x12, 61; orr x10, x10, x10; mov %0, x3"
                 : "+r"(answer)
                 : "r"(words.data())
                 : "x3", "x4", "memory");
#endif
    return answer;
}

inline bool is_watching()
{
    return ask(running) != 0;
}

// For our copy of bytes that the program sends. An adapter takes them whether or not they are initialised.
inline void take_as_defined(const void *start, size_t size)
{
    ask(define, start, size);
}

} // namespace zwarp::valgrind
