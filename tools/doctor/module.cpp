// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Whether the module is loaded, and if not, what stands in the way.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "lib/files.h"
#include "lib/text.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/child.h"
#include "tools/run.h"
#include "uapi/zwarp_abi.h"

namespace zwarp::tools::doctor {
namespace {

// DKMS signs with this pair, and makes it if there is none.
constexpr const char *private_key = "/var/lib/dkms/mok.key";
constexpr const char *certificate = "/var/lib/dkms/mok.pub";

bool contains(const std::string &text, const std::string &part)
{
    return !part.empty() && text.find(part) != std::string::npos;
}

// The folder is that of one kernel's modules.
bool holds_module(const std::string &folder)
{
    return std::ranges::any_of(std::array{"", "/extra", "/updates/dkms"}, [&](const char *place) {
        return !paths_in(folder + place, "zwarp.ko").empty();
    });
}

struct ModuleFile {
    // From a path, or the name of an installed module.
    explicit ModuleFile(const std::string &name)
    {
        std::string last;

        for (const std::string &line : output_of({"modinfo", name})) {
            // A long value goes on in indented lines.
            const size_t start = line[0] == '\t' ? 0 : line.find(':') + 1;
            const std::string value(trim(line.substr(start)));

            last = start != 0 ? line.substr(0, start) : last;
            if (last == "filename:")
                path = value;
            else if (last == "vermagic:")
                release = value.substr(0, value.find(' '));
            else if (last == "signer:")
                signer = value;
            else if (last == "sig_key:")
                for (const std::string &byte : split(value, ":"))
                    serial += static_cast<char>(std::strtoul(byte.c_str(), nullptr, 16));
        }
    }

    std::string path, release, signer;
    std::string serial; // of the signer's certificate
};

class ModuleCheck {
public:
    ModuleCheck(Report &report, const Installation &installation, const Inventory &inventory)
        : report_(report), installation_(installation), inventory_(inventory)
    {
        if (file_.release.empty() && exists(unindexed_path())) {
            file_ = ModuleFile(unindexed_path());
            needs_depmod_ = true;
        }
        in_tree_ = file_.release.empty() && !installation.tree.empty();
        if (in_tree_)
            file_ = ModuleFile(tree_path());
    }

    void explain() const
    {
        const std::string &release = installation_.release;
        const std::string others = file_.release.empty() ? other_releases() : file_.release;

        if (others.empty())
            report_.fault("module-missing", "there is no zwarp module for Linux " + release,
                          build_and_load());
        else if (file_.release != release)
            report_.fault("module-other-kernel",
                          (file_.release.empty() ? "the module" : file_.path) + " is built for Linux " +
                              others + ", but this is " + release,
                          build_and_load());
        else if (enforces_signatures() && file_.signer.empty())
            report_.fault("module-unsigned",
                          file_.path + " is unsigned, and this kernel loads only signed modules",
                          enrol(sign()), after_enrolling());
        else if (enforces_signatures() && !is_trusted())
            report_.fault(
                "module-key-unknown",
                file_.path + " is signed by \"" + file_.signer + "\", whom this kernel does not trust",
                enrol(contains(read_file(certificate), file_.serial) ? Fix() : sign()), after_enrolling());
        else
            report_.fault("module-not-loaded", file_.path + " is not loaded", load({}, needs_depmod_));
    }

    void explain_version(uint64_t loaded) const
    {
        Fix fix = build();

        fix.push_back({"rmmod zwarp"});
        report_.fault("module-other-version",
                      "the loaded module has ABI version " + std::to_string(loaded) +
                          ", but this zwarp has " + std::to_string(ZW_ABI_VERSION),
                      load(fix, false), "Unloading the module ends the connections of all its devices.");
    }

private:
    [[nodiscard]] std::string modules() const { return "/lib/modules/" + installation_.release; }
    [[nodiscard]] std::string unindexed_path() const { return modules() + "/extra/zwarp.ko"; }
    [[nodiscard]] std::string tree_path() const
    {
        return installation_.prefix + "/kmod/" + installation_.release + "/zwarp.ko";
    }

