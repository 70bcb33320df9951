// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The two engines that can give a program its device: the module, and the user-level one.
#pragma once

#include <dlfcn.h>

#include <string>

#include "lib/error.h"

namespace zwarp::tools {

// A library that is opened at run time, so that the command starts without it.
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

enum class EngineChoice { automatic, user, kernel };

// From the prefix.
constexpr const char *engine_path = "lib/zwarp/libzwarp-user.so";

// The folder above this program's, in the build tree and wherever it is installed.
std::string prefix();

// Inside `zwarp run`, libibverbs is the user-level engine, and that choice stands.
bool is_under_user_engine();

// Whether this user can open a device of the module.
bool has_kernel_device();

// Refuses a setting of the user-level engine that is wrong, with a message that opens with its name.
void check_user_settings();

} // namespace zwarp::tools
