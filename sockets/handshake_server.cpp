// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/handshake.h"

namespace zwarp::sockets {
namespace {

// The client may start later than we do, or ask us to call again.
constexpr Time first_pause = 10 * millisecond;
constexpr Time last_pause = 10240 * millisecond;
// A client that is this far behind would never catch up with a stream. The program's writes then
// wait a while, as they would for a full buffer.
constexpr size_t far_behind = 16 << 10;
constexpr Time first_hold = 100 * millisecond;

class ServerHandshake final : public Handshake {
public:
    ServerHandshake(Task &owner, Tcp &tcp) : Handshake(owner, tcp) {}
    ~ServerHandshake() override { tcp_.holds_writes = false; }

    std::unique_ptr<Channel> advance() override;

private:
    enum class Stage { calling, greeted, owing_byte, owing_token, listening };

    void call();
    bool hear_greeting();
    void listen();
    void answer_greeting();
    [[nodiscard]] wire::Answer answer(bool has_proof) const;
    void hear_ready();
    void require_call() const;
    std::unique_ptr<Channel> take_request();

    Stage stage_ = Stage::calling;
    Time next_call_ = 0;
    Time hold_ = first_hold, hold_ends_ = never;
    Time pause_ = first_pause;
    wire::Greeting greeting_{};
    wire::Ready ready_{};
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

wire::Answer ServerHandshake::answer(bool has_proof) const
{
    return {tcp_.bytes_written(), has_proof ? 1U : 0U, ntohs(rdma_get_src_port(listener_->get()))};
}

void ServerHandshake::answer_greeting()
{
    const wire::Greeting expected = greeting(remote_, local_, greeting_.challenge);

    require(memcmp(&greeting_, &expected, sizeof(expected)) == 0, EPROTO,
            "the greeting is not for this connection");
    require_same_path();
    stage_ = Stage::greeted;
    if (!is_engaged())
        return;
    listen();
    secret_ = make_secret();
    urgent_byte_ = make_secret().front();
    tcp_.find_positions(false);

    const wire::Answer first = answer(false);
    std::array<char, sizeof(first) + 1> message{};

    memcpy(message.data(), &first, sizeof(first));
    send(message.data(), message.size(), MSG_OOB);
    deadline_ = now() + connect_time;
    stage_ = Stage::owing_byte;
}

void ServerHandshake::hear_ready()
{
    if (!receive(&ready_, sizeof(ready_)))
        return;
    require(stage_ == Stage::owing_byte || ready_.urgent_byte == urgent_byte_, EACCES,
            "the greeting did not come from the peer");
    require_call();

    const wire::Answer message = answer(ready_.read == tcp_.bytes_written());

    send(&message, sizeof(message));
    if (message.has_proof == 0) {
        if (message.written - ready_.read >= far_behind && !std::exchange(tcp_.holds_writes, true))
            hold_ends_ = now() + std::exchange(hold_, 2 * hold_);
    } else if (stage_ == Stage::owing_byte) {
        tcp_.owe_urgent_byte(urgent_byte_);
        stage_ = Stage::owing_token;
    } else {
        tcp_.owe_token({greeting_.challenge, secret_});
        tcp_.holds_writes = false;
        stage_ = Stage::listening;
    }
}

// The client ends the call if it gives up, or dies.
void ServerHandshake::require_call() const
{
    char unused = 0;

    require(outcome_of(recv(call_.get(), &unused, 1, MSG_PEEK | MSG_DONTWAIT)) == -EAGAIN, ECONNRESET,
            "the peer declined");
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
    if (stage_ == Stage::owing_byte || stage_ == Stage::owing_token)
        hear_ready();
    if (tcp_.holds_writes && has_reached(hold_ends_))
        tcp_.holds_writes = false;
    if (stage_ == Stage::listening) {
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