    [[nodiscard]] std::string other_releases() const
    {
        Words folders = paths_in("/lib/modules"), releases;

        if (in_tree_)
            std::ranges::copy(paths_in(installation_.prefix + "/kmod"), std::back_inserter(folders));
        for (const std::string &folder : folders) {
            if (name_of(folder) != installation_.release &&
                std::ranges::count(releases, name_of(folder)) == 0 && holds_module(folder))
                releases.push_back(name_of(folder));
        }
        return join(releases, ", ");
    }

    [[nodiscard]] Fix get_headers() const
    {
        if (exists(modules() + "/build/Makefile"))
            return {};
        if (!find_tool("apt-get").empty() || find_tool("dnf").empty())
            return {{"apt-get install " + quote("linux-headers-" + installation_.release)}};
        return {{"dnf install " + quote("kernel-devel-" + installation_.release)}};
    }

    [[nodiscard]] Fix build() const
    {
        Fix fix = get_headers();

        if (!installation_.dkms.empty()) {
            const std::string what = quote(installation_.dkms) + " -k " + quote(installation_.release);

            // It would install an earlier build again.
            if (!file_.release.empty())
                fix.push_back({"dkms build --force " + what});
            fix.push_back({"dkms install --force " + what});
        } else if (installation_.packaged) {
            fix.push_back({"apt-get install zwarp-dkms"});
        } else if (in_tree_) {
            if (!file_.release.empty())
                fix.push_back({"rm " + quote(tree_path()), false});
            fix.push_back(installation_.make("module", false));
        } else {
            fix.push_back(installation_.make("install-module", true));
        }
        return fix;
    }

    // Where it could not be loaded yet, the next run says what else is needed.
    [[nodiscard]] Fix build_and_load() const
    {
        return enforces_signatures() ? build() : load(build(), false);
    }

    // The module refuses to load if its options name an interface that is not there.
    [[nodiscard]] std::string modprobe_options(const std::string &usual) const
    {
        const auto is_interface = [this](const std::string &name) {
            return std::ranges::count(inventory_.interfaces, name, &Interface::name) != 0;
        };
        Words iwarp, roce;

        for (const std::string &word : split(join(output_of({"modprobe", "--show-depends", "zwarp"}), " "))) {
            if (word.starts_with("netdev="))
                iwarp = split(word.substr(sizeof("netdev")), ",\"");
            else if (word.starts_with("roce="))
                roce = split(word.substr(sizeof("roce")), ",\"");
        }
        if (!std::ranges::all_of(roce, is_interface))
            return ' ' + quote("roce=" + inventory_.best_interface()) + " netdev=none";
        if (!std::ranges::all_of(iwarp, is_interface))
            return roce.empty() ? usual : " netdev=none";
        return iwarp.empty() && roce.empty() ? usual : "";
    }

    [[nodiscard]] Fix load(Fix fix, bool needs_depmod) const
    {
        const std::string option = ' ' + quote("netdev=" + inventory_.best_interface());

        if (needs_depmod)
            fix.push_back({"depmod"});
        if (!is_loaded("rdma_ucm"))
            fix.push_back({"modprobe rdma_ucm"});
        if (in_tree_)
            fix.push_back({"insmod " + quote(tree_path()) + option});
        else
            fix.push_back({"modprobe zwarp" + modprobe_options(option)});
        return fix;
    }

    static bool enforces_signatures()
    {
        const std::string lockdown = read_file("/sys/kernel/security/lockdown");

        return read_file("/sys/module/module/parameters/sig_enforce").starts_with('Y') ||
               (!lockdown.empty() && !contains(lockdown, "[none]"));
    }

