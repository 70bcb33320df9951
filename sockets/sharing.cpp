// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/sharing.h"

#include <sys/mman.h>

#include <new>

namespace zwarp::sockets {

Sharing::~Sharing()
{
    if (is_shared())
        munmap(word_, sizeof(own_));
}

bool Sharing::share()
{
    if (is_shared())
        return true;

    void *page = mmap(nullptr, sizeof(own_), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (page != MAP_FAILED)
        word_ = new (page) std::atomic<State>(own_.load());
    return is_shared();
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
