// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/program.h"

#include <elf.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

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

} // namespace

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

std::string find_tool(const std::string &name)
{
    for (const char *folder : {"/usr/sbin/", "/sbin/", "/usr/bin/"}) {
        if (access((folder + name).c_str(), X_OK) == 0)
            return folder + name;
    }
    return find_program(name);
}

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

} // namespace zwarp::tools
