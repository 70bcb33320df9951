// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/handshake.h"

namespace zwarp::sockets {
namespace {

constexpr Time listening_time = 15 * second;
constexpr int resolving_milliseconds = 5000;
constexpr const char *no_proof = "the caller did not prove that it is the peer";

// connect() avoids a port that has been listened on until its TIME_WAIT is over, so a program
// that made offers at any rate could run the host out of ports.
void count_offer()
{
    constexpr unsigned most_in_a_minute = 2048;
    static Time minute;
    static unsigned count;

    if (const Time present = now() / (60 * second); std::exchange(minute, present) != present)
        count = 0;
    require(count++ < most_in_a_minute, EBUSY, "the program makes too many connections");
}

class ClientHandshake final : public Handshake {
public:
    ClientHandshake(Task &owner, Tcp &tcp) : Handshake(owner, tcp) {}

    std::unique_ptr<Channel> advance() override;

    void close_descriptors() override
    {
        Handshake::close_descriptors();
        listener_ = Fd();
    }

private:
    enum class Stage {
        young,
        listening,
        awaiting_byte,
        taking_byte,
        owing_byte,
        awaiting_token,
        taking_token,
        resolving_address,
        resolving_route
    };

    void listen();
    bool take_call();
    void greet();
    void offer_byte();
    void send_byte();
    void resolve_address();

    Stage stage_ = Stage::young;
    Fd listener_;
    std::unique_ptr<CmId> id_;
    wire::Secret challenge_{}, secret_{};
};

void ClientHandshake::listen()
{
    const int programs_choice = socket_option<int>(tcp_.fd(), SOL_SOCKET, SO_REUSEADDR);

    count_offer();
    listener_ = open_socket();
    set_socket_option(listener_.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    set_socket_option(tcp_.fd(), SOL_SOCKET, SO_REUSEADDR, 1);

    const bool listens =
        bind(listener_.get(), &local_.any, local_.size()) == 0 && ::listen(listener_.get(), SOMAXCONN) == 0;

    set_socket_option(tcp_.fd(), SOL_SOCKET, SO_REUSEADDR, programs_choice);
    require(listens, EADDRINUSE, "another socket shares its port");
    owner_.watch(listener_.get());
    deadline_ = now() + listening_time;
    stage_ = Stage::listening;
}

bool ClientHandshake::take_call()
{
    while (!call_) {
        Fd call(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));

        if (!call)
            return false;
        if (Address::remote(call.get()).has_host(remote_.host()))
            call_ = std::move(call);
    }
    return true;
}

void ClientHandshake::greet()
{
    listener_ = Fd();
    require_no_sigurg();
    require_same_path();
    id_ = bind_cm_id();
    challenge_ = make_secret();
    tcp_.find_positions(true);
    owner_.watch(call_.get());
    // Should we give up, the server hears of it by a reset.
    set_socket_option(call_.get(), SOL_SOCKET, SO_LINGER, reset_at_close);

    const wire::Greeting message = greeting(local_, remote_, challenge_);

    send(&message, sizeof(message));
    deadline_ = now() + connect_time;
    stage_ = Stage::awaiting_byte;
}

void ClientHandshake::offer_byte()
{
    require(tcp_.urgent_byte.has_value(), EACCES, no_proof);
    said_.urgent_byte = tcp_.urgent_byte.value_or(0);
    // The answer that explains our byte must arrive though we give up.
    set_socket_option(call_.get(), SOL_SOCKET, SO_LINGER, linger{});
    offer_proof();
    stage_ = Stage::owing_byte;
}

void ClientHandshake::send_byte()
{
    send_urgent_byte(said_.urgent_byte);
    stage_ = Stage::awaiting_token;
}

void ClientHandshake::resolve_address()
{
    Address target = remote_.with_port(heard_.rdma_port);

    require(tcp_.secret.has_value(), EACCES, no_proof);
    secret_ = tcp_.secret.value_or(secret_);
    checked(rdma_resolve_addr(id_->get(), nullptr, &target.any, resolving_milliseconds));
    stage_ = Stage::resolving_address;
}

std::unique_ptr<Channel> ClientHandshake::advance()
{
    if (stage_ == Stage::young && begin())
        listen();
    if (stage_ == Stage::listening && take_call() && is_engaged())
        greet();
    if (stage_ == Stage::awaiting_byte && hear_offer())
        stage_ = Stage::taking_byte;
    if (stage_ == Stage::taking_byte && take_proof(challenge_))
        offer_byte();
    else if (stage_ == Stage::owing_byte && is_peer_ready())
        send_byte();
    else if (stage_ == Stage::awaiting_token && hear_offer())
        stage_ = Stage::taking_token;
    if (stage_ == Stage::taking_token && take_proof(challenge_))
        resolve_address();
    require(id_ == nullptr || must_go_on() || !id_->has_ended(), ENODEV, "rdma_cm cannot reach the peer");
    if (stage_ == Stage::resolving_address && id_->has_seen(RDMA_CM_EVENT_ADDR_RESOLVED)) {
        checked(rdma_resolve_route(id_->get(), resolving_milliseconds));
        stage_ = Stage::resolving_route;
    }
    if (stage_ == Stage::resolving_route && id_->has_seen(RDMA_CM_EVENT_ROUTE_RESOLVED))
        return std::make_unique<Channel>(owner_, tcp_, std::move(call_), std::move(id_), secret_, challenge_);
    if (!must_go_on() && has_reached(deadline_))
        refuse(ETIMEDOUT, stage_ == Stage::listening ? "the peer did not call" : "the upgrade took too long");
    return nullptr;
}

} // namespace

std::unique_ptr<Handshake> make_client_handshake(Task &owner, Tcp &tcp)
{
    return std::make_unique<ClientHandshake>(owner, tcp);
}

} // namespace zwarp::sockets
