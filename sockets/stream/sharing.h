// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Which process may upgrade a connection that several have by fork().
//
// The first to use it may. If a second uses it too, it is TCP's for good. The second then has to
// wait only if the first is engaged: if the stream is no longer all in the kernel's socket.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "sockets/base/system.h"

namespace zwarp::sockets {

class Sharing : NonCopyable {
public:
    enum class State {
        unused,
        used,
        engaged,
        wanted,   // engaged, and another process waits
        plain,    // all of it is in the kernel's socket, and stays there
        stranded, // the process that was engaged holds bytes that it cannot hand over
    };

    ~Sharing();

    // Before a fork. Returns false if there is no memory for it.
    bool share();
    [[nodiscard]] bool is_shared() const { return common_ != &own_; }
    // Whether another process may still have the connection. One that closes it calls let_go().
    [[nodiscard]] bool has_others() const { return common_->holders > (has_let_go_ ? 0 : 1); }
    void let_go();
    [[nodiscard]] State state() const { return common_->state; }
    [[nodiscard]] bool is_engaged_process_alive() const;

    // Returns `used` if this process now is its user, and otherwise `wanted`, `plain` or `stranded`.
    State claim();
    bool engage();
    void disclaim() { change(State::used, State::unused); }
    void conclude(State outcome) { common_->state = outcome; }

private:
    struct Common {
        std::atomic<State> state{State::unused};
        std::atomic<int> holders{1};
        std::atomic<pid_t> engaged_process{0};
    };

    bool change(State from, State to) { return common_->state.compare_exchange_strong(from, to); }

    Common own_;
    Common *common_ = &own_;
    bool has_let_go_ = false;
};

} // namespace zwarp::sockets
