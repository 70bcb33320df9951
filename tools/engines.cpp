// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/engines.h"

#include <infiniband/verbs.h>
#include <net/if.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "lib/files.h"
#include "lib/settings.h"
#include "uapi/zwarp_abi.h"

namespace zwarp::tools {
namespace {

// A container may show a device in sysfs that it cannot open, so only opening one tells.
bool can_open_kernel_device()
{
    const Library verbs("libibverbs.so.1");

    for (ibv_device **device = FUNCTION_IN(verbs, ibv_get_device_list)(nullptr);
         device != nullptr && *device != nullptr; device++) {
        ibv_context *context = FUNCTION_IN(verbs, ibv_open_device)(*device);
        ibv_device_attr attr{};

        if (context != nullptr && context->cmd_fd >= 0 &&
            FUNCTION_IN(verbs, ibv_query_device)(context, &attr) == 0 && attr.vendor_part_id == ZW_DRIVER_ID)
            return true;
    }
    return false;
}

} // namespace

std::string prefix()
{
    std::error_code unused;

    return folder_of(folder_of(std::filesystem::read_symlink("/proc/self/exe", unused)));
}

bool is_under_user_engine()
{
    return dlsym(RTLD_DEFAULT, "ibv_get_device_list") != nullptr;
}

// In a child, which takes the library's warnings and descriptors with it.
bool has_kernel_device()
{
    std::array<int, 2> ends{};
    char found = 0;

    if (!exists("/sys/module/zwarp"))
        return false;
    checked(pipe(ends.data()));

    const pid_t child = checked(fork());

    if (child == 0) {
        close(STDERR_FILENO);
        _exit(error_of([&] {
            if (can_open_kernel_device())
                checked(static_cast<int>(write(ends[1], "y", 1)));
        }));
    }
    close(ends[1]);
    // Not by its status, which is lost if SIGCHLD is ignored.
    (void)!read(ends[0], &found, 1);
    close(ends[0]);
    waitpid(child, nullptr, 0);
    return found != 0;
}

void check_user_settings()
{
    const auto settings = user::Settings::read();
    const std::string &folder = settings.counters_folder;

    for (const std::string &name : settings.netdevs) {
        if (if_nametoindex(name.c_str()) == 0)
            refuse(ENODEV,
                   text("ZWARP_NETDEV names \"%.40s\", but there is no such interface", name.c_str()));
    }
    if (!folder.empty() && access((folder + "/.").c_str(), W_OK) != 0)
        refuse(errno,
               text("ZWARP_COUNTERS names %s, which is no folder that can be written", folder.c_str()));
}

} // namespace zwarp::tools
