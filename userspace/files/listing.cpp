// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The C library's calls that list a folder: one of ours, or one of the host's that holds ours.
#include <fcntl.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <memory>

#include "lib/fd.h"
#include "userspace/base/hook.h"
#include "userspace/files/handle.h"

namespace zwarp::user::files {
namespace {

// What the program takes for a DIR.
struct Listing {
    static constexpr int our_mark = INT_MIN + 'z';

    // Null if it is the C library's.
    static Listing *from(DIR *stream)
    {
        int first = 0;

        if (stream != nullptr)
            memcpy(&first, stream, sizeof(first));
        return first == our_mark ? reinterpret_cast<Listing *>(stream) : nullptr;
    }

    // Null at the end.
    template <typename Record>
    Record *read(Record &record)
    {
        if (position >= entries.size())
            return nullptr;

        const Entry &entry = entries[position++];

        record.d_ino = entry.inode;
        record.d_off = position;
        record.d_reclen = offsetof(Record, d_name) + entry.name.size() + 1;
        record.d_type = entry.type;
        memcpy(record.d_name, entry.name.c_str(), entry.name.size() + 1);
        return &record;
    }

    int mark = our_mark; // where the C library has its descriptor, which is never negative
    int fd;
    std::vector<Entry> entries;
    size_t position = 0;
    dirent current{};
    dirent64 current64{};
};

std::vector<Entry> entries_with_roots(int fd, std::string_view parent)
{
    std::vector<Entry> entries;
    alignas(dirent64) std::array<char, 4096> records{};

    lseek(fd, 0, SEEK_SET);
    while (const int size = checked(static_cast<int>(getdents64(fd, records.data(), records.size())))) {
        for (int at = 0; at < size;) {
            const auto *record = reinterpret_cast<const dirent64 *>(&records[at]);

            entries.push_back({record->d_name, record->d_type, record->d_ino});
            at += record->d_reclen;
        }
    }
    for (const Root &root : roots) {
        if (root.parent != parent)
            continue;
        std::erase_if(entries, [&](const Entry &entry) { return entry.name == root.name; });
        entries.push_back({root.name, DT_DIR, inode_of(std::string(parent) + '/' + root.name)});
    }
    return entries;
}

bool is_listed_here(int fd)
{
    return fd >= 0 && (HandlePath(fd).get() != nullptr || parent_of_roots(fd, "") != nullptr);
}

std::vector<Entry> entries_at(int fd)
{
    const char *parent = parent_of_roots(fd, "");

    return parent != nullptr ? entries_with_roots(fd, parent) : resolve(fd, ".", Last::list).entries;
}

DIR *stream_of(int fd, std::vector<Entry> entries)
{
    return reinterpret_cast<DIR *>(new Listing{.fd = fd, .entries = std::move(entries)});
}

DIR *open_host_folder(const char *path)
{
    DIR *stream = NEXT(opendir)(path);

    if (stream == nullptr || parent_of_roots(NEXT(dirfd)(stream), "") == nullptr)
        return stream;
    NEXT(closedir)(stream);
    return made_by([&] {
        Fd folder(checked(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)));

        stream = stream_of(folder.get(), entries_at(folder.get()));
        folder.release();
        return stream;
    });
}

} // namespace

HOOK(DIR *, opendir, (const char *path))
{
    return route(AT_FDCWD, path, Last::list, open_host_folder, [](const Place &place) {
        Fd folder(open_place(place, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        DIR *stream = stream_of(folder.get(), place.entries);

        folder.release();
        return stream;
    });
}

HOOK(DIR *, fdopendir, (int fd))
{
    return is_listed_here(fd) ? made_by([=] { return stream_of(fd, entries_at(fd)); }) : NEXT(fdopendir)(fd);
}

HOOK(int, closedir, (DIR * stream))
{
    const std::unique_ptr<Listing> ours(Listing::from(stream));

    return ours ? close(ours->fd) : NEXT(closedir)(stream);
}

HOOK(int, dirfd, (DIR * stream))
{
    const Listing *ours = Listing::from(stream);

    return ours != nullptr ? ours->fd : NEXT(dirfd)(stream);
}

HOOK(long, telldir, (DIR * stream))
{
    const Listing *ours = Listing::from(stream);

    return ours != nullptr ? static_cast<long>(ours->position) : NEXT(telldir)(stream);
}

HOOK(void, seekdir, (DIR * stream, long position))
{
    if (Listing *ours = Listing::from(stream))
        ours->position = position;
    else
        NEXT(seekdir)(stream, position);
}

HOOK(void, rewinddir, (DIR * stream))
{
    Listing *ours = Listing::from(stream);

    if (ours == nullptr)
        return NEXT(rewinddir)(stream);
    ours->position = 0;
    ours->entries.clear();
    error_of([=] { ours->entries = entries_at(ours->fd); });
}

#define LISTING_HOOKS(bits)                                                                                  \
    HOOK(dirent##bits *, readdir##bits, (DIR * stream))                                                      \
    {                                                                                                        \
        Listing *ours = Listing::from(stream);                                                               \
                                                                                                             \
        return ours != nullptr ? ours->read(ours->current##bits) : NEXT(readdir##bits)(stream);              \
    }                                                                                                        \
    HOOK(int, readdir##bits##_r, (DIR * stream, dirent##bits * record, dirent##bits * *result))              \
    {                                                                                                        \
        Listing *ours = Listing::from(stream);                                                               \
                                                                                                             \
        if (ours == nullptr)                                                                                 \
            return NEXT(readdir##bits##_r)(stream, record, result);                                          \
        *result = ours->read(*record);                                                                       \
        return 0;                                                                                            \
    }

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
LISTING_HOOKS()
LISTING_HOOKS(64)
#pragma GCC diagnostic pop

} // namespace zwarp::user::files
