// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/stream/sharing.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <csignal>
#include <new>

namespace zwarp::sockets {

Sharing::~Sharing()
{
    if (is_shared())
        munmap(common_, sizeof(own_));
}

bool Sharing::share()
{
    if (!is_shared()) {
        void *page = mmap(nullptr, sizeof(own_), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

        if (page == MAP_FAILED)
            return false;
        common_ = new (page) Common{own_.state.load(), 1, own_.engaged_process.load()};
    }
    common_->holders++;
    return true;
}

void Sharing::let_go()
{
    if (!std::exchange(has_let_go_, true))
        common_->holders--;
}

bool Sharing::engage()
{
    common_->engaged_process = getpid();
    return change(State::used, State::engaged);
}

// A signal would reach one that has died and is not yet reaped.
bool Sharing::is_engaged_process_alive() const
{
    const pid_t process = common_->engaged_process;
    const Fd handle(static_cast<int>(syscall(SYS_pidfd_open, process, 0)));
    pollfd end{handle.get(), POLLIN, 0};

    return handle ? ORIGINAL(poll)(&end, 1, 0) == 0 : kill(process, 0) == 0 || errno == EPERM;
}

Sharing::State Sharing::claim()
{
    for (;;) {
        if (change(State::unused, State::used))
            return State::used;
        change(State::used, State::plain);
        change(State::engaged, State::wanted);
        if (const State outcome = state(); outcome >= State::wanted)
            return outcome;
    }
}

} // namespace zwarp::sockets
