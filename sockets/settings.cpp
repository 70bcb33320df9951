// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/settings.h"

#include <arpa/inet.h>
#include <fcntl.h>

#include <cstring>

#include "lib/env.h"
#include "lib/fd.h"

namespace zwarp::sockets {
namespace {

constexpr uint64_t kib = 1 << 10, mib = 1 << 20;

bool parse_network(const std::string &word, Settings::Network &network)
{
    const size_t slash = word.find('/');
    const std::string host = word.substr(0, slash);
    const bool is_six = host.find(':') != std::string::npos;
    const unsigned most = is_six ? 128 : 32;
    const auto bits = slash != std::string::npos ? parse_number(word.substr(slash + 1), most) : most;

    network.bits = bits.value_or(0) + 128 - most;
    return bits && inet_pton(AF_INET6, (is_six ? host : "::ffff:" + host).c_str(), &network.address) == 1;
}

std::vector<Settings::Network> read_peers()
{
    const Setting peers("ZWARP_SOCKETS_PEERS");
    std::vector<Settings::Network> networks;

    // An empty list names nobody.
    for (const std::string &word : peers.is_set() ? peers.list() : Words{"all"}) {
        Settings::Network network{};

        if (spells(word, "none"))
            continue;
        if (!spells(word, "all") && !parse_network(word, network))
            peers.refuse_word(word, "all, none, or addresses and networks such as 10.0.0.0/8");
        networks.push_back(network);
    }
    return networks;
}

Fd open_log(const std::string &path)
{
    return Fd(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
}

std::string read_log()
{
    std::string path(Setting("ZWARP_SOCKETS_LOG").unless("none"));

    if (spells(path, "stderr"))
        return "stderr";
    if (!path.empty() && !open_log(path))
        refuse(EINVAL, text("ZWARP_SOCKETS_LOG names %s, which cannot be written: %s", path.c_str(),
                            strerror(errno)));
    return path;
}

} // namespace

Settings Settings::read()
{
    const std::initializer_list<Setting::Unit> sizes{{"k", kib}, {"kb", kib}, {"kib", kib},
                                                     {"m", mib}, {"mb", mib}, {"mib", mib}};

    return {read_peers(),
            Setting("ZWARP_SOCKETS_BUFFER").number(mib, 16 * kib, 64 * mib, "a size from 16K to 64M", sizes),
            static_cast<unsigned>(
                Setting("ZWARP_SOCKETS_SPIN")
                    .number(500, 0, 100000, "a number of microseconds up to 100000", {{"us", 1}})),
            read_log()};
}

bool Settings::allows(const Address &peer) const
{
    return std::any_of(peers.begin(), peers.end(),
                       [&](const Network &each) { return peer.has_host(each.address, each.bits); });
}

void Settings::record(const std::string &line) const
{
    if (log.empty())
        return;

    const std::string whole = text("zwarp[%d]: %s", getpid(), line.c_str()) + '\n';
    const Fd file = log == "stderr" ? Fd() : open_log(log);

    (void)!write(log == "stderr" ? STDERR_FILENO : file.get(), whole.data(), whole.size());
}

const Settings &settings()
{
    // Never destroyed, since programs use sockets in their own destructors.
    static const Settings &once = *[] {
        auto *fresh = new Settings;

        error_of([fresh] { *fresh = Settings::read(); });
        return fresh;
    }();

    return once;
}

} // namespace zwarp::sockets
