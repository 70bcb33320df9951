// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Reads /sys/class/infiniband_verbs, or a copy of it, in every way that C and C++ offer, and prints
// what it finds. The lines for the two must be the same, apart from their order and the folder's path.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstring>
#include <filesystem>
#include <fstream>

namespace {

using Text = std::array<char, PATH_MAX>;

// By name, since the headers choose among them by how a program is built.
template <typename Result = int, typename... Arguments>
Result call(const std::string &name, Arguments... arguments)
{
    return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name.c_str()))(arguments...);
}

void show(const std::string &what, const std::string &found)
{
    printf("%s: %s\n", what.c_str(), found.c_str());
}

void show_result(const std::string &what, long result)
{
    show(what, result < 0 ? strerrorname_np(errno) : "ok");
}

void show_file(const std::string &what, int fd)
{
    Text text{};

    if (fd < 0 || read(fd, text.data(), text.size() - 1) < 0)
        return show_result(what, -1);
    show(what, text.data());
    close(fd);
}

void show_stream(const std::string &what, FILE *stream)
{
    show_file(what, stream != nullptr ? dup(fileno(stream)) : -1);
    if (stream != nullptr)
        (void)fclose(stream);
}

void open_and_stat(int folder, const std::string &whole, const char *part, const std::string &bits)
{
    const char *path = whole.c_str();
    const std::string label = whole + ' ';
    struct stat64 status {};
    const auto show_status = [&](const std::string &name, auto... arguments) {
        if (call(name, arguments...) < 0)
            return show_result(label + name, -1);
        show(label + name, S_ISDIR(status.st_mode) ? "folder" : std::to_string(status.st_size));
    };

    if (!std::filesystem::is_directory(whole)) {
        for (const std::string &name : {"open" + bits, "__open" + bits + "_2"})
            show_file(label + name, call(name, path, O_RDONLY));
        for (const std::string &name : {"openat" + bits, "__openat" + bits + "_2"})
            show_file(label + name, call(name, folder, part, O_RDONLY));
        show_stream(label + "fopen", call<FILE *>("fopen" + bits, path, "re"));
    }
    show_status("stat" + bits, path, &status);
    show_status("lstat" + bits, path, &status);
    show_status("fstatat" + bits, folder, part, &status, 0);
    show_status("__xstat" + bits, 0, path, &status);
    show_status("__lxstat" + bits, 0, path, &status);
    show_status("__fxstatat" + bits, 0, folder, part, &status, 0);
    show_status("fstat" + bits, folder, &status);
    show_status("__fxstat" + bits, 0, folder, &status);
    show_status("fstatat" + bits, folder, "", &status, AT_EMPTY_PATH);
}

void examine(int folder, const std::string &top, const char *part)
{
    const std::string whole = top + '/' + part;
    const char *path = whole.c_str();
    Text text{};
    struct statx status {};
    struct statvfs file_system {};

    open_and_stat(folder, whole, part, "");
    open_and_stat(folder, whole, part, "64");
    show_result(whole + " statx", statx(folder, part, 0, STATX_TYPE, &status));
    show(whole + " type", std::to_string(status.stx_mode & S_IFMT));
    show_result(whole + " statvfs", statvfs(path, &file_system));
    show_result(whole + " listxattr", listxattr(path, nullptr, 0));
    show_result(whole + " O_DIRECTORY", open(path, O_RDONLY | O_DIRECTORY));
    show_result(whole + " O_WRONLY", open(path, O_WRONLY));
    for (const int wanted : {R_OK, W_OK, X_OK}) {
        for (const char *name : {"access", "eaccess", "euidaccess"})
            show_result(whole + ' ' + name + std::to_string(wanted), call(name, path, wanted));
        show_result(whole + " faccessat", faccessat(folder, part, wanted, 0));
    }
    show_result(whole + " readlink", call<long>("__readlink_chk", path, text.data(), 1L, text.size()));
    show_result(whole + " readlinkat", readlinkat(folder, part, text.data(), text.size()));
    show(whole + " realpath",
         call<char *>("__realpath_chk", path, text.data(), text.size()) != nullptr ? text.data() : "none");
}

