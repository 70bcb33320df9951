// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/mem/patch.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <initializer_list>

#include "userspace/mem/protection.h"

namespace zwarp::user {
namespace {

template <typename Code>
bool overwrite(void *entry, const Code &code)
{
    char *start = static_cast<char *>(entry);

    if (!force_write(reinterpret_cast<uintptr_t>(entry), &code, sizeof(code), PROT_READ | PROT_EXEC))
        return false;
    __builtin___clear_cache(start, start + sizeof(code));
    return true;
}

// Each processor's divert() steps over the landing pad for indirect calls. It leaves a debugger's
// breakpoint or another library's jump in place, since its owner will put the old bytes back. The
// jump still leads to us, through syscall(), but the breakpoint does not. And it prefers one short
// instruction, since another thread may be in the function.
#if defined(__x86_64__)

bool starts_with(const uint8_t *code, std::initializer_list<uint8_t> bytes)
{
    return std::equal(bytes.begin(), bytes.end(), code);
}

bool divert(void *function, uintptr_t target)
{
    struct [[gnu::packed]] NearJump {
        uint8_t opcode = 0xe9;
        int32_t distance = 0;
    };
    struct [[gnu::packed]] FarJump {
        uint8_t opcode[6] = {0xff, 0x25}; // jmp *0(%rip)
        uint64_t target = 0;
    };
    auto *entry = static_cast<uint8_t *>(function);

    if (starts_with(entry, {0xf3, 0x0f, 0x1e, 0xfa})) // endbr64
        entry += 4;
    if (*entry == 0xcc) // int3
        return false;
    // Two kinds of jmp; movabs to %rax or %r11, ahead of a jmp
    if (*entry == 0xe9 || starts_with(entry, {0xff, 0x25}) || starts_with(entry, {0x48, 0xb8}) ||
        starts_with(entry, {0x49, 0xbb}))
        return true;

    const auto distance =
        static_cast<int64_t>(target - reinterpret_cast<uintptr_t>(entry) - sizeof(NearJump));

    if (distance == static_cast<int32_t>(distance))
        return overwrite(entry, NearJump{.distance = static_cast<int32_t>(distance)});
    return overwrite(entry, FarJump{.target = target});
}

#elif defined(__aarch64__)

bool divert(void *function, uintptr_t target)
{
    constexpr uint32_t bti_c = 0xd503245f, brk = 0xd4200000, b = 0x14000000, br = 0xd61f0000;
    constexpr uint32_t ldr_x16_after_next = 0x58000050, br_x16 = br | 16 << 5, b_operand = 0x03ffffff;
    constexpr int64_t b_reach = 128 << 20;
    auto *entry = static_cast<uint32_t *>(function);

    if (*entry == bti_c)
        entry++;
    if ((*entry & 0xffe0001f) == brk)
        return false;
    // A far jump loads its register with up to four instructions.
    if ((*entry & ~b_operand) == b ||
        std::any_of(entry, entry + 5, [](uint32_t each) { return (each & 0xfffffc1f) == br; }))
        return true;

    const auto distance = static_cast<int64_t>(target - reinterpret_cast<uintptr_t>(entry));

    if (distance >= -b_reach && distance < b_reach)
        return overwrite(entry, b | (static_cast<uint32_t>(distance >> 2) & b_operand));
    return overwrite(entry, std::array{ldr_x16_after_next, br_x16, static_cast<uint32_t>(target),
                                       static_cast<uint32_t>(target >> 32)});
}

#else

bool divert(void * /*function*/, uintptr_t /*target*/)
{
    return false;
}

#endif

} // namespace

bool patch_libc(const char *name, const void *replacement)
{
    static void *const libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);

    if (libc == nullptr)
        return false;

    void *function = dlsym(libc, name);

    return function == nullptr || divert(function, reinterpret_cast<uintptr_t>(replacement));
}

} // namespace zwarp::user
