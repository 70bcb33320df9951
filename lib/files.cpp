// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/files.h"

#include <dirent.h>
#include <fcntl.h>

#include <array>

#include "lib/fd.h"

namespace zwarp {

bool exists(const std::string &path)
{
    return access(path.c_str(), F_OK) == 0;
}

std::string read_file(const std::string &path)
{
    constexpr off_t largest = 64 << 20;
    const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    std::array<char, 4096> piece{};
    std::string content;

    for (off_t at = 0, size = 0;
         at < largest && (size = pread(file.get(), piece.data(), piece.size(), at)) > 0; at += size)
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

} // namespace zwarp
