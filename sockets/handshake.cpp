// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/handshake.h"

#include <fcntl.h>
#include <sys/random.h>

#include "sockets/policy.h"

namespace zwarp::sockets {
namespace {

// A connection that is over by then, or goes to a child process, costs no handshake.
constexpr Time least_age = 10 * millisecond;
// A reader that is this far behind would never catch up with a stream. The program's writes then
// wait a while, as they would for a full buffer.
constexpr size_t far_behind = 16 << 10;
constexpr Time first_hold = 100 * millisecond;
// For the peer's layer to take the urgent byte. It is short, since a stranger may be the one who answers.
constexpr Time taking_time = second;

} // namespace

Handshake::Handshake(Task &owner, Tcp &tcp)
    : owner_(owner), tcp_(tcp), hold_(first_hold), start_(now() + least_age)
{
}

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
    return Fd(checked(socket(local_.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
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

// The peer ends the call if it gives up, or dies.
void Handshake::require_call() const
{
    char unused = 0;

    require(outcome_of(recv(call_.get(), &unused, 1, MSG_PEEK | MSG_DONTWAIT)) == -EAGAIN, ECONNRESET,
            "the peer declined");
}

void Handshake::require_no_sigurg() const
{
    require(ORIGINAL(fcntl)(tcp_.fd(), F_GETOWN) == 0, EBUSY, "the program asks for SIGURG");
}

// It ends in an urgent byte, since some firewalls turn those into ordinary ones.
void Handshake::offer_proof()
{
    std::array<char, sizeof(said_) + 1> message{};

    said_.written = tcp_.bytes_written();
    said_.has_proof = 0;
    memcpy(message.data(), &said_, sizeof(said_));
    send(message.data(), message.size(), MSG_OOB);
    hold_ = first_hold;
}

bool Handshake::is_peer_ready()
{
    if (receive(&ready_, sizeof(ready_))) {
        require_call();
        said_.written = tcp_.bytes_written();
        said_.has_proof = ready_.read == said_.written ? 1 : 0;
        send(&said_, sizeof(said_));
        if (said_.written - ready_.read >= far_behind && !std::exchange(tcp_.holds_writes, true))
            hold_ends_ = now() + std::exchange(hold_, 2 * hold_);
    }
    if (tcp_.holds_writes && (said_.has_proof != 0 || has_reached(hold_ends_)))
        tcp_.holds_writes = false;
    return said_.has_proof != 0;
}

void Handshake::send_urgent_byte(uint8_t byte)
{
    tcp_.owe_urgent_byte(byte);
    byte_taken_by_ = now() + taking_time;
    owner_.wake_by(byte_taken_by_);
}

// The peer makes its offer as soon as it has taken our byte.
bool Handshake::hear_offer()
{
    if (!receive(&heard_, sizeof(heard_))) {
        if (has_reached(byte_taken_by_))
            byte_taken_by_ = 0;
        return false;
    }
    byte_taken_by_ = 0;
    require(sockatmark(call_.get()) == 1, EPROTO, "urgent data does not get through");
    receiving_ = Receiving::reading;
    return true;
}

void Handshake::say_ready(const wire::Secret &challenge)
{
    tcp_.awaited_position = heard_.written;
    if (tcp_.bytes_read() < heard_.written)
        return;
    require_no_sigurg();

    const wire::Ready message{tcp_.bytes_read()};

    send(&message, sizeof(message));
    tcp_.expect_proof(challenge);
    receiving_ = Receiving::ready;
}

void Handshake::hear_answer()
{
    try {
        if (!receive(&heard_, sizeof(heard_)))
            return;
    } catch (const Refusal &) {
        // The peer answers before it writes a proof.
        tcp_.expect_no_proof();
        throw;
    }
    if (heard_.has_proof != 0)
        tcp_.confirm_proof();
    else
        tcp_.expect_no_proof();
    receiving_ = heard_.has_proof != 0 ? Receiving::confirmed : Receiving::reading;
    owner_.wake();
}

bool Handshake::take_proof(const wire::Secret &challenge)
{
    if (receiving_ == Receiving::reading)
        say_ready(challenge);
    if (receiving_ == Receiving::ready)
        hear_answer();
    tcp_.strip_proof();
    // By then the peer has given up too.
    if (tcp_.is_held() && has_reached(deadline_ + answer_time))
        tcp_.expect_no_proof();
    return receiving_ == Receiving::confirmed && !tcp_.is_held();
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
