// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/base/gate.h"

#include "lib/big_reader_lock.h"

namespace zwarp::sockets {
namespace {

constinit BigReaderLock gate;
constinit std::atomic<ThreadNumber> last_number;

[[gnu::tls_model("initial-exec")]] thread_local ThreadNumber number;
[[gnu::tls_model("initial-exec")]] thread_local volatile bool is_inside;
[[gnu::tls_model("initial-exec")]] thread_local int programs_cancel_state, programs_errno;

void approach()
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &programs_cancel_state);
    programs_errno = errno;
    is_inside = true;
    if (number == 0)
        number = ++last_number;
}

void depart()
{
    is_inside = false;
    errno = programs_errno;
    pthread_setcancelstate(programs_cancel_state, nullptr);
}

} // namespace

bool Entered::by_this_thread()
{
    return is_inside;
}

void Entered::enter()
{
    approach();
    gate.lock_shared();
}

void Entered::leave()
{
    gate.unlock_shared();
    depart();
}

int Entered::step_out()
{
    const int cancel_state = std::exchange(programs_cancel_state, PTHREAD_CANCEL_DISABLE);

    leave();
    return cancel_state;
}

void Entered::come_back(int cancel_state)
{
    enter();
    programs_cancel_state = cancel_state;
}

void Entered::enter_alone()
{
    approach();
    gate.lock();
}

void Entered::leave_alone(bool is_child)
{
    if (is_child)
        gate.forget_others(false, true);
    gate.unlock();
    depart();
}

ThreadNumber this_thread()
{
    return number;
}

} // namespace zwarp::sockets
