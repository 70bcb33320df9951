// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// One lock guards every object of the process, apart from the rings and the queues of events.
// Posting and polling only ever try it.
#pragma once

#include "lib/error.h"
#include "userspace/base/forever.h"

namespace zwarp::user {

// While a thread holds it, that thread cannot be cancelled.
namespace lock {

void take();
// Fails also if another thread waits for it.
bool try_take();
void release();

bool is_mine();
bool is_wanted();
// In a forked child.
void forget_waiters();

} // namespace lock

class Locked {
public:
    Locked();
    ~Locked() { lock::release(); }
    Locked(const Locked &) = delete;
    Locked &operator=(const Locked &) = delete;
};

template <typename Action>
auto under_lock(Action action)
{
    return [action] {
        const Locked locked;

        return action();
    };
}

// The locked forms of error_of(), minus_one_unless() and made_by().
template <typename Action>
int locked_verb(Action action)
{
    return error_of(under_lock(action));
}

template <typename Action>
int locked_call(Action action)
{
    return minus_one_unless(under_lock(action));
}

template <typename Action>
auto locked_maker(Action action)
{
    return made_by(under_lock(action));
}

} // namespace zwarp::user
