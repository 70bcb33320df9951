// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/passive.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace zwarp::user {
namespace {

constexpr auto turn_time = ZW_TURN_TIME * 1ms;

} // namespace

Passive::Passive(Socket accepted, const Address &from) : socket(std::move(accepted)), remote(from)
{
    zw_startup_init(&peer, false);
}

Passive::~Passive()
{
    if (socket.is_open() && result == ZW_STARTUP_DONE)
        reject({});
}

zw_negotiated Passive::accept(const zw_mpa_params &mpa_params)
{
    zw_negotiated negotiated{};

    if (const int error = zw_passive_accept(&socket, &peer, &mpa_params, &negotiated)) {
        socket = {};
        refuse(-error);
    }
    return negotiated;
}

void Passive::reject(const zw_mpa_params &mpa_params)
{
    zw_passive_reject(&socket, &peer, &mpa_params);
    socket = {};
}

Listener::Listener(const Socket &socket, Handler handler) : socket_(socket), handler_(std::move(handler))
{
    checked(listen(socket.fd(), ZW_MAX_PENDING));
    socket.watch(*this, EPOLLIN);
}

Listener::~Listener()
{
    socket_.unwatch();
}

// So that slow peers cannot keep others out.
bool Listener::make_room(Time now)
{
    const auto slow =
        std::ranges::find(line_, ZW_STARTUP_MORE, [](const auto &each) { return each->result; });

    if (slow == line_.end() || now < (*slow)->since + turn_time)
        return false;
    line_.erase(slow);
    return true;
}

void Listener::admit(Time now)
{
    constexpr int at_once = 64;
    const bool readable = socket_.take_events() != 0;

    socket_.watch(*this, EPOLLIN);
    for (int count = 0; readable && count < at_once; count++) {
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
                         auto passive = std::make_unique<Passive>(Socket(fd), Address(&from.any));

                         passive->socket.watch(*this, EPOLLIN);
                         line_.push_back(std::move(passive));
                     }) != 0) {
            // The socket would stay readable, and keep the progress thread spinning.
            socket_.unwatch();
            return wake_by(now + turn_time);
        }
    }
}

// One host's requests are passed on in the order of its connections, because programs pair
// their QPs up by it. A slow one holds up only that host's, and only briefly.
void Listener::run()
{
    const Time now = Clock::now();
    std::vector<zw_gid> held_up;

    if (socket_.is_open())
        admit(now);
    for (auto next = line_.begin(); next != line_.end();) {
        const auto place = next++;
        Passive &passive = **place;
        const zw_gid host = gid_of(passive.remote);
        const bool has_news = passive.socket.take_events() != 0 || passive.since >= now;
        const int error = has_news ? -zw_startup_read(&passive.socket, &passive.peer, &passive.result) : 0;

        if (passive.result == ZW_STARTUP_MALFORMED)
            notice(passive.remote.name() + " does not speak MPA revision 1 or 2");
        if ((error != 0 && error != EINPROGRESS) || passive.result > ZW_STARTUP_DONE ||
            now >= passive.since + startup_time) {
            line_.erase(place);
        } else if (passive.result == ZW_STARTUP_MORE) {
            const bool has_turn = now < passive.since + turn_time;

            if (has_turn)
                held_up.push_back(host);
            wake_by(passive.since + (has_turn ? turn_time : startup_time));
        } else {
            passive.socket.unwatch();
            if (std::find(held_up.begin(), held_up.end(), host) == held_up.end()) {
                std::unique_ptr<Passive> ready = std::move(*place);

                line_.erase(place);
                handler_(std::move(ready));
            }
        }
    }
}

} // namespace zwarp::user
