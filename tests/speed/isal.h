// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <dlfcn.h>

#include <stdexcept>

using IsalCrc = unsigned (*)(unsigned char *, int, unsigned);

// Found at run time, so that the tests build without it.
inline IsalCrc find_isal()
{
    void *library = dlopen("libisal.so.2", RTLD_NOW);
    void *function = library != nullptr ? dlsym(library, "crc32_iscsi") : nullptr;

    if (function == nullptr)
        throw std::runtime_error("cannot find crc32_iscsi in libisal.so.2");
    return reinterpret_cast<IsalCrc>(function);
}
