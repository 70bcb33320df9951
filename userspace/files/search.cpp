// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The C library's calls that go through folders. Inside it they pass by every hook, so for our folders
// they are done again here, with the public calls.
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>

#include "lib/fd.h"
#include "userspace/base/hook.h"
#include "userspace/files/path.h"

namespace zwarp::user::files {
namespace {

struct CloseStream {
    void operator()(DIR *stream) const { closedir(stream); }
};
using Stream = std::unique_ptr<DIR, CloseStream>;

struct Free {
    void operator()(void *memory) const { free(memory); }
};

bool shows_ours(int folder, const char *path)
{
    return leads_in(folder, path) ||
           (path != nullptr && *path != '\0' && parent_of_roots(folder, path) != nullptr);
}

// glob() can be told which calls to use.
template <typename Found, typename Read, typename Stat, typename Host>
int match(int flags, Found *found, Stat *stat, Stat *lstat, Read, Host host)
{
    if (found == nullptr || (flags & GLOB_ALTDIRFUNC) != 0)
        return host(flags);
    found->gl_opendir = [](const char *path) -> void * { return opendir(path); };
    found->gl_readdir = Read();
    found->gl_closedir = [](void *stream) { closedir(static_cast<DIR *>(stream)); };
    found->gl_stat = stat;
    found->gl_lstat = lstat;

    const int result = host(flags | GLOB_ALTDIRFUNC);

    found->gl_flags &= ~GLOB_ALTDIRFUNC;
    return result;
}

template <typename Record>
using Filter = int (*)(const Record *);
template <typename Record>
using Order = int (*)(const Record **, const Record **);

template <typename Record>
int scan(int folder, const char *path, Record ***list, Filter<Record> wanted, Order<Record> order,
         Record *(*read)(DIR *))
{
    using Copy = std::unique_ptr<Record, Free>;
    std::vector<Copy> copies;
    const int error = error_of([&] {
        Fd opened(checked(openat(folder, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
        const Stream stream(fdopendir(opened.get()));

        require(stream != nullptr, errno);
        opened.release();
        while (const Record *record = read(stream.get())) {
            if (wanted != nullptr && wanted(record) == 0)
                continue;
            copies.emplace_back(
                static_cast<Record *>(malloc(std::max<size_t>(sizeof(Record), record->d_reclen))));
            require(copies.back() != nullptr, ENOMEM);
            memcpy(copies.back().get(), record, record->d_reclen);
        }
        *list = copies.empty() ? nullptr : static_cast<Record **>(calloc(copies.size(), sizeof(void *)));
        require(*list != nullptr || copies.empty(), ENOMEM);
    });

    if (error != 0)
        return -1;
    std::ranges::transform(copies, *list, &Copy::release);
    if (order != nullptr && !copies.empty())
        qsort(*list, copies.size(), sizeof(void *), reinterpret_cast<comparison_fn_t>(order));
    return static_cast<int>(copies.size());
}

// nftw(), for a tree that begins in one of our folders.
template <typename Status>
class Walk {
public:
    using Visit = std::function<int(const char *, const Status *, int, FTW *)>;
    using Stat = int (*)(const char *, Status *);

    Walk(Visit visit, int flags, Stat stat, Stat lstat)
        : visit_(std::move(visit)), flags_(flags), stat_(has(FTW_PHYS) ? lstat : stat)
    {
    }

    int from(std::string path)
    {
        int result = -1;

        error_of([&] {
            Status status{};

            require(!has(FTW_CHDIR), ENOTSUP, "nftw() cannot take FTW_CHDIR in the engine's folders");
            path.resize(path.find_last_not_of('/') + 1);
            checked(stat_(path.c_str(), &status));
            file_system_ = status.st_dev;
            result = go(path, 0);
        });
        return means(result, FTW_SKIP_SIBLINGS) ? 0 : result;
    }

private:
    [[nodiscard]] bool has(int flag) const { return (flags_ & flag) != 0; }
    [[nodiscard]] bool means(int result, int action) const
    {
        return has(FTW_ACTIONRETVAL) && result == action;
    }

    int go(const std::string &path, int level) // NOLINT(misc-no-recursion)
    {
        FTW place{static_cast<int>(path.rfind('/') + 1), level};
        Status status{};
        int result = 0;
        const auto report = [&](int kind) {
            result = visit_(path.c_str(), &status, kind, &place);
            return means(result, FTW_SKIP_SUBTREE) ? 0 : result;
        };

        if (stat_(path.c_str(), &status) != 0)
            return report(FTW_NS);
        if (has(FTW_MOUNT) && status.st_dev != file_system_)
            return 0;
        if (!S_ISDIR(status.st_mode))
            return report(S_ISLNK(status.st_mode) ? FTW_SL : FTW_F);
        if (!seen_.emplace(status.st_dev, status.st_ino).second)
            return 0;

        const std::optional<Words> names = names_in(path);

        if (!names)
            return report(FTW_DNR);
        if (const int verdict = has(FTW_DEPTH) ? 0 : report(FTW_D); result != 0)
            return verdict;
        for (auto name = names->begin(); name != names->end() && result == 0; ++name)
            result = go(path + '/' + *name, level + 1);
        if (result != 0 && !means(result, FTW_SKIP_SIBLINGS))
            return result;
        return has(FTW_DEPTH) ? report(FTW_DP) : 0;
    }

    static std::optional<Words> names_in(const std::string &path)
    {
        const Stream stream(opendir(path.c_str()));
        Words names;

        if (stream == nullptr)
            return std::nullopt;
        while (const dirent64 *record = readdir64(stream.get())) {
            if (strcmp(record->d_name, ".") != 0 && strcmp(record->d_name, "..") != 0)
                names.emplace_back(record->d_name);
        }
        return names;
    }

    Visit visit_;
    int flags_;
    Stat stat_;
    dev_t file_system_ = 0;
    std::set<std::pair<dev_t, uint64_t>> seen_;
};

} // namespace

#define SEARCH_HOOKS(bits)                                                                                   \
    HOOK(int, glob##bits,                                                                                    \
         (const char *pattern, int flags, int (*failed)(const char *, int), glob##bits##_t *found))          \
    {                                                                                                        \
        return match(                                                                                        \
            flags, found, stat##bits, lstat##bits,                                                           \
            [](void *stream) { return readdir##bits(static_cast<DIR *>(stream)); },                          \
            [=](int with) { return NEXT(glob##bits)(pattern, with, failed, found); });                       \
    }                                                                                                        \
    HOOK(int, scandirat##bits,                                                                               \
         (int folder, const char *path, dirent##bits ***list, Filter<dirent##bits> wanted,                   \
          Order<dirent##bits> order))                                                                        \
    {                                                                                                        \
        return shows_ours(folder, path) ? scan(folder, path, list, wanted, order, readdir##bits)             \
                                        : NEXT(scandirat##bits)(folder, path, list, wanted, order);          \
    }                                                                                                        \
    HOOK(int, scandir##bits,                                                                                 \
         (const char *path, dirent##bits ***list, Filter<dirent##bits> wanted, Order<dirent##bits> order))   \
    {                                                                                                        \
        return shows_ours(AT_FDCWD, path) ? scan(AT_FDCWD, path, list, wanted, order, readdir##bits)         \
                                          : NEXT(scandir##bits)(path, list, wanted, order);                  \
    }                                                                                                        \
    HOOK(int, nftw##bits, (const char *path, __nftw##bits##_func_t visit, int descriptors, int flags))       \
    {                                                                                                        \
        if (!leads_in(AT_FDCWD, path))                                                                       \
            return NEXT(nftw##bits)(path, visit, descriptors, flags);                                        \
        return Walk<struct stat##bits>(visit, flags, stat##bits, lstat##bits).from(path);                    \
    }                                                                                                        \
    HOOK(int, ftw##bits, (const char *path, __ftw##bits##_func_t visit, int descriptors))                    \
    {                                                                                                        \
        const auto plainly = [=](auto *name, auto *status, int kind, FTW *) {                                \
            return visit(name, status, kind);                                                                \
        };                                                                                                   \
                                                                                                             \
        if (!leads_in(AT_FDCWD, path))                                                                       \
            return NEXT(ftw##bits)(path, visit, descriptors);                                                \
        return Walk<struct stat##bits>(plainly, 0, stat##bits, lstat##bits).from(path);                      \
    }

SEARCH_HOOKS()
SEARCH_HOOKS(64)

} // namespace zwarp::user::files