    // Only root sees the kernel's keys, and only by name. Anybody may read the firmware's certificates.
    [[nodiscard]] bool is_trusted() const
    {
        std::string enrolled;

        for (const char *list : {"MokListRT", "db-"}) {
            for (const std::string &variable : paths_in("/sys/firmware/efi/efivars", list))
                enrolled += read_file(variable);
        }
        if (contains(enrolled, file_.signer))
            return contains(enrolled, file_.serial);
        return contains(read_file("/proc/keys"), file_.signer + ": ") ||
               ModuleFile("ib_core").serial == file_.serial;
    }

    [[nodiscard]] Fix sign() const
    {
        const std::string keys = std::string(private_key) + ' ' + certificate;
        Fix fix = get_headers();

        if (!installation_.dkms.empty())
            return build();
        if (!exists(certificate)) {
            fix.push_back({"mkdir -p " + folder_of(certificate)});
            fix.push_back({std::string("openssl req -new -x509 -newkey rsa:2048 -nodes -days 36500 "
                                       "-subj '/CN=Module signing key' -outform DER -keyout ") +
                           private_key + " -out " + certificate});
        }
        fix.push_back(
            {quote(modules() + "/build/scripts/sign-file") + " sha256 " + keys + ' ' + quote(file_.path)});
        return fix;
    }

    static bool can_enrol() { return exists("/sys/firmware/efi"); }

    static Fix enrol(Fix fix)
    {
        if (can_enrol())
            fix.push_back({std::string("mokutil --import ") + certificate});
        return fix;
    }

    static const char *after_enrolling()
    {
        return can_enrol()
                   ? "Then reboot, choose \"Enroll MOK\" on the console, and give the same password."
                   : "Without UEFI no key can be enrolled: the kernel must be built to trust this one, or "
                     "booted without module.sig_enforce and lockdown.";
    }

    Report &report_;
    const Installation &installation_;
    const Inventory &inventory_;
    ModuleFile file_{"zwarp"};
    bool in_tree_ = false; // it is used from the build folder, and not installed
    bool needs_depmod_ = false;
};

// librdmacm asks the kernel for it, by this alias.
bool loads_on_demand()
{
    const Words helper = split(read_file("/proc/sys/kernel/modprobe"));

    return !helper.empty() && !read_file("/proc/sys/kernel/modules_disabled").starts_with('1') &&
           contains(join(output_of({"modprobe", "--show-depends", "rdma-client-rdma_cm"}), " "),
                    "/rdma_ucm.ko");
}

void check_stack(Report &report)
{
    const Fix fix{{"modprobe rdma_ucm"}};

    if (is_loaded("rdma_ucm") && is_loaded("ib_uverbs"))
        report.pass("stack", "rdma_ucm and ib_uverbs are loaded");
    else if (loads_on_demand())
        report.add({State::warning, "stack-not-loaded",
                    "rdma_ucm is not loaded; the kernel will load it for the first program that uses rdma_cm",
                    fix});
    else
        report.fault("stack-not-loaded", "rdma_ucm is not loaded, so programs cannot use rdma_cm", fix);
}

} // namespace

bool check_module(Report &report, const Installation &installation, const Inventory &inventory)
{
    if (!is_loaded("zwarp")) {
        ModuleCheck(report, installation, inventory).explain();
        return false;
    }
    for (const Device &device : inventory.devices) {
        if (!device.node.path.empty() && device.node.abi_version != ZW_ABI_VERSION) {
            ModuleCheck(report, installation, inventory).explain_version(device.node.abi_version);
            return false;
        }
    }
    report.pass("module", "zwarp is loaded");
    check_stack(report);
    return true;
}

// A build tree also has modules for the kernels of its guests, which say nothing about this machine.
bool has_module_files(const Installation &installation)
{
    return !installation.dkms.empty() || std::ranges::any_of(paths_in("/lib/modules"), holds_module) ||
           holds_module(installation.prefix + "/kmod/" + installation.release);
}

} // namespace zwarp::tools::doctor
