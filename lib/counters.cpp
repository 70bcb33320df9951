// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/counters.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cinttypes>

#include "lib/error.h"
#include "lib/fd.h"
#include "lib/files.h"

namespace zwarp::user {
namespace {

constexpr std::string_view counters_suffix = ".counters";

[[noreturn]] void refuse_path(int error, const std::string &path)
{
    refuse(error, text("cannot use %s for counters (see ZWARP_COUNTERS): %s", path.c_str(), strerror(error)));
}

std::string path_of(const std::string &folder, const std::string &device)
{
    return (folder + '/' + device).append(counters_suffix);
}

std::string report_device(const std::string &folder, const std::string &device)
{
    const std::string path = path_of(folder, device);
    const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::string line = "link " + device + "/1";
    Counters::Values values{};

    if (!file || read(file.get(), &values, sizeof(values)) < 0)
        refuse_path(errno, path);
    for (size_t i = 0; i < values.size(); i++)
        line += text(" %s %" PRIu64, zw_counter_name(i), values[i]);
    return line + '\n';
}

} // namespace

void Counters::keep_in(const std::string &folder, const std::string &device)
{
    if (values_ != nullptr || folder.empty())
        return;

    const std::string path = path_of(folder, device);
    const Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));

    // A store to a hole would be fatal on a full disk.
    if (const int error = file ? posix_fallocate(file.get(), 0, sizeof(Values)) : errno)
        refuse_path(error, path);

    void *memory = mmap(nullptr, sizeof(Values), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);

    if (memory == MAP_FAILED)
        refuse_path(errno, path);
    values_ = static_cast<Values *>(memory);
}

std::string Counters::report(const std::string &folder)
{
    std::string lines;

    if (!Fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)))
        refuse_path(errno, folder);
    for (const std::string &path : paths_in(folder)) {
        if (path.ends_with(counters_suffix))
            lines +=
                report_device(folder, zwarp::name_of(path.substr(0, path.size() - counters_suffix.size())));
    }
    return lines;
}

} // namespace zwarp::user
