// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/startup.h"

#include <sys/epoll.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace zwarp::user {
namespace {

using Frame = std::array<u8, ZW_STARTUP_MAX>;

constexpr auto turn_time = ZW_TURN_TIME * 1ms;

// These two return 0 or an errno value. The first bytes on a socket always fit.
int send_frame(const Socket &socket, const Frame &frame, size_t size)
{
    const ssize_t sent = send(socket.fd(), frame.data(), size, MSG_NOSIGNAL | MSG_EOR);

    return sent < 0 ? errno : static_cast<size_t>(sent) == size ? 0 : ENOMEM;
}

int read_frame(const Socket &socket, zw_startup &peer, zw_startup_result &result)
{
    while (result == ZW_STARTUP_MORE) {
        const ssize_t got = recv(socket.fd(), peer.frame + peer.received, zw_startup_wanted(&peer), 0);

        if (got <= 0)
            return got == 0 ? ECONNRESET : errno == EAGAIN ? EINPROGRESS : errno;
        result = zw_startup_received(&peer, got);
    }
    return 0;
}

} // namespace

Dial::Dial(Task &owner, const Route &route, const zw_mpa_params &mpa_params)
    : route(route), owner_(owner), wishes_(mpa_params)
{
    std::copy_n(static_cast<const u8 *>(mpa_params.private_data), mpa_params.private_length,
                private_data_.begin());
    wishes_.private_data = private_data_.data();
    if (route.for_rdma_cm)
        query_.emplace(owner, route.local, route.remote, route.interface);
    if (const int error = open(); error != EINPROGRESS)
        refuse(error);
}

int Dial::start_connecting()
{
    // It holds the port until its successor does. The next connection may have the same two ends.
    const Socket previous = std::exchange(socket, Socket(route.remote.family(), SOCK_STREAM));
    const Address nobody;

    if (previous.is_open())
        (void)connect(previous.fd(), &nobody.any, sizeof(nobody.any));
    socket.set_reuse(true);
    socket.bind_interface(route.interface);
    socket.set_traffic_class(route.traffic_class);
    // A port that connect() chooses can serve several destinations.
    socket.set(IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, route.looped ? 0 : 1);
    if (const int error = socket.bind(route.local))
        return error;

    // TCP's simultaneous open makes a socket its own peer.
    const Address remote = route.looped ? socket.local() : route.remote;

    if (connect(socket.fd(), &remote.any, remote.size()) < 0 && errno != EINPROGRESS)
        return errno;
    socket.watch(owner_, EPOLLOUT);
    return EINPROGRESS;
}

int Dial::open()
{
    int outcome = 0;

    requested = false;
    redial_.reset();
    zw_startup_init(&peer, true);
    if (const int error = error_of([&] { outcome = start_connecting(); }))
        return error;
    // A connection between the same two ends may still be closing.
    return outcome == EADDRNOTAVAIL ? redial_later(outcome) : outcome;
}

int Dial::send_request()
{
    Frame frame{};
    const int error =
        send_frame(socket, frame, route.looped ? 0 : zw_startup_request(&wishes_, frame.data()));

    if (error != 0)
        return error == EAGAIN ? EINPROGRESS : error == EPIPE ? ECONNRESET : error;
    requested = true;
    socket.watch(owner_, EPOLLIN);
    if (route.looped)
        result = ZW_STARTUP_DONE;
    return 0;
}

// The rendezvous does its own repeating, and needs no older revision.
int Dial::redial_later(int error)
{
    const Time now = Clock::now();
    const u32 pause = zw_reconnect_pause((now - since_) / 1ms);

    if (!route.for_rdma_cm || pause == 0)
        return error;
    socket.unwatch();
    redial_ = now + pause * 1ms;
    owner_.wake_by(*redial_);
    return EINPROGRESS;
}

int Dial::exchange()
{
    if (redial_ && Clock::now() >= *redial_)
        return open();
    if (redial_) {
        owner_.wake_by(*redial_);
        return EINPROGRESS;
    }

    int error = requested ? 0 : send_request();

    if (error == ECONNREFUSED)
        return redial_later(error);
    if (error != 0)
        return error;
    error = read_frame(socket, peer, result);
    if (error == ECONNRESET && route.for_rdma_cm && zw_fall_back(&peer, &wishes_))
        return open();
    return error;
}

// An adapter's listener is on another port, and a TCP service may have the one named.
int Dial::exchange_or_redirect(PortQuery &query)
{
    if (outcome_ == EINPROGRESS)
        outcome_ = exchange();
    if (outcome_ == 0 && result != ZW_STARTUP_MALFORMED)
        return 0;
    if (outcome_ != EINPROGRESS)
        socket.unwatch();

    const std::optional<uint16_t> port = query.advance(outcome_ != EINPROGRESS || redial_.has_value());

    if (port && *port != route.remote.port()) {
        route.remote.set_port(*port);
        wishes_.revision = 2;
        result = ZW_STARTUP_MORE;
        outcome_ = open();
    }
    return query.is_awaited() ? EINPROGRESS : outcome_;
}

