// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/handshake.h"

#include <sys/random.h>

#include "sockets/policy.h"

namespace zwarp::sockets {
namespace {

// A connection that is over by then, or goes to a child process, costs no handshake.
constexpr Time least_age = 10 * millisecond;

} // namespace

Handshake::Handshake(Task &owner, Tcp &tcp) : owner_(owner), tcp_(tcp), start_(now() + least_age) {}

bool Handshake::has_reached(Time when)
{
    if (now() >= when)
        return true;
    owner_.wake_by(when);
    return false;
}

bool Handshake::begin()
{
    if (has_begun())
        return true;
    if (!has_reached(start_) || tcp_.is_connecting())
        return false;
    require(tcp_.is_established(), ENOTCONN, "it is being closed");
    require(!policy::shows_on(tcp_.fd()), EPERM, policy::reason);
    local_ = Address::local(tcp_.fd());
    remote_ = Address::remote(tcp_.fd());
    require(remote_.is_known(), ENOTCONN, "it is being closed");
    return true;
}

bool Handshake::is_engaged()
{
    wants_engagement_ = !engaged_;
    if (wants_engagement_)
        owner_.wake();
    return engaged_;
}

// The host's IPsec policies and routing rules may name the program's port. Only root can read the
// policies, but their headers show in the MTU.
void Handshake::require_same_path() const
{
    require(tcp_.has_path_mtu_of(call_.get()), EPERM, "its path differs from that of other ports");
}

Fd Handshake::open_socket() const
{
    return Fd(checked(socket(local_.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
}

bool Handshake::receive(void *message, size_t size)
{
    if (received_ < size) {
        const ssize_t got = outcome_of(
            recv(call_.get(), static_cast<char *>(message) + received_, size - received_, MSG_DONTWAIT));

        if (got <= 0 && got != -EAGAIN) {
            received_ = 0;
            refuse(ECONNREFUSED, "the peer declined");
        }
        received_ += std::max<ssize_t>(got, 0);
    }
    if (received_ < size)
        return false;
    received_ = 0;
    return true;
}

// The two ends take turns, so a message always fits.
void Handshake::send(const void *message, size_t size, int flags)
{
    require(::send(call_.get(), message, size, flags | MSG_DONTWAIT | MSG_NOSIGNAL) ==
                static_cast<ssize_t>(size),
            ECONNRESET, "the peer declined");
}

std::unique_ptr<CmId> Handshake::bind_cm_id() const
{
    auto id = std::make_unique<CmId>(owner_);
    Address address = local_.with_port(0);

    require(rdma_bind_addr(id->get(), &address.any) == 0, ENODEV, "no RDMA device has its address");
    return id;
}

wire::Secret Handshake::make_secret()
{
    wire::Secret secret{};

    require(getrandom(secret.data(), secret.size(), GRND_NONBLOCK) == sizeof(secret), EAGAIN,
            "the system gives no random numbers");
    return secret;
}

wire::Greeting Handshake::greeting(const Address &client, const Address &server,
                                   const wire::Secret &challenge)
{
    return {wire::magic, challenge, client.host(), server.host(), client.port(), server.port()};
}

} // namespace zwarp::sockets
