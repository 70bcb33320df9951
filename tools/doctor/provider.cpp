// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Whether libibverbs finds the provider. The library's own file says where it looks, so this
// follows the same steps and can name the one that fails. The library then has the last word.
#include <infiniband/verbs.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "lib/env.h"
#include "lib/files.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/child.h"
#include "tools/engines.h"

namespace zwarp::tools::doctor {
namespace {

constexpr const char *usual_library = "libibverbs.so.1";
constexpr const char *usual_drivers = "/etc/libibverbs.d";
constexpr const char *suffix_start = "-rdmav";

// The constants in a binary that contain `part`.
Words constants_with(const std::string &binary, const std::string &part)
{
    Words found;

    for (size_t at = binary.find(part); at != std::string::npos; at = binary.find(part, at + 1))
        found.emplace_back(binary.c_str() + binary.rfind('\0', at) + 1);
    return found;
}

Words drivers_in(const std::string &folder)
{
    Words names;

    for (const std::string &path : paths_in(folder)) {
        for (const std::string &line : split(read_file(path), "\n")) {
            if (const Words words = split(line); words.size() >= 2 && words[0] == "driver")
                names.push_back(words[1]);
        }
    }
    return names;
}

// Those in a folder of driver files, and in the environment.
Words registered_drivers(const std::string &folder)
{
    const Setting drivers(Setting("RDMAV_DRIVERS").is_set() ? "RDMAV_DRIVERS" : "IBV_DRIVERS");
    Words names = drivers_in(folder);

    std::ranges::copy(split(drivers.value(), ":;"), std::back_inserter(names));
    return names;
}

bool is_ours(const std::string &driver)
{
    return name_of(driver).find("zwarp") != std::string::npos;
}

// Of the provider at this stem, under any ABI number; empty if there is none.
std::string any_file_of(const std::string &stem)
{
    const Words files = paths_in(folder_of(stem), name_of(stem) + suffix_start);
    const auto found = std::ranges::find_if(files, exists);

    return found != files.end() ? *found : "";
}

// Whether it is an ordinary user's own to change.
bool needs_root(std::string path)
{
    while (!path.empty() && !exists(path))
        path = folder_of(path);
    return geteuid() == 0 || access(path.c_str(), W_OK) != 0;
}

void open_devices(const Library &verbs, const Words &names)
{
    ibv_device **list = names.empty() ? nullptr : FUNCTION_IN(verbs, ibv_get_device_list)(nullptr);

    for (const std::string &name : names) {
        ibv_device **device = list;

        while (device != nullptr && *device != nullptr && (*device)->name != name)
            device++;
        if (device == nullptr || *device == nullptr)
            refuse(ENODEV, "it does not list " + name);
        if (FUNCTION_IN(verbs, ibv_open_device)(*device) == nullptr)
            refuse(errno, "it cannot open " + name + ": " + strerror(errno));
    }
}

class ProviderCheck {
public:
    ProviderCheck(Report &report, const Installation &installation, const std::string &library)
        : report_(report), installation_(installation), library_(library)
    {
        const std::string binary = read_file(library);

        for (const std::string &constant : constants_with(binary, "/libibverbs.d")) {
            if (constant.starts_with('/'))
                drivers_folder_ = constant;
        }
        // Such as /usr/lib/libibverbs/lib%s-rdmav34.so.
        for (const std::string &constant : constants_with(binary, std::string("lib%s") + suffix_start)) {
            suffix_ = constant.substr(constant.rfind(suffix_start));
            if (constant.starts_with('/'))
                providers_folder_ = folder_of(constant);
        }
    }

    void run(const Words &devices) const
    {
        const Words stems = stems_of(registered_drivers(drivers_folder_));
        const auto whole =
            std::ranges::find_if(stems, [this](const auto &stem) { return exists(stem + suffix_); });
        const auto partial =
            std::ranges::find_if(stems, [](const auto &stem) { return !any_file_of(stem).empty(); });

        if (whole != stems.end())
            try_out(*whole + suffix_, devices);
        else if (partial != stems.end())
            explain_suffix(*partial);
        else if (!stems.empty())
            report_.fault("provider-missing",
                          library_ + " is told to load " + stems[0] + suffix_ + ", which is missing",
                          register_provider(stems[0]));
        else
            report_.fault("provider-not-registered",
                          library_ + " has no readable driver file for zwarp in " + drivers_folder_,
                          register_provider(""));
    }

private:
    // The paths, less the suffix, that are tried for those of the names that are zwarp's.
    [[nodiscard]] Words stems_of(const Words &names) const
    {
        Words stems;

        for (const std::string &name : names) {
            if (!is_ours(name))
                continue;
            if (name.starts_with('/')) {
                stems.push_back(name);
                continue;
            }
            if (!providers_folder_.empty())
                stems.push_back(providers_folder_ + "/lib" + name);
            stems.push_back(folder_of(library_) + "/lib" + name);
        }
        return stems;
    }

