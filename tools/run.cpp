// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/run.h"

#include <elf.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "lib/files.h"
#include "sockets/settings.h"

// The linker's name for this program's own header.
extern "C" const ElfW(Ehdr) __ehdr_start;

namespace zwarp::tools {
namespace {

template <typename Record>
bool read_at(std::ifstream &file, size_t offset, Record &record)
{
    return static_cast<bool>(file.seekg(static_cast<std::streamoff>(offset))
                                 .read(reinterpret_cast<char *>(&record), sizeof(record)));
}

// The loader ignores its environment when a program gains privileges.
std::string privilege_of(const std::string &path)
{
    struct stat file {};
    struct statvfs mount {};

    if (stat(path.c_str(), &file) != 0 || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 ||
        (statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOSUID) != 0))
        return "";
    if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid())
        return "is setuid";
    if ((file.st_mode & S_ISGID) != 0 && (file.st_mode & S_IXGRP) != 0 && file.st_gid != getgid())
        return "is setgid";
    if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0)
        return "has file capabilities";
    return "";
}

// The loader has none either, and can be run with a program as its argument.
bool is_loader(std::ifstream &file, const ElfW(Phdr) & dynamic)
{
    ElfW(Dyn) entry{};

    for (size_t at = 0; at < dynamic.p_filesz && read_at(file, dynamic.p_offset + at, entry);
         at += sizeof(entry)) {
        if (entry.d_tag == DT_SONAME)
            return true;
    }
    return false;
}

std::string obstacle_in_elf(std::ifstream &file, const ElfW(Ehdr) & header)
{
    ElfW(Phdr) segment{};

    if (header.e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
        header.e_machine != __ehdr_start.e_machine)
        return "is for another architecture";
    for (size_t i = 0; i < header.e_phnum && read_at(file, header.e_phoff + i * header.e_phentsize, segment);
         i++) {
        if (segment.p_type == PT_INTERP || (segment.p_type == PT_DYNAMIC && is_loader(file, segment)))
            return "";
    }
    return "is statically linked";
}

// The file that execvp() would run for this name, or "" if there is none.
std::string find_program(const std::string &name)
{
    const char *setting = std::getenv("PATH");
    std::istringstream folders(std::string(setting != nullptr ? setting : "/bin:/usr/bin") + ':');

    if (name.find('/') != std::string::npos)
        return name;
    for (std::string path; std::getline(folders, path, ':');) {
        struct stat file {};

        path += path.empty() ? name : '/' + name;
        if (stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode) && access(path.c_str(), X_OK) == 0)
            return path;
    }
    return "";
}

// Why the loader would not put our library into that program, or "" if it would.
// For a script, this is about its interpreter.
std::string obstacle_to_preloading(const std::string &path)
{
    constexpr int most_interpreters = 5;
    std::string program = path;

    for (int depth = 0; depth < most_interpreters && access(program.c_str(), X_OK) == 0; depth++) {
        std::ifstream file(program, std::ios::binary);
        ElfW(Ehdr) header{};
        std::string obstacle;

        if (file.get() == '#' && file.get() == '!') {
            file >> program;
            continue;
        }
        obstacle = privilege_of(program);
        if (obstacle.empty() && read_at(file, 0, header) && std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0)
            obstacle = obstacle_in_elf(file, header);
        return obstacle.empty() ? obstacle : program.append(" ").append(obstacle);
    }
    return "";
}

namespace fs = std::filesystem;

// From the prefix.
constexpr const char *sockets_path = "lib/libzwarp-sockets.so";
constexpr const char *rdmacm_path = "lib/zwarp/libzwarp-rdmacm.so";

fs::path installed(const char *path)
{
    return prefix() + '/' + path;
}

// Takes out what an outer `zwarp run` has put in a list of the loader's, and puts `first` in front.
void edit_list(const char *variable, const std::string &first, auto is_ours)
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

void preload(const fs::path &library, const char *path)
{
    edit_list("LD_PRELOAD", preload_entry(library),
              [=](const fs::path &entry) { return entry.filename() == name_of(path); });
}

// Preloading serves programs that link or open the libraries, and the path those that look for them.
void set_engine(const fs::path &library)
{
    preload(library.empty() ? library : installed(rdmacm_path), rdmacm_path);
    preload(library, engine_path);
    edit_list("LD_LIBRARY_PATH", library.parent_path(),
              [](const fs::path &entry) { return exists(entry / name_of(engine_path)); });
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
    for (const fs::path &part : {library, installed(rdmacm_path)})
        check_loadable(part, "the user-level engine", program, "it needs the kernel module");
    set_engine(library);
}

void prepare_sockets(const std::string &program)
{
    const fs::path library = installed(sockets_path);

    sockets::Settings::read();
    check_loadable(library, "the sockets layer", program, "run it without --sockets");
    preload(library, sockets_path);
    if (preload_entry(library) != library)
        edit_list("LD_LIBRARY_PATH", library.parent_path(), [](const fs::path &) { return false; });
}

} // namespace

std::string find_tool(const std::string &name)
{
    for (const char *folder : {"/usr/sbin/", "/sbin/", "/usr/bin/"}) {
        if (access((folder + name).c_str(), X_OK) == 0)
            return folder + name;
    }
    return find_program(name);
}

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
