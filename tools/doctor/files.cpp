// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/doctor/files.h"

#include <dirent.h>
#include <fcntl.h>

#include <array>

#include "tools/doctor/stream.h"
#include "tools/program.h"

namespace zwarp::tools::doctor {
namespace {

constexpr size_t largest_file = 64 << 20;

} // namespace

bool exists(const std::string &path)
{
    return access(path.c_str(), F_OK) == 0;
}

std::string read_file(const std::string &path)
{
    const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    std::array<char, 65536> piece{};
    std::string content;
    ssize_t size = 0;

    while (content.size() < largest_file && (size = read(file.fd(), piece.data(), piece.size())) > 0)
        content.append(piece.data(), size);
    return content;
}

Words paths_in(const std::string &folder, std::string_view start)
{
    dirent **entries = nullptr;
    const int count = scandir(folder.c_str(), &entries, nullptr, versionsort);
    Words paths;

    for (int i = 0; i < count; i++) {
        const std::string_view name = entries[i]->d_name;

        if (name.starts_with(start) && name != "." && name != "..")
            paths.push_back(folder + '/' + entries[i]->d_name);
        std::free(entries[i]);
    }
    std::free(entries);
    return paths;
}

std::string folder_of(const std::string &path)
{
    return path.substr(0, path.rfind('/'));
}

std::string name_of(const std::string &path)
{
    return path.substr(path.rfind('/') + 1);
}

std::string find_tool(const std::string &name)
{
    for (const char *folder : {"/usr/sbin/", "/sbin/", "/usr/bin/"}) {
        if (access((folder + name).c_str(), X_OK) == 0)
            return folder + name;
    }
    return find_program(name);
}

} // namespace zwarp::tools::doctor
