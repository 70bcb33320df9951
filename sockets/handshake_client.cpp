// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <fcntl.h>

#include "sockets/handshake.h"

namespace zwarp::sockets {
namespace {

constexpr Time listening_time = 15 * second;
constexpr int resolving_milliseconds = 5000;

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
    [[nodiscard]] bool must_go_on() const override
    {
        return stage_ == Stage::ready || stage_ == Stage::proving;
    }

    void close_descriptors() override
    {
        Handshake::close_descriptors();
        listener_ = Fd();
    }

private:
    enum class Stage {
        young,
        listening,
        greeted,
        reading,
        ready,
        proving,
        resolving_address,
        resolving_route
    };

    void listen();
    bool take_call();
    void greet();
    void hear_first_answer();
    void say_ready();
    void hear_answer();
    void take_proof();
    void resolve_address();

    Stage stage_ = Stage::young;
    Fd listener_;
    std::unique_ptr<CmId> id_;
    wire::Secret challenge_{}, secret_{};
    wire::Answer answer_{};
    bool has_echoed_ = false;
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
    require(ORIGINAL(fcntl)(tcp_.fd(), F_GETOWN) == 0, EBUSY, "the program asks for SIGURG");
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
    stage_ = Stage::greeted;
}

// It ends in an urgent byte, since some firewalls turn those into ordinary ones.
void ClientHandshake::hear_first_answer()
{
    if (!receive(&answer_, sizeof(answer_)))
        return;
    require(sockatmark(call_.get()) == 1, EPROTO, "urgent data does not get through");
    stage_ = Stage::reading;
}

void ClientHandshake::say_ready()
{
    tcp_.awaited_position = answer_.written;
    if (tcp_.bytes_read() < answer_.written)
        return;

    const wire::Ready message{tcp_.bytes_read(), tcp_.urgent_byte.value_or(0)};

    send(&message, sizeof(message));
    tcp_.expect_proof(challenge_);
    stage_ = Stage::ready;
}

void ClientHandshake::hear_answer()
{
    try {
        if (!receive(&answer_, sizeof(answer_)))
            return;
    } catch (const Refusal &) {
        // The server answers before it writes a proof.
        tcp_.expect_no_proof();
        throw;
    }
    if (answer_.has_proof != 0)
        tcp_.confirm_proof();
    else
        tcp_.expect_no_proof();
    stage_ = answer_.has_proof != 0 ? Stage::proving : Stage::reading;
    owner_.wake();
}

void ClientHandshake::take_proof()
{
    tcp_.strip_proof();
    if (tcp_.is_held()) {
        if (!has_reached(deadline_ + answer_time))
            return;
        tcp_.expect_no_proof();
    }
    require(std::exchange(has_echoed_, true) ? tcp_.secret.has_value() : tcp_.urgent_byte.has_value(), EACCES,
            "the caller did not prove that it is the peer");
    if (tcp_.secret)
        return resolve_address();
    stage_ = Stage::reading;
    owner_.wake();
}

void ClientHandshake::resolve_address()
{
    Address target = remote_.with_port(answer_.rdma_port);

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
    if (stage_ == Stage::greeted)
        hear_first_answer();
    if (stage_ == Stage::reading)
        say_ready();
    if (stage_ == Stage::ready)
        hear_answer();
    if (stage_ == Stage::proving)
        take_proof();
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
