// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How this copy of zwarp was installed, which decides the commands that bring a missing part.
#pragma once

#include <sys/utsname.h>

#include "lib/files.h"
#include "tools/doctor/report.h"
#include "tools/engines.h"
#include "tools/program.h"

namespace zwarp::tools::doctor {

struct Installation {
    Installation()
    {
        utsname system{};

        uname(&system);
        release = system.release;
        if (exists(folder_of(prefix) + "/kmod/Kbuild"))
            tree = folder_of(prefix);
        packaged = prefix == "/usr" && exists("/usr/share/doc/zwarp-tools/copyright");
        for (const std::string &source : paths_in("/usr/src", "zwarp-")) {
            if (tree.empty() && exists(source + "/dkms.conf") && !find_tool("dkms").empty())
                dkms = "zwarp/" + name_of(source).substr(sizeof("zwarp"));
        }
    }

    // In the build tree, if this is one; and otherwise in the sources, wherever those are now.
    [[nodiscard]] Step make(const std::string &arguments, bool root) const
    {
        if (!tree.empty())
            return {"make -C " + quote(tree) + ' ' + arguments, root};
        return {R"(make -C "${SOURCE:?the folder of the zwarp sources}" )" + arguments, root, false,
                "SOURCE"};
    }

    // `part` is a target of the Makefile, and `files` the pattern of what that builds, from the prefix.
    [[nodiscard]] Step restore(const std::string &part, const std::string &package,
                               const std::string &files) const
    {
        if (packaged)
            return {"apt-get install --reinstall " + package};
        if (!tree.empty())
            return {"rm -f " + quote(prefix) + '/' + files + " && " + make(part, false).command, false};
        return make("install-" + part + " PREFIX=" + quote(prefix), true);
    }

    std::string prefix = tools::prefix();
    std::string release; // of the running kernel
    std::string tree;    // the sources, if the command runs from their build folder
    std::string dkms;    // "zwarp/VERSION", if DKMS has the sources
    bool packaged = false;
};

} // namespace zwarp::tools::doctor
