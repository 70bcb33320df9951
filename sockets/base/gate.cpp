// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/base/gate.h"

#include <array>
#include <mutex>

namespace zwarp::sockets {
namespace {

struct alignas(cache_line) Count {
    std::atomic<int> inside;
};

constinit std::array<Count, 256> counts{};
constinit std::atomic<ThreadNumber> last_number;
// The thread that shuts the gate holds the mutex meanwhile.
alignas(cache_line) constinit std::atomic<bool> is_shut;
constinit std::mutex shutting;

[[gnu::tls_model("initial-exec")]] thread_local ThreadNumber number;
[[gnu::tls_model("initial-exec")]] thread_local volatile bool is_inside;
[[gnu::tls_model("initial-exec")]] thread_local int programs_cancel_state, programs_errno;

std::atomic<int> &own_count()
{
    return counts[number % counts.size()].inside;
}

void approach()
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &programs_cancel_state);
    programs_errno = errno;
    is_inside = true;
    if (number == 0)
        number = ++last_number;
}

} // namespace

bool Entered::by_this_thread()
{
    return is_inside;
}

void Entered::enter()
{
    approach();
    own_count()++;
    if (!is_shut)
        return;
    own_count()--;

    const std::lock_guard guard(shutting);

    own_count()++;
}

void Entered::leave()
{
    own_count()--;
    is_inside = false;
    errno = programs_errno;
    pthread_setcancelstate(programs_cancel_state, nullptr);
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
    shutting.lock();
    is_shut = true;
    for (const Count &count : counts) {
        while (count.inside != 0)
            usleep(50);
    }
    own_count()++;
}

void Entered::let_others_in(bool is_child)
{
    // Threads that the child does not have may have been trying the gate.
    if (is_child) {
        for (Count &count : counts)
            count.inside = 0;
        own_count() = 1;
    }
    is_shut = false;
    shutting.unlock();
}

ThreadNumber this_thread()
{
    return number;
}

} // namespace zwarp::sockets
