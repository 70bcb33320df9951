// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Which process may upgrade a connection that several have by fork().
//
// The first to use it may. If a second uses it too, it is TCP's for good. The second then has to
// wait only if the first is engaged: if the stream is no longer all in the kernel's socket.
#pragma once

#include <atomic>

namespace zwarp::sockets {

class Sharing {
public:
    enum class State {
        unused,
        used,
        engaged,
        wanted,   // engaged, and another process waits
        plain,    // all of it is in the kernel's socket, and stays there
        stranded, // the process that was engaged holds bytes that it cannot hand over
    };

    Sharing() = default;
    ~Sharing();
    Sharing(const Sharing &) = delete;
    Sharing &operator=(const Sharing &) = delete;

    // Before a fork. Returns false if there is no memory for it.
    bool share();
    [[nodiscard]] bool is_shared() const { return word_ != &own_; }
    [[nodiscard]] State state() const { return *word_; }

    // Returns `used` if this process now is its user, and otherwise `wanted`, `plain` or `stranded`.
    State claim();
    bool engage() { return change(State::used, State::engaged); }
    void disclaim() { change(State::used, State::unused); }
    void conclude(State outcome) { *word_ = outcome; }

private:
    bool change(State from, State to) { return word_->compare_exchange_strong(from, to); }

    std::atomic<State> own_{State::unused};
    std::atomic<State> *word_ = &own_;
};

} // namespace zwarp::sockets
