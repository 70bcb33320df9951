// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/settings.h"

#include <arpa/inet.h>
#include <fcntl.h>

#include <charconv>
#include <cstring>

#include "lib/text.h"
#include "sockets/system.h"

namespace zwarp::sockets {
namespace {

std::string_view setting(const char *name, std::string_view usual)
{
    const char *value = secure_getenv(name);

    return value == nullptr || trim(value).empty() ? usual : trim(value);
}

[[noreturn]] void refuse_setting(const char *name, std::string_view value, const char *advice)
{
    refuse(EINVAL, text("%s has \"%.60s\"; give %s", name, std::string(value).c_str(), advice));
}

// Takes the digits off the front.
bool take_number(std::string_view &word, unsigned &number)
{
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);

    word = trim({end, word.end()});
    return error == std::errc{};
}

bool parse_network(std::string_view word, Settings::Network &network)
{
    const size_t slash = word.find('/');
    const std::string host(word.substr(0, slash));
    const bool is_six = host.find(':') != std::string::npos;
    const unsigned most = is_six ? 128 : 32;
    std::string_view length = word.substr(slash + 1);
    unsigned bits = most;

    if (slash != std::string_view::npos && (!take_number(length, bits) || !length.empty() || bits > most))
        return false;
    network.bits = bits + 128 - most;
    return inet_pton(AF_INET6, (is_six ? host : "::ffff:" + host).c_str(), &network.address) == 1;
}

std::vector<Settings::Network> read_peers()
{
    constexpr const char *name = "ZWARP_SOCKETS_PEERS";
    std::vector<Settings::Network> networks;
    // An empty list names nobody.
    std::string_view rest = secure_getenv(name) == nullptr ? "all" : setting(name, "none");

    for (auto word = take_word(rest); !word.empty(); word = take_word(rest)) {
        Settings::Network network{};

        if (spells(word, "none"))
            continue;
        if (!spells(word, "all") && !parse_network(word, network))
            refuse_setting(name, word, "all, none, or addresses and networks such as 10.0.0.0/8");
        networks.push_back(network);
    }
    return networks;
}

size_t read_buffer()
{
    constexpr const char *name = "ZWARP_SOCKETS_BUFFER";
    const std::string_view value = setting(name, "1M");
    std::string_view unit = value;
    unsigned number = 0;
    const auto is = [&unit](const std::string &letter) {
        return spells(unit, letter) || spells(unit, letter + "b") || spells(unit, letter + "ib");
    };

    take_number(unit, number);

    const uint64_t size = uint64_t{number} * (unit.empty() ? 1 : is("k") ? 1 << 10 : is("m") ? 1 << 20 : 0);

    if (size < 16 << 10 || size > 64 << 20)
        refuse_setting(name, value, "a size from 16K to 64M");
    return size;
}

unsigned read_spin()
{
    constexpr const char *name = "ZWARP_SOCKETS_SPIN";
    const std::string_view value = setting(name, "500");
    std::string_view unit = value;
    unsigned number = 0;

    if (!take_number(unit, number) || !(unit.empty() || spells(unit, "us")) || number > 100 * millisecond)
        refuse_setting(name, value, "a number of microseconds up to 100000");
    return number;
}

Fd open_log(const std::string &path)
{
    return Fd(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
}

std::string read_log()
{
    std::string path(setting("ZWARP_SOCKETS_LOG", "none"));

    if (spells(path, "none"))
        return "";
    if (spells(path, "stderr"))
        return "stderr";
    if (!open_log(path))
        refuse(EINVAL, text("ZWARP_SOCKETS_LOG names %s, which cannot be written: %s", path.c_str(),
                            strerror(errno)));
    return path;
}

} // namespace

Settings Settings::read()
{
    return {read_peers(), read_buffer(), read_spin(), read_log()};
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

        user::error_of([fresh] { *fresh = Settings::read(); });
        return fresh;
    }();

    return once;
}

} // namespace zwarp::sockets
