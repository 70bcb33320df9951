// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A library that is opened at run time, so that the command starts without it.
#pragma once

#include <dlfcn.h>

#include <string>

#include "lib/error.h"

namespace zwarp::tools {

// It stays loaded, and may start threads: open one only in a child process.
class Library {
public:
    explicit Library(const std::string &name) : handle_(dlopen(name.c_str(), RTLD_NOW))
    {
        if (handle_ == nullptr)
            refuse(ENOENT, dlerror());
    }

    template <typename Function>
    Function *find(const char *name) const
    {
        void *function = dlsym(handle_, name);

        if (function == nullptr)
            refuse(ENOENT, dlerror());
        return reinterpret_cast<Function *>(function);
    }

private:
    void *handle_;
};

#define FUNCTION_IN(library, name) (library).find<decltype(name)>(#name)

} // namespace zwarp::tools
