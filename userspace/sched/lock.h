// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The engine's lock. The data path shares it, and then locks a poll group. All else has it alone, and
// may touch any object of the process. Posting and polling only ever try it.
#pragma once

#include "lib/error.h"
#include "userspace/base/forever.h"

namespace zwarp::user {

// While a thread holds it, that thread cannot be cancelled. Trying fails also if a thread waits to take it.
namespace lock {

void take();
// Fails if a thread is stuck on the data path.
bool take_unless_stuck();
bool try_take();
void share();
bool try_share();
void release();

// Shared or not.
bool is_mine();
bool is_exclusive();
// In a forked child.
void forget_others();

} // namespace lock

template <void (*acquire)()>
class Holding {
public:
    Holding();
    ~Holding() { lock::release(); }
    Holding(const Holding &) = delete;
    Holding &operator=(const Holding &) = delete;
};

using Locked = Holding<lock::take>;
using Shared = Holding<lock::share>;

template <typename Guard = Locked, typename Action>
auto under_lock(Action action)
{
    return [action] {
        const Guard guard;

        return action();
    };
}

// The locked forms of error_of(), minus_one_unless() and made_by().
template <typename Guard = Locked, typename Action>
int locked_verb(Action action)
{
    return error_of(under_lock<Guard>(action));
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
