// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/counters.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cinttypes>
#include <memory>
#include <set>

#include "lib/error.h"

namespace zwarp::user {
namespace {

constexpr std::string_view counters_suffix = ".counters";

// In the order of enum zw_counter.
constexpr std::array counter_names{"tx_zerocopy_bytes",     "tx_copied_bytes", "rx_placed_bytes",
                                   "rx_staged_bytes",       "crc_errors",      "terminates_sent",
                                   "terminates_received",   "late_receives",   "datagrams_dropped",
                                   "rx_early_placed_bytes", "peer_timeouts",   "rx_changed_frames"};
static_assert(counter_names.size() == ZW_COUNTERS);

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
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    std::string line = "link " + device + "/1";
    Counters::Values values{};

    if (file < 0)
        refuse_path(errno, path);

    const int error = read(file, &values, sizeof(values)) < 0 ? errno : 0;

    close(file);
    if (error != 0)
        refuse_path(error, path);
    for (size_t i = 0; i < values.size(); i++)
        line += text(" %s %" PRIu64, counter_names[i], values[i]);
    return line + '\n';
}

} // namespace

void Counters::keep_in(const std::string &folder, const std::string &device)
{
    if (values_ != nullptr || folder.empty())
        return;

    const std::string path = path_of(folder, device);
    const int file = open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);

    if (file < 0)
        refuse_path(errno, path);

    // A store to a hole would be fatal on a full disk.
    int error = posix_fallocate(file, 0, sizeof(Values));
    void *memory = mmap(nullptr, sizeof(Values), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    if (memory == MAP_FAILED)
        error = errno;
    else if (error != 0)
        munmap(memory, sizeof(Values));
    close(file);
    if (error != 0)
        refuse_path(error, path);
    values_ = static_cast<Values *>(memory);
}

std::string Counters::report(const std::string &folder)
{
    const std::unique_ptr<DIR, int (*)(DIR *)> listing(opendir(folder.c_str()), closedir);
    std::set<std::string> devices;
    std::string lines;

    if (!listing)
        refuse_path(errno, folder);
    while (const dirent *entry = readdir(listing.get())) {
        const std::string_view name = entry->d_name;

        if (name.ends_with(counters_suffix))
            devices.emplace(name.substr(0, name.size() - counters_suffix.size()));
    }
    for (const std::string &device : devices)
        lines += report_device(folder, device);
    return lines;
}

} // namespace zwarp::user
