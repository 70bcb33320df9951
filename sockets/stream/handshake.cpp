// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/stream/handshake.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/random.h>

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

constexpr Time listening_time = 15 * second;
constexpr int resolving_milliseconds = 5000;
constexpr const char *unproven_server = "the caller did not prove that it is the peer";

// connect() avoids a port that has been listened on until its TIME_WAIT is over, so a program
// that made offers at any rate could run the host out of ports.
void count_offer()
{
    constexpr unsigned most_in_a_minute = 2048;
    static constinit std::atomic<Time> minute;
    static constinit std::atomic<unsigned> count;

    if (const Time present = now() / (60 * second); minute.exchange(present) != present)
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
    bool accept_control();
    void greet();
    void offer_byte();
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

bool ClientHandshake::accept_control()
{
    while (!control_) {
        Fd accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));

        if (!accepted)
            return false;
        if (Address::remote(accepted.get()).has_host(remote_.host()))
            control_ = std::move(accepted);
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
    owner_.watch(control_.get());
    // Should we give up, the server hears of it by a reset.
    set_socket_option(control_.get(), SOL_SOCKET, SO_LINGER, reset_at_close);

    const wire::Greeting message = greeting(local_, remote_, challenge_);

    send(&message, sizeof(message));
    deadline_ = now() + connect_time;
    stage_ = Stage::awaiting_byte;
}

void ClientHandshake::offer_byte()
{
    require(tcp_.urgent_byte.has_value(), EACCES, unproven_server);
    said_.urgent_byte = tcp_.urgent_byte.value_or(0);
    // The answer that explains our byte must arrive though we give up.
    set_socket_option(control_.get(), SOL_SOCKET, SO_LINGER, linger{});
    offer_proof();
    stage_ = Stage::owing_byte;
}

void ClientHandshake::resolve_address()
{
    Address target = remote_.with_port(heard_.rdma_port);

    require(tcp_.secret.has_value(), EACCES, unproven_server);
    secret_ = tcp_.secret.value_or(secret_);
    checked(rdma_resolve_addr(id_->get(), nullptr, &target.any, resolving_milliseconds));
    stage_ = Stage::resolving_address;
}

std::unique_ptr<Channel> ClientHandshake::advance()
{
    if (stage_ == Stage::young && begin())
        listen();
    if (stage_ == Stage::listening && accept_control() && is_engaged())
        greet();
    if (stage_ == Stage::awaiting_byte && hear_offer())
        stage_ = Stage::taking_byte;
    if (stage_ == Stage::taking_byte && take_proof(challenge_)) {
        offer_byte();
    } else if (stage_ == Stage::owing_byte && is_peer_ready()) {
        send_urgent_byte(said_.urgent_byte);
        stage_ = Stage::awaiting_token;
    } else if (stage_ == Stage::awaiting_token && hear_offer()) {
        stage_ = Stage::taking_token;
    }
    if (stage_ == Stage::taking_token && take_proof(challenge_))
        resolve_address();
    require(id_ == nullptr || must_go_on() || !id_->has_ended(), ENODEV, "rdma_cm cannot reach the peer");
    if (stage_ == Stage::resolving_address && id_->has_seen(RDMA_CM_EVENT_ADDR_RESOLVED)) {
        checked(rdma_resolve_route(id_->get(), resolving_milliseconds));
        stage_ = Stage::resolving_route;
    }
    if (stage_ == Stage::resolving_route && id_->has_seen(RDMA_CM_EVENT_ROUTE_RESOLVED))
        return make_channel(std::move(id_), secret_, challenge_);
    if (!must_go_on() && has_reached(deadline_))
        refuse(ETIMEDOUT, stage_ == Stage::listening ? "the peer did not call" : "the upgrade took too long");
    return nullptr;
}

// The client may start later than we do, or ask us to connect again.
constexpr Time first_pause = 10 * millisecond;
constexpr Time last_pause = 10240 * millisecond;
constexpr const char *unproven_client = "the greeting did not come from the peer";

class ServerHandshake final : public Handshake {
public:
    ServerHandshake(Task &owner, Tcp &tcp) : Handshake(owner, tcp) {}

    std::unique_ptr<Channel> advance() override;

private:
    enum class Stage { connecting, greeted, owing_byte, awaiting_byte, taking_byte, owing_token, listening };

    void connect_control();
    bool hear_greeting();
    void listen();
    void answer_greeting();
    std::unique_ptr<Channel> take_request();

    Stage stage_ = Stage::connecting;
    Time next_connect_ = 0;
    Time pause_ = first_pause;
    wire::Greeting greeting_{};
    uint8_t urgent_byte_ = 0;
    wire::Secret secret_{};
    std::unique_ptr<CmId> listener_;
};

