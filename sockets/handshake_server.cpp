// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/handshake.h"

namespace zwarp::sockets {
namespace {

// The client may start later than we do, or ask us to call again.
constexpr Time first_pause = 10 * millisecond;
constexpr Time last_pause = 10240 * millisecond;
constexpr const char *no_proof = "the greeting did not come from the peer";

class ServerHandshake final : public Handshake {
public:
    ServerHandshake(Task &owner, Tcp &tcp) : Handshake(owner, tcp) {}

    std::unique_ptr<Channel> advance() override;

private:
    enum class Stage { calling, greeted, owing_byte, awaiting_byte, taking_byte, owing_token, listening };

    void call();
    bool hear_greeting();
    void listen();
    void answer_greeting();
    void send_byte();
    void expect_byte();
    void offer_token();
    void send_token();
    std::unique_ptr<Channel> take_request();

    Stage stage_ = Stage::calling;
    Time next_call_ = 0;
    Time pause_ = first_pause;
    wire::Greeting greeting_{};
    uint8_t urgent_byte_ = 0;
    wire::Secret secret_{};
    std::unique_ptr<CmId> listener_;
};

void ServerHandshake::call()
{
    const Address source = local_.with_port(0);

    call_ = open_socket();
    set_socket_option(call_.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    checked(bind(call_.get(), &source.any, source.size()));
    deadline_ = now() + answer_time;
    // A failure shows when the greeting is read.
    (void)connect(call_.get(), &remote_.any, remote_.size());
    owner_.watch(call_.get());
}

bool ServerHandshake::hear_greeting()
{
    if (!call_ && has_reached(next_call_))
        call();
    try {
        return call_ && receive(&greeting_, sizeof(greeting_));
    } catch (const Refusal &) {
        require(pause_ <= last_pause, ECONNREFUSED, "the peer takes no call");
        call_ = Fd();
        deadline_ = never;
        next_call_ = now() + std::exchange(pause_, 4 * pause_);
        owner_.wake_by(next_call_);
        return false;
    }
}

// rdma_cm chooses a port without asking TCP, which may be using it.
void ServerHandshake::listen()
{
    constexpr int most_tries = 64;

    for (int tries = 1;; tries++) {
        listener_ = bind_cm_id();
        if (rdma_listen(listener_->get(), 0) == 0)
            return;
        require(errno == EADDRINUSE && tries < most_tries, errno, "rdma_cm cannot listen");
    }
}

void ServerHandshake::answer_greeting()
{
    const wire::Greeting expected = greeting(remote_, local_, greeting_.challenge);

    require(memcmp(&greeting_, &expected, sizeof(expected)) == 0, EPROTO,
            "the greeting is not for this connection");
    require_no_sigurg();
    require_same_path();
    stage_ = Stage::greeted;
    if (!is_engaged())
        return;
    listen();
    secret_ = make_secret();
    urgent_byte_ = make_secret().front();
    tcp_.find_positions(false);
    said_.rdma_port = ntohs(rdma_get_src_port(listener_->get()));
    offer_proof();
    deadline_ = now() + connect_time;
    stage_ = Stage::owing_byte;
}

void ServerHandshake::send_byte()
{
    send_urgent_byte(urgent_byte_);
    stage_ = Stage::awaiting_byte;
}

// A byte on the call may be a guess. It only keeps most strangers from making the program wait.
void ServerHandshake::expect_byte()
{
    require(heard_.urgent_byte == urgent_byte_, EACCES, no_proof);
    tcp_.wanted_byte = urgent_byte_;
    stage_ = Stage::taking_byte;
}

void ServerHandshake::offer_token()
{
    require(tcp_.urgent_byte == urgent_byte_, EACCES, no_proof);
    offer_proof();
    stage_ = Stage::owing_token;
}

void ServerHandshake::send_token()
{
    tcp_.owe_token({greeting_.challenge, secret_});
    stage_ = Stage::listening;
}

std::unique_ptr<Channel> ServerHandshake::take_request()
{
    for (std::unique_ptr<CmId> &request : std::exchange(listener_->requests, {})) {
        if (Channel::has_proof(*request, secret_))
            return std::make_unique<Channel>(owner_, tcp_, std::move(call_), std::move(request),
                                             greeting_.challenge, secret_);
        rdma_reject(request->get(), nullptr, 0);
    }
    require_call();
    return nullptr;
}

std::unique_ptr<Channel> ServerHandshake::advance()
{
    if (stage_ == Stage::greeted || (stage_ == Stage::calling && begin() && hear_greeting()))
        answer_greeting();
    if (stage_ == Stage::owing_byte && is_peer_ready())
        send_byte();
    if (stage_ == Stage::awaiting_byte && hear_offer())
        expect_byte();
    if (stage_ == Stage::taking_byte && take_proof(greeting_.challenge))
        offer_token();
    else if (stage_ == Stage::owing_token && is_peer_ready())
        send_token();
    if (stage_ == Stage::listening) {
        if (auto channel = take_request())
            return channel;
    }
    require(must_go_on() || !has_reached(deadline_), ETIMEDOUT,
            listener_ ? "the upgrade took too long" : "the call to the peer went unanswered");
    return nullptr;
}

} // namespace

std::unique_ptr<Handshake> make_server_handshake(Task &owner, Tcp &tcp)
{
    return std::make_unique<ServerHandshake>(owner, tcp);
}

} // namespace zwarp::sockets