void list(const char *top)
{
    DIR *stream = opendir(top);
    dirent **entries = nullptr;
    const int count = scandir(
        top, &entries, [](const dirent *each) { return +(each->d_name[0] != '.'); }, alphasort);

    for (int i = 0; i < count; i++) {
        show("scandir " + std::to_string(i), entries[i]->d_name);
        free(entries[i]);
    }
    free(static_cast<void *>(entries));

    const long start = telldir(stream);

    while (const dirent *entry = readdir(stream))
        show("readdir", entry->d_name + (' ' + std::to_string(entry->d_type)));
    seekdir(stream, start);
    while (const dirent64 *entry = readdir64(stream))
        show("after seekdir", entry->d_name);
    rewinddir(stream);
    for (dirent entry{}, *got = nullptr; call("readdir_r", stream, &entry, &got) == 0 && got != nullptr;)
        show("after rewinddir", entry.d_name);
    show_file("dirfd", openat(dirfd(stream), "abi_version", O_RDONLY));
    show_result("closedir", closedir(stream));
}

void search(const std::string &top)
{
    static int flags;
    glob_t found{};

    if (glob((top.substr(0, top.size() - 1) + "?/uverbs*/[di]*").c_str(), GLOB_MARK, nullptr, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++)
            show("glob " + std::to_string(i), found.gl_pathv[i]);
        globfree(&found);
    }
    for (const int each : {0, +FTW_PHYS, FTW_DEPTH | FTW_MOUNT, +FTW_ACTIONRETVAL}) {
        const auto visit = [](const char *path, const struct stat *, int kind, FTW *place) {
            printf("nftw %d: %s %s %d %d\n", flags, path, path + place->base, kind, place->level);
            return flags == FTW_ACTIONRETVAL && strcmp(path + place->base, "net") == 0 ? +FTW_SKIP_SUBTREE
                                                                                       : 0;
        };

        flags = each;
        show("nftw", std::to_string(nftw(top.c_str(), visit, 8, flags)));
    }

    const auto stop_at_file = [](const char *, const struct stat *, int kind) {
        return kind == FTW_F ? 7 : 0;
    };

    show("ftw", std::to_string(ftw(top.c_str(), stop_at_file, 8)));
    for (const auto &entry : std::filesystem::recursive_directory_iterator(top)) {
        std::string line;

        if (entry.is_regular_file())
            std::getline(std::ifstream(entry.path()), line);
        show("filesystem " + canonical(entry.path()).string(), line);
    }
}

} // namespace

int main(int /*count*/, char **arguments) // NOLINT(bugprone-exception-escape)
{
    const std::string top = arguments[1];
    const int folder = open(top.c_str(), O_RDONLY | O_DIRECTORY);
    Text text{};

    for (const char *part :
         {".", "abi_version", "abi_version/", "abi_version/x", "missing", "missing/..", "uverbs0",
          "uverbs0//./ibdev", "uverbs1/../uverbs0/dev", "../infiniband_verbs/uverbs1/ibdev"})
        examine(folder, top, part);
    list(top.c_str());
    search(top);
    show_stream("freopen", freopen((top + "/abi_version").c_str(), "r", stdin));
    show_result("fchdir", fchdir(folder));
    show_result("chdir to a file", chdir("abi_version"));
    show_result("chdir", chdir("uverbs1"));
    show_file("relative", open("ibdev", O_RDONLY));
    show_result("empty path", open("", O_RDONLY));
    show_result("short getcwd", getcwd(text.data(), 4) != nullptr ? 0 : -1);
    show("getcwd", std::filesystem::current_path());
    return 0;
}