void ServerHandshake::connect_control()
{
    const Address source = local_.with_port(0);

    control_ = open_socket();
    set_socket_option(control_.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    checked(bind(control_.get(), &source.any, source.size()));
    deadline_ = now() + answer_time;
    // A failure shows when the greeting is read.
    (void)connect(control_.get(), &remote_.any, remote_.size());
    owner_.watch(control_.get());
}

bool ServerHandshake::hear_greeting()
{
    if (!control_ && has_reached(next_connect_))
        connect_control();
    try {
        return control_ && receive(&greeting_, sizeof(greeting_));
    } catch (const Refusal &) {
        require(pause_ <= last_pause, ECONNREFUSED, "the peer takes no call");
        control_ = Fd();
        deadline_ = never;
        next_connect_ = now() + std::exchange(pause_, 4 * pause_);
        owner_.wake_by(next_connect_);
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

std::unique_ptr<Channel> ServerHandshake::take_request()
{
    for (std::unique_ptr<CmId> &request : listener_->take_requests()) {
        if (Channel::has_proof(*request, secret_))
            return make_channel(std::move(request), greeting_.challenge, secret_);
        rdma_reject(request->get(), nullptr, 0);
    }
    require_control();
    return nullptr;
}

std::unique_ptr<Channel> ServerHandshake::advance()
{
    if (stage_ == Stage::greeted || (stage_ == Stage::connecting && begin() && hear_greeting()))
        answer_greeting();
    if (stage_ == Stage::owing_byte && is_peer_ready()) {
        send_urgent_byte(urgent_byte_);
        stage_ = Stage::awaiting_byte;
    }
    if (stage_ == Stage::awaiting_byte && hear_offer()) {
        // A byte on the control connection may be a guess. It only keeps most strangers from making the
        // program wait.
        require(heard_.urgent_byte == urgent_byte_, EACCES, unproven_client);
        tcp_.wanted_byte = urgent_byte_;
        stage_ = Stage::taking_byte;
    }
    if (stage_ == Stage::taking_byte && take_proof(greeting_.challenge)) {
        require(tcp_.urgent_byte == urgent_byte_, EACCES, unproven_client);
        offer_proof();
        stage_ = Stage::owing_token;
    } else if (stage_ == Stage::owing_token && is_peer_ready()) {
        tcp_.queue_token({greeting_.challenge, secret_});
        stage_ = Stage::listening;
    }
    if (stage_ == Stage::listening) {
        if (auto channel = take_request())
            return channel;
    }
    require(must_go_on() || !has_reached(deadline_), ETIMEDOUT,
            listener_ ? "the upgrade took too long" : "the call to the peer went unanswered");
    return nullptr;
}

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
    require(!tcp_.shows_policy(), EPERM, policy_reason);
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
    require(tcp_.has_path_mtu_of(control_.get()), EPERM, "its path differs from that of other ports");
}

Fd Handshake::open_socket() const
{
    return Fd(checked(socket(local_.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
}

bool Handshake::receive(void *message, size_t size)
{
    const Reader::Result result = reader_.receive(control_, message, size);

    require(result != Reader::ended, ECONNREFUSED, "the peer declined");
    return result == Reader::whole;
}

// The two ends take turns, so a message always fits.
void Handshake::send(const void *message, size_t size, int flags)
{
    require(::send(control_.get(), message, size, flags | MSG_DONTWAIT | MSG_NOSIGNAL) ==
                static_cast<ssize_t>(size),
            ECONNRESET, "the peer declined");
}

// The peer ends the control connection if it gives up, or dies.
void Handshake::require_control() const
{
    char unused = 0;

    require(outcome_of(recv(control_.get(), &unused, 1, MSG_PEEK | MSG_DONTWAIT)) == -EAGAIN, ECONNRESET,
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
        require_control();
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
    tcp_.queue_urgent_byte(byte);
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
    require(sockatmark(control_.get()) == 1, EPROTO, "urgent data does not get through");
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

std::unique_ptr<Channel> Handshake::make_channel(std::unique_ptr<CmId> id, const wire::Secret &proof,
                                                 const wire::Secret &expected)
{
    set_socket_option(control_.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    set_socket_option(control_.get(), SOL_SOCKET, SO_LINGER, linger{});
    return std::make_unique<Channel>(owner_, tcp_, std::move(control_), std::move(id), proof, expected);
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

std::unique_ptr<Handshake> Handshake::make(Role role, Task &owner, Tcp &tcp)
{
    if (role == Role::client)
        return std::make_unique<ClientHandshake>(owner, tcp);
    return std::make_unique<ServerHandshake>(owner, tcp);
}

} // namespace zwarp::sockets
