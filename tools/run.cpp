// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/run.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <sstream>

#include "sockets/settings.h"
#include "tools/program.h"
#include "uapi/zwarp_abi.h"
#include "userspace/refusal.h"
#include "userspace/settings.h"

namespace zwarp::tools {
namespace {

namespace fs = std::filesystem;
using user::refuse;
using user::text;

// From the folder above this program's, in the build tree and wherever it is installed.
constexpr const char *engine_path = "lib/zwarp/libzwarp-user.so";
constexpr const char *sockets_path = "lib/libzwarp-sockets.so";

fs::path installed(const char *path)
{
    std::error_code error;

    return fs::read_symlink("/proc/self/exe", error).parent_path().parent_path() / path;
}

// Takes out what an outer `zwarp run` has put in a list of the loader's, and puts `first` in front.
void edit_list(const char *variable, const std::string &first, bool (*is_ours)(const fs::path &))
{
    const char *before = std::getenv(variable);
    std::istringstream entries(before != nullptr && *before != '\0' ? before + std::string(":") : "");
    std::string after = first.empty() ? "" : ':' + first;
    bool changed = !first.empty();

    for (std::string entry; std::getline(entries, entry, ':');) {
        if (is_ours(entry))
            changed = true;
        else
            after += ':' + entry;
    }
    if (changed)
        user::checked(after.empty() ? unsetenv(variable) : setenv(variable, after.c_str() + 1, 1));
}

// LD_PRELOAD is split at spaces too, but a bare name is found by the path.
fs::path preload_entry(const fs::path &library)
{
    return library.native().find(' ') != std::string::npos ? library.filename() : library;
}

// Preloading serves programs that link the libraries, and the path those that open them.
void set_engine(const fs::path &library)
{
    static const fs::path name = fs::path(engine_path).filename();

    edit_list("LD_PRELOAD", preload_entry(library),
              [](const fs::path &entry) { return entry.filename() == name; });
    edit_list("LD_LIBRARY_PATH", library.parent_path(),
              [](const fs::path &entry) { return access((entry / name).c_str(), F_OK) == 0; });
}

template <typename Function>
Function *find(void *library, const char *name)
{
    return reinterpret_cast<Function *>(dlsym(library, name));
}

// A container may show a device in sysfs that it cannot open, so only opening one tells.
bool can_open_kernel_device()
{
    void *library = dlopen("libibverbs.so.1", RTLD_NOW);

    if (library == nullptr)
        return false;

    auto *list = find<decltype(ibv_get_device_list)>(library, "ibv_get_device_list");
    auto *open = find<decltype(ibv_open_device)>(library, "ibv_open_device");
    auto *query = find<decltype(ibv_query_device)>(library, "ibv_query_device");

    for (ibv_device **device = list(nullptr); device != nullptr && *device != nullptr; device++) {
        ibv_context *context = open(*device);
        ibv_device_attr attr{};

        if (context != nullptr && context->cmd_fd >= 0 && query(context, &attr) == 0 &&
            attr.vendor_part_id == ZW_DRIVER_ID)
            return true;
    }
    return false;
}

// In a child, which takes the library's warnings and descriptors with it.
bool has_kernel_device()
{
    std::array<int, 2> ends{};
    char found = 0;

    if (access("/sys/module/zwarp", F_OK) != 0)
        return false;
    user::checked(pipe(ends.data()));

    const pid_t child = user::checked(fork());

    if (child == 0) {
        close(STDERR_FILENO);
        _exit(can_open_kernel_device() && write(ends[1], "y", 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    close(ends[1]);
    // Not by its status, which is lost if SIGCHLD is ignored.
    (void)!read(ends[0], &found, 1);
    close(ends[0]);
    waitpid(child, nullptr, 0);
    return found != 0;
}

void check_settings()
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

void check_loadable(const fs::path &library, const char *what, const std::string &program, const char *advice)
{
    const std::string obstacle = obstacle_to_preloading(find_program(program));

    if (access(library.c_str(), R_OK) != 0)
        refuse(errno, text("cannot read %s, %s: %s", what, library.c_str(), strerror(errno)));
    if (library.native().find_first_of(":;$") != std::string::npos)
        refuse(EINVAL, text("the loader cannot take a path with ':', ';' or '$'; move %s", library.c_str()));
    if (!obstacle.empty())
        refuse(ENOEXEC, text("%s, so %s cannot be loaded into it; %s", obstacle.c_str(), what, advice));
}

void prepare_user_engine(const std::string &program)
{
    const fs::path library = installed(engine_path);

    check_settings();
    check_loadable(library, "the user-level engine", program, "it needs the kernel module");
    set_engine(library);
}

void prepare_sockets(const std::string &program)
{
    static const fs::path name = fs::path(sockets_path).filename();
    const fs::path library = installed(sockets_path);

    sockets::Settings::read();
    check_loadable(library, "the sockets layer", program, "run it without --sockets");
    edit_list("LD_PRELOAD", preload_entry(library),
              [](const fs::path &entry) { return entry.filename() == name; });
    if (preload_entry(library) == name)
        edit_list("LD_LIBRARY_PATH", library.parent_path(), [](const fs::path &) { return false; });
}

} // namespace

int run(EngineChoice choice, bool with_sockets, char **command)
{
    constexpr int not_executable = 126, not_found = 127;
    // Inside another `zwarp run`, libibverbs is the engine, and that choice stands.
    const bool nested = dlsym(RTLD_DEFAULT, "ibv_get_device_list") != nullptr;

    if (choice == EngineChoice::kernel) {
        set_engine({});
        if (!nested && !has_kernel_device())
            refuse(ENODEV,
                   "there is no zwarp device that this user can open; load the module, or use --engine user");
    } else if (choice == EngineChoice::user || nested || !has_kernel_device()) {
        prepare_user_engine(command[0]);
    }
    if (with_sockets)
        prepare_sockets(command[0]);
    execvp(command[0], command);

    const int error = errno;

    user::notice(text("cannot run %s: %s", command[0], strerror(error)));
    return error == ENOENT ? not_found : not_executable;
}

} // namespace zwarp::tools
