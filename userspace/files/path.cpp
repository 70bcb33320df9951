// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/files/path.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstring>

#include "userspace/base/hook.h"
#include "userspace/files/handle.h"
#include "userspace/sched/lock.h"

namespace zwarp::user::files {
namespace {

// Tells the host's folders apart. It is 0 if there is no such folder.
uint64_t identity_of(int folder, const char *path)
{
    const int errno_before = errno;
    struct stat64 status {};
    const bool found = NEXT(fstatat64)(folder, path, &status, AT_EMPTY_PATH) == 0;

    errno = errno_before;
    return found ? (uint64_t{status.st_dev} << 40 ^ status.st_ino) : 0;
}

// Asks the kernel, since there are many ways to a folder.
[[gnu::noinline]] const char *parent_at(int folder, std::string_view path)
{
    std::array<char, PATH_MAX> ended; // NOLINT(cppcoreguidelines-pro-type-member-init)

    if (path.size() >= ended.size())
        return nullptr;
    ended[path.copy(ended.data(), path.size())] = '\0';
    return parent_of_roots(folder, ended.data());
}

bool is_in(const Root &root, int folder, std::string_view before)
{
    // The usual spelling serves even where the host lacks the parent.
    if (before.ends_with('/') && before.substr(0, before.size() - 1) == root.parent)
        return true;

    const char *parent = parent_at(folder, before);

    return parent != nullptr && strcmp(parent, root.parent) == 0;
}

struct WayIn {
    const Root *root = nullptr;
    const char *rest = nullptr;
};

WayIn way_in(int folder, const char *path)
{
    for (const char *at = path; (at = strstr(at, root_stem)) != nullptr; at++) {
        const std::string_view before(path, at - path), name(at, strcspn(at, "/"));

        for (const Root &root : roots) {
            if (name == root.name && (before.empty() || before.ends_with('/')) && is_in(root, folder, before))
                return {&root, at + name.size()};
        }
    }
    return {};
}

std::vector<Entry> entries_of(const Node &folder, const std::string &path)
{
    std::vector<Entry> entries{{".", DT_DIR, inode_of(path)},
                               {"..", DT_DIR, inode_of(path.substr(0, path.rfind('/')))}};

    for (const Node &child : folder.children())
        entries.push_back(
            {child.name, static_cast<unsigned char>(IFTODT(child.type)), inode_of(path + '/' + child.name)});
    return entries;
}

Place walk(const Root &root, std::string_view rest, Last last)
{
    Nodes trail{{root.name, S_IFDIR, {}, root.children}};
    std::string path = std::string(root.parent) + '/' + root.name;

    // `rest` begins with a slash.
    while (!rest.empty() && !trail.empty() && trail.back().type != S_IFLNK) {
        const std::string_view name = rest.substr(1, rest.find('/', 1) - 1);

        require(trail.back().type == S_IFDIR, ENOTDIR);
        rest.remove_prefix(1 + name.size());
        if (name == "..") {
            trail.pop_back();
            path.resize(path.rfind('/'));
        } else if (!name.empty() && name != ".") {
            Nodes children = trail.back().children();
            const auto child = std::ranges::find(children, name, &Node::name);

            require(child != children.end(), ENOENT);
            trail.push_back(std::move(*child));
            path.append("/").append(name);
        }
    }
    if (trail.empty())
        return {path.append(rest)};

    const Node &node = trail.back();

    if (node.type == S_IFLNK && (!rest.empty() || last != Last::keep_link))
        return {node.text + std::string(rest)};

    Place place{path, node.type, node.text, node.device, root.parent};

    if (last == Last::list && node.type == S_IFDIR)
        place.entries = entries_of(node, path);
    return place;
}

} // namespace

const char *parent_of_roots(int folder, const char *path)
{
    static constinit std::array<std::atomic<uint64_t>, roots.size()> parents{};
    const uint64_t identity = identity_of(folder, path);

    for (size_t i = 0; i < roots.size() && identity != 0; i++) {
        if (parents[i] == 0)
            parents[i] = identity_of(AT_FDCWD, roots[i].parent);
        if (parents[i] == identity)
            return roots[i].parent;
    }
    return nullptr;
}

uint64_t inode_of(std::string_view path)
{
    return std::hash<std::string_view>()(path) % INT32_MAX + 1;
}

bool leads_in(int folder, const char *path)
{
    if (path == nullptr || *path == '\0')
        return false;
    return (*path != '/' && HandlePath(folder).get() != nullptr) || way_in(folder, path).root != nullptr;
}

Place resolve(int folder, const char *path, Last last)
{
    const Locked locked;
    const HandlePath start(folder);
    Place place{*path != '/' && start.get() != nullptr ? std::string(start.get()) + '/' + path : path};

    // A path may lead out and in again.
    while (place.type == 0) {
        const WayIn way = way_in(folder, place.path.c_str());

        if (way.root == nullptr)
            break;
        place = walk(*way.root, way.rest, last);
    }
    return place;
}

} // namespace zwarp::user::files
