// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/run.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <sstream>

#include "lib/error.h"
#include "sockets/settings.h"
#include "tools/program.h"

namespace zwarp::tools {
namespace {

namespace fs = std::filesystem;

// From the prefix.
constexpr const char *sockets_path = "lib/libzwarp-sockets.so";

fs::path installed(const char *path)
{
    return prefix() + '/' + path;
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
        checked(after.empty() ? unsetenv(variable) : setenv(variable, after.c_str() + 1, 1));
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

    check_user_settings();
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
    const bool nested = is_under_user_engine();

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

    notice(text("cannot run %s: %s", command[0], strerror(error)));
    return error == ENOENT ? not_found : not_executable;
}

} // namespace zwarp::tools