int Dial::advance()
{
    const int error = query_ ? exchange_or_redirect(*query_) : exchange();

    if (error != EINPROGRESS)
        return error;
    if (Clock::now() >= since_ + startup_time)
        return ETIMEDOUT;
    owner_.wake_by(since_ + startup_time);
    return error;
}

zw_negotiated Dial::negotiated() const
{
    zw_negotiated negotiated{};

    if (route.looped)
        zw_startup_loop(&wishes_, &negotiated);
    else
        zw_startup_conclude(&peer, &wishes_, &negotiated);
    return negotiated;
}

Caller::Caller(Socket accepted, const Address &from) : socket(std::move(accepted)), remote(from)
{
    zw_startup_init(&peer, false);
}

Caller::~Caller()
{
    if (socket.is_open() && result == ZW_STARTUP_DONE)
        reject({});
}

zw_negotiated Caller::accept(const zw_mpa_params &mpa_params)
{
    Frame frame{};
    zw_negotiated negotiated{};

    if (const int error =
            send_frame(socket, frame, zw_startup_accept(&peer, &mpa_params, &negotiated, frame.data()))) {
        socket = {};
        refuse(error == EPIPE ? ECONNRESET : error);
    }
    return negotiated;
}

void Caller::reject(const zw_mpa_params &mpa_params)
{
    Frame frame{};

    send_frame(socket, frame, zw_startup_reject(&peer, &mpa_params, frame.data()));
    socket = {};
}

Acceptor::Acceptor(const Socket &socket, Handler handler) : socket_(socket), handler_(std::move(handler))
{
    checked(listen(socket.fd(), ZW_MAX_PENDING));
    socket.watch(*this, EPOLLIN);
}

Acceptor::~Acceptor()
{
    socket_.unwatch();
}

// So that slow callers cannot keep others out.
bool Acceptor::make_room(Time now)
{
    const auto slow =
        std::ranges::find(line_, ZW_STARTUP_MORE, [](const auto &each) { return each->result; });

    if (slow == line_.end() || now < (*slow)->since + turn_time)
        return false;
    line_.erase(slow);
    return true;
}

void Acceptor::admit(Time now)
{
    constexpr int at_once = 64;
    const bool called = socket_.take_events() != 0;

    socket_.watch(*this, EPOLLIN);
    for (int count = 0; called && count < at_once; count++) {
        Address from;
        socklen_t size = sizeof(from);

        // Only for the first is it known that somebody waits.
        if (line_.size() >= ZW_MAX_PENDING && count != 0)
            return;

        const bool room = line_.size() < ZW_MAX_PENDING || make_room(now);
        const int fd = room ? accept4(socket_.fd(), &from.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;

        if (room && fd < 0 && (errno == EAGAIN || errno == ECONNABORTED))
            return;
        if (!room || error_of([&] {
                         auto caller = std::make_unique<Caller>(Socket(fd), Address(&from.any));

                         caller->socket.watch(*this, EPOLLIN);
                         line_.push_back(std::move(caller));
                     }) != 0) {
            // The socket would stay readable, and keep the engine spinning.
            socket_.unwatch();
            return wake_by(now + turn_time);
        }
    }
}

// One host's requests are passed on in the order of its connections, because programs pair
// their QPs up by it. A slow one holds up only that host's, and only briefly.
void Acceptor::run()
{
    const Time now = Clock::now();
    std::vector<zw_gid> held_up;

    if (socket_.is_open())
        admit(now);
    for (auto next = line_.begin(); next != line_.end();) {
        const auto place = next++;
        Caller &caller = **place;
        const zw_gid host = caller.remote.gid();
        const bool has_news = caller.socket.take_events() != 0 || caller.since >= now;
        const int error = has_news ? read_frame(caller.socket, caller.peer, caller.result) : 0;

        if (caller.result == ZW_STARTUP_MALFORMED)
            notice(caller.remote.name() + " does not speak MPA revision 1 or 2");
        if ((error != 0 && error != EINPROGRESS) || caller.result > ZW_STARTUP_DONE ||
            now >= caller.since + startup_time) {
            line_.erase(place);
        } else if (caller.result == ZW_STARTUP_MORE) {
            const bool has_turn = now < caller.since + turn_time;

            if (has_turn)
                held_up.push_back(host);
            wake_by(caller.since + (has_turn ? turn_time : startup_time));
        } else {
            caller.socket.unwatch();
            if (std::find(held_up.begin(), held_up.end(), host) == held_up.end()) {
                std::unique_ptr<Caller> ready = std::move(*place);

                line_.erase(place);
                handler_(std::move(ready));
            }
        }
    }
}

} // namespace zwarp::user
