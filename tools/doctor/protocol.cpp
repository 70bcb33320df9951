// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/doctor/protocol.h"

#include <netdb.h>

#include <algorithm>
#include <cstring>

#include "lib/error.h"
#include "lib/files.h"
#include "lib/settings.h"
#include "tools/run.h"

namespace zwarp::tools::doctor {
namespace {

// No interface has this name.
constexpr const char *no_interface = "/";

std::string word_for(const std::string &name)
{
    return name.empty() ? no_interface : name;
}

std::string name_in(const std::string &word)
{
    return word == no_interface ? "" : word;
}

// The name comes last, since it may have spaces.
std::string words_for(const Choice &device)
{
    return text("%d %d %u ", static_cast<int>(device.kind), static_cast<int>(device.driver),
                device.qp1_port) +
           word_for(device.interface) + ' ' + word_for(device.name);
}

template <typename Enum>
Enum enum_in(const std::string &word, Enum last)
{
    return static_cast<Enum>(parse_number(word, static_cast<uint64_t>(last)).value_or(0));
}

Choice choice_in(const Words &words)
{
    return {.name = name_in(join(Words(words.begin() + 4, words.end()), " ")),
            .interface = name_in(words[3]),
            .kind = enum_in(words[0], Kind::roce),
            .driver = enum_in(words[1], Driver::adapter),
            .qp1_port = static_cast<uint16_t>(number_in(words[2]))};
}

} // namespace

bool chooses_user_level(EngineChoice choice)
{
    const bool user_level = choice == EngineChoice::user || !has_kernel_device();

    require(!user_level || choice != EngineChoice::kernel, ENODEV,
            "there is no zwarp device that this user can open; zwarp doctor alone says why");
    if (user_level)
        check_user_settings();
    return user_level;
}

zw_ports ports_of(bool user_level)
{
    const zw_ports range = user_level ? user::Settings::read().ports
                                      : user::ports_in(read_file("/sys/module/zwarp/parameters/ports"));

    require(range.first != 0, ENODEV, "cannot read the module's ports parameter");
    return range;
}

End End::here(EngineChoice choice, int connection)
{
    const bool user_level = chooses_user_level(choice);
    const Address local = Address::local(connection);
    const Inventory inventory;
    const Interface *interface = inventory.interface_with(local);
    // rdma_cm reaches a loopback address through any device.
    const bool is_served =
        user_level || interface == nullptr || interface->loopback || inventory.has_device_on(*interface);

    return {.user_level = user_level,
            .ports = ports_of(user_level),
            .has_nft = prefers_nft(),
            .local = local.host_name(),
            .remote = Address::remote(connection).host_name(),
            .unserved = is_served ? "" : interface->name,
            .free_number = inventory.free_number(),
            .interface = interface != nullptr ? interface->name : "",
            .has_iwarp_link = interface != nullptr && inventory.has_iwarp_link_on(*interface),
            .device = interface != nullptr ? inventory.choice_on(*interface) : Choice()};
}

std::string End::line() const
{
    return join({greeting, user_level ? "user" : "kernel", text("%u-%u", ports.first, ports.last),
                 has_nft ? "nft" : "iptables", local, remote, word_for(unserved), std::to_string(free_number),
                 word_for(interface), has_iwarp_link ? "1" : "0", words_for(device)},
                " ");
}

std::optional<End> End::parse(const std::string &line)
{
    const std::string start = std::string(greeting) + ' ';
    const Words words = line.starts_with(start) ? split(line.substr(start.size())) : Words();
    // These two go into commands.
    const auto is_address = [](const std::string &word) {
        return word.size() < INET6_ADDRSTRLEN &&
               word.find_first_not_of("0123456789abcdef.:") == std::string::npos;
    };

    if (words.size() < 7 || user::ports_in(words[1]).first == 0 || !is_address(words[3]) ||
        !is_address(words[4]))
        return std::nullopt;

    End end{.user_level = words[0] == "user",
            .ports = user::ports_in(words[1]),
            .has_nft = words[2] == "nft",
            .local = words[3],
            .remote = words[4],
            .unserved = name_in(words[5]),
            .free_number = static_cast<unsigned>(number_in(words[6]))};

    if (words.size() >= 14) {
        end.interface = name_in(words[7]);
        end.has_iwarp_link = words[8] == "1";
        end.device = choice_in(Words(words.begin() + 9, words.end()));
    }
    return end;
}

size_t most_open(zw_ports range)
{
    return std::min((range.last - range.first + 2) / 2, 512);
}

std::string line_of(const std::string &start, const Ports &ports)
{
    std::string line = start;

    for (const uint16_t port : ports)
        line += text(" %u", port);
    return line;
}

Ports ports_among(const Words &words, zw_ports range)
{
    Ports ports;

    for (const std::string &word : words) {
        if (number_in(word) >= range.first && number_in(word) <= range.last)
            ports.push_back(number_in(word));
    }
    std::sort(ports.begin(), ports.end());
    ports.erase(std::unique(ports.begin(), ports.end()), ports.end());
    return ports;
}

std::vector<Address> resolve(const std::string &host, uint16_t port)
{
    const bool in_brackets = host.starts_with('[') && host.ends_with(']');
    const std::string name = in_brackets ? host.substr(1, host.size() - 2) : host;
    addrinfo hints{}, *first = nullptr;
    std::vector<Address> addresses;

    hints.ai_flags = AI_PASSIVE;
    hints.ai_socktype = SOCK_STREAM;
    if (const int error =
            getaddrinfo(host.empty() ? nullptr : name.c_str(), std::to_string(port).c_str(), &hints, &first))
        refuse(ENOENT, text("cannot find the address of %.300s: %s", host.c_str(), gai_strerror(error)));
    for (const addrinfo *entry = first; entry != nullptr; entry = entry->ai_next) {
        const Address address(entry->ai_addr);

        if (std::ranges::none_of(addresses,
                                 [&](const Address &other) { return other.has_host(address.host()); }))
            addresses.push_back(address);
    }
    freeaddrinfo(first);
    return addresses;
}

Fd make_socket(const Address &address, int type)
{
    Fd made(socket(address.family(), type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

    if (!made)
        refuse(errno, text("cannot make a socket: %s%s", strerror(errno),
                           errno == EMFILE ? "; this needs a ulimit -n of 1024" : ""));
    return made;
}

bool prefers_nft()
{
    return !find_tool("nft").empty() || find_tool("iptables").empty();
}

Step open_firewall(bool has_nft, const std::string &from, const char *protocol, const Ports &ports)
{
    const bool is_six = from.find(':') != std::string::npos;
    const std::string family = is_six ? "ip6" : "ip";

    if (!has_nft)
        return {"for ports in " + spans_of(ports, ":", " ") +
                    text("; do %stables -I INPUT -s %s -p %s --dport $ports -j ACCEPT; done", family.c_str(),
                         from.c_str(), protocol),
                true, true};
    // A packet has to pass every chain on the hook, and only root can list them.
    return {
        R"(nft list chains | awk '$1 == "table" { family = $2; table = $3 } $1 == "chain" { chain = $2 } )"
        "/hook input/ && family ~ /^(inet|" +
            family + R"()$/ { print "insert rule", family, table, chain, ")" + family + " saddr " + from +
            ' ' + protocol + " dport { " + spans_of(ports) + R"( } accept" }' | nft -f -)",
        true, true};
}

std::string spans_of(const Ports &ports, const char *to, const char *comma)
{
    Words spans;

    for (size_t first = 0, last = 0; first < ports.size(); first = ++last) {
        while (last + 1 < ports.size() && ports[last + 1] == ports[last] + 1)
            last++;
        spans.push_back(first == last ? text("%u", ports[first])
                                      : text("%u%s%u", ports[first], to, ports[last]));
    }
    return join(spans, comma);
}

} // namespace zwarp::tools::doctor
