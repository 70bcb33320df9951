// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/queue/events.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include <set>

namespace zwarp::user {
namespace {

constexpr auto &event_descriptors = forever<std::set<int>>;

int open_eventfd(int flags)
{
    return eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC | flags);
}

void renew_all()
{
    for (const int fd : event_descriptors()) {
        const int fresh = open_eventfd((fcntl(fd, F_GETFL) & O_NONBLOCK) != 0 ? EFD_NONBLOCK : 0);

        if (fresh >= 0) {
            dup3(fresh, fd, O_CLOEXEC);
            close(fresh);
        }
    }
}

// Not on first use: fork() takes the C library's lock on these hooks before the engine's.
[[gnu::constructor]] void watch_forks()
{
    pthread_atfork(nullptr, nullptr, renew_all);
}

} // namespace

EventCount::EventCount() : fd_(checked(open_eventfd(0)))
{
    event_descriptors().insert(fd());
}

EventCount::~EventCount()
{
    event_descriptors().erase(fd());
}

// If this fails, a reader has the count already, or will get it and find no event.
void EventCount::subtract() const
{
    uint64_t one = 0;
    const iovec into{&one, sizeof(one)};

    (void)!preadv2(fd(), &into, 1, -1, RWF_NOWAIT);
}

bool EventCount::await() const
{
    uint64_t one = 0;

    return read(fd(), &one, sizeof(one)) == sizeof(one);
}

} // namespace zwarp::user
