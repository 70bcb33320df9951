// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/policy.h"

#include <net/if.h>
#include <netinet/tcp.h>

#include <map>

#include "lib/address.h"
#include "sockets/tcp.h"

namespace zwarp::sockets {
namespace {

// TCP_AO_ADD_KEY, of Linux 6.7.
constexpr int add_authentication_key = 38;

// Cookies, by the number that each had, which bounds them. Never destroyed.
std::map<int, uint64_t> &listeners()
{
    static auto &all = *new std::map<int, uint64_t>;

    return all;
}

} // namespace

bool policy::is_option(int level, int name)
{
    switch (level) {
    case SOL_SOCKET:
        return name == SO_MARK || name == SO_BINDTODEVICE || name == SO_BINDTOIFINDEX;
    case IPPROTO_IP:
        return name == IP_XFRM_POLICY || name == IP_IPSEC_POLICY;
    case IPPROTO_IPV6:
        return name == IPV6_XFRM_POLICY || name == IPV6_IPSEC_POLICY;
    case IPPROTO_TCP:
        return name == TCP_MD5SIG || name == TCP_MD5SIG_EXT || name == add_authentication_key;
    default:
        return false;
    }
}

// A link-local address binds its socket to a device, and does the same for the iWARP connection.
bool policy::shows_on(int fd)
{
    using Name = std::array<char, IFNAMSIZ>;
    const Address local = Address::local(fd);
    const bool has_scope = local.family() == AF_INET6 && local.six.sin6_scope_id != 0;

    return socket_option<int>(fd, SOL_SOCKET, SO_MARK) != 0 ||
           (!has_scope && socket_option<Name>(fd, SOL_SOCKET, SO_BINDTODEVICE).front() != 0);
}

void policy::vouch_for(int listener)
{
    listeners()[listener] = cookie_of(listener);
}

void policy::distrust(int listener)
{
    std::erase_if(listeners(),
                  [cookie = cookie_of(listener)](const auto &each) { return each.second == cookie; });
}

bool policy::is_vouched_for(int listener)
{
    return std::ranges::any_of(
        listeners(), [cookie = cookie_of(listener)](const auto &each) { return each.second == cookie; });
}

} // namespace zwarp::sockets