    // Where a provider is to be found on this machine, or "".
    [[nodiscard]] std::string find_stem() const
    {
        const std::string lib = installation_.prefix + "/lib";
        Words stems = stems_of(drivers_in(usual_drivers));

        stems.push_back(lib + "/libibverbs/libzwarp");
        for (const std::string &architecture : paths_in(lib)) {
            if (name_of(architecture).find("-linux-") != std::string::npos)
                stems.push_back(architecture + "/libibverbs/libzwarp");
        }
        stems.push_back(lib + "/libzwarp");

        const auto found =
            std::ranges::find_if(stems, [](const auto &stem) { return !any_file_of(stem).empty(); });

        return found != stems.end() ? *found : "";
    }

    [[nodiscard]] bool is_in_tree(const std::string &path) const
    {
        return !installation_.tree.empty() && path.starts_with(installation_.prefix + '/');
    }

    [[nodiscard]] Step reinstall(const std::string &path) const
    {
        if (!installation_.tree.empty() && !is_in_tree(path))
            return installation_.make("install-provider", true);
        return installation_.restore("provider", "zwarp-provider", "lib/libzwarp-rdmav*.so");
    }

    // `named` is the stem that is registered now, if any.
    [[nodiscard]] Fix register_provider(const std::string &named) const
    {
        const std::string file = drivers_folder_ + "/zwarp.driver";
        std::string stem = find_stem();
        Fix fix;

        if (stem.empty()) {
            stem =
                installation_.tree.empty() || !named.empty() ? named : installation_.prefix + "/lib/libzwarp";
            fix.push_back(reinstall(stem));
            // Installing it writes the system's driver file.
            if (!is_in_tree(stem))
                return fix;
        }
        // The machine's other users are not to load code from somebody's build tree, and a driver
        // file cannot hold a space.
        if ((is_in_tree(stem) && needs_root(file)) || split(stem).size() != 1)
            fix.push_back({"export RDMAV_DRIVERS=" + quote(stem), false});
        else
            fix.push_back(
                {"printf 'driver %s\\n' " + quote(stem) + " | install -D -m 644 /dev/stdin " + quote(file),
                 needs_root(file)});
        return fix;
    }

    // The provider says so itself if it cannot work with this library.
    [[nodiscard]] std::string complaint_of(const std::string &provider) const
    {
        const Outcome outcome = attempt([&] {
            const Library verbs(library_);
            const Library plug_in(provider);
        });

        if (!outcome.succeeded && outcome.output.empty())
            return "loading it ends the program";
        for (const std::string &line : outcome.output) {
            if (!outcome.succeeded || line.find("cannot bind") != std::string::npos)
                return line;
        }
        return "";
    }

    void unusable(const std::string &provider, const std::string &why) const
    {
        report_.fault(
            "provider-unusable", library_ + " cannot use " + provider + ": " + why, {reinstall(provider)},
            "The module and the provider must be of one version, and that no older than libibverbs.");
    }

    void explain_suffix(const std::string &stem) const
    {
        const std::string provider = any_file_of(stem), wanted = stem + suffix_;

        if (const std::string complaint = complaint_of(provider); !complaint.empty())
            unusable(provider, complaint);
        else
            report_.fault(
                "provider-abi-link",
                library_ + " looks for " + wanted + ", but there is only " + name_of(provider),
                {{"ln -sf " + quote(name_of(provider)) + ' ' + quote(wanted), needs_root(folder_of(stem))}});
    }

    void try_out(const std::string &provider, const Words &devices) const
    {
        if (const std::string complaint = complaint_of(provider); !complaint.empty())
            return unusable(provider, complaint);

        const Outcome outcome = attempt([&] { open_devices(Library(library_), devices); });

        if (!outcome.succeeded)
            return unusable(provider, join(outcome.output, "; "));
        report_.pass("provider", library_ + " loads " + provider +
                                     (devices.empty() ? "" : " and opens " + join(devices, ", ")));
    }

    Report &report_;
    const Installation &installation_;
    std::string library_;
    std::string drivers_folder_ = usual_drivers;
    std::string providers_folder_;
    std::string suffix_;
};

// The last line of its output is the file that the loader chose, or why there is none.
Outcome locate(const std::string &name)
{
    return attempt([&] {
        Dl_info found{};

        dladdr(reinterpret_cast<void *>(FUNCTION_IN(Library(name), ibv_open_device)), &found);
        dprintf(STDOUT_FILENO, "%s\n", found.dli_fname);
    });
}

} // namespace

bool check_providers(Report &report, const Installation &installation, const Words &devices)
{
    const std::string environment(Setting("CONDA_PREFIX").value());
    const std::string condas = environment + "/lib/" + usual_library;
    const bool has_condas = !environment.empty() && exists(condas);
    const Outcome usual = locate(usual_library);
    std::error_code unused;

    if (usual.succeeded)
        ProviderCheck(report, installation, usual.output.back()).run(devices);
    else
        report.add({has_condas ? State::warning : State::fault,
                    "libibverbs-missing",
                    join(usual.output, "; "),
                    {{"apt-get install --reinstall libibverbs1"}}});

    const bool works = report.has_passed("provider");

    if (has_condas && !(usual.succeeded && std::filesystem::equivalent(condas, usual.output.back(), unused)))
        ProviderCheck(report, installation, condas).run(devices);
    return works;
}

bool is_provider_registered()
{
    return !paths_in(usual_drivers, "zwarp").empty() ||
           std::ranges::any_of(registered_drivers(usual_drivers), is_ours);
}

} // namespace zwarp::tools::doctor
