// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/handshake.h"

namespace zwarp::sockets {
namespace {

// The client may start later than we do, or ask us to call again.
constexpr Time first_pause = 10 * millisecond;
constexpr Time last_pause = 10240 * millisecond;

class ServerHandshake final : public Handshake {
public:
    ServerHandshake(Task &owner, Tcp &tcp) : Handshake(owner, tcp) {}

    std::unique_ptr<Channel> advance() override;

private:
    void call();
    bool hear_greeting();
    void listen();
    void answer();
    std::unique_ptr<Channel> take_request();

    Time next_call_ = 0;
    Time pause_ = first_pause;
    wire::Greeting greeting_{};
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

void ServerHandshake::answer()
{
    const wire::Greeting expected = greeting(remote_, local_, greeting_.challenge);

    require(memcmp(&greeting_, &expected, sizeof(expected)) == 0, EPROTO,
            "the greeting is not for this connection");
    if (!is_engaged())
        return;
    listen();
    secret_ = make_secret();
    tcp_.find_positions(false);

    const wire::Answer message{tcp_.bytes_written(), ntohs(rdma_get_src_port(listener_->get()))};

    require(now() < deadline_, ETIMEDOUT, "the upgrade took too long");
    send(&message, sizeof(message));
    tcp_.owe_token({greeting_.challenge, secret_});
    deadline_ = now() + connect_time;
}

std::unique_ptr<Channel> ServerHandshake::take_request()
{
    char unused = 0;

    for (std::unique_ptr<CmId> &request : std::exchange(listener_->requests, {})) {
        if (Channel::has_proof(*request, secret_))
            return std::make_unique<Channel>(owner_, tcp_, std::move(call_), std::move(request),
                                             greeting_.challenge, secret_);
        rdma_reject(request->get(), nullptr, 0);
    }
    // The client ends the call if it gives up.
    require(outcome_of(recv(call_.get(), &unused, 1, MSG_PEEK | MSG_DONTWAIT)) == -EAGAIN, ECONNRESET,
            "the peer declined");
    return nullptr;
}

std::unique_ptr<Channel> ServerHandshake::advance()
{
    if (!listener_ && begin() && hear_greeting())
        answer();
    if (listener_) {
        if (auto channel = take_request())
            return channel;
    }
    require(!has_reached(deadline_), ETIMEDOUT,
            listener_ ? "the upgrade took too long" : "the call to the peer went unanswered");
    return nullptr;
}

} // namespace

std::unique_ptr<Handshake> make_server_handshake(Task &owner, Tcp &tcp)
{
    return std::make_unique<ServerHandshake>(owner, tcp);
}

} // namespace zwarp::sockets
