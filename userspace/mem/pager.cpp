// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// One thread always stays free, up to a limit. Faults are submitted during an access to registered memory,
// so nothing is allocated under the mutex here.
#include "userspace/mem/pager.h"

#include <sys/mman.h>

#include <list>
#include <mutex>

#include "lib/core.h"
#include "lib/thread.h"
#include "userspace/sched/poll_group.h"
#include "userspace/sched/threads.h"

namespace zwarp::user {
namespace {

constexpr int most_prefetching = 4;
// Between these, a prefetch looks whether it is still wanted.
constexpr size_t prefetch_step = 2 << 20;

using Queue = std::list<std::shared_ptr<Fault>>;

class Pager {
public:
    [[noreturn]] void serve();
    void grow();
    void submit(Queue one);

private:
    Queue take();

    Futex mutex_; // guards the rest
    Queue faults_, prefetches_;
    int size_ = 0, idle_ = 0, prefetching_ = 0;
    std::atomic<int> submissions_{0};
};

// A forked child has none of the threads.
std::atomic<Pager *> own_pager;

[[gnu::constructor]] void forget_pager_after_forks()
{
    pthread_atfork(nullptr, nullptr, [] { own_pager = nullptr; });
}

void prefetch(const Fault &fault, const std::weak_ptr<int> &owner)
{
    for (uintptr_t at = fault.pages.start; at < fault.pages.end && !owner.expired();) {
        const size_t size = std::min(prefetch_step, fault.pages.end - at);

        if (!populate({at, at + size}, fault.write))
            return;
        at += size;
    }
}

void resolve(Fault &fault)
{
    if (fault.task == nullptr)
        return;

    const bool found = populate(fault.pages, fault.write);
    const Range ahead{fault.pages.end, fault.wanted_end};

    fault.reached = found && !ahead.empty() && populate(ahead, fault.write) ? ahead.end : fault.pages.end;
    fault.done_at = Clock::now();
    fault.status = found ? Fault::done : Fault::failed;

    const Shared shared;

    if (Task *task = fault.task)
        task->group().note_bell(*task);
}

// Makes sure that one is idle, if it may.
void Pager::grow()
{
    {
        const std::lock_guard guard(mutex_);

        if (idle_ != 0 || size_ == ZW_MAX_FAULTS + most_prefetching)
            return;
        size_++;
        idle_++;
    }

    const int error = error_of([this] {
        const std::lock_guard guard(threads::starting);

        start_thread<&Pager::serve>("zwarp", *this);
    });
    const std::lock_guard guard(mutex_);

    size_ -= error != 0 ? 1 : 0;
    idle_ -= error != 0 ? 1 : 0;
    require(size_ != 0, error);
}

Queue Pager::take()
{
    for (Queue one;;) {
        const int seen = submissions_;

        if (const std::lock_guard guard(mutex_);
            !faults_.empty() || (!prefetches_.empty() && prefetching_ < most_prefetching)) {
            Queue &from = faults_.empty() ? prefetches_ : faults_;

            prefetching_ += faults_.empty() ? 1 : 0;
            one.splice(one.end(), from, from.begin());
            idle_--;
            return one;
        }
        bare_syscall(SYS_futex, &submissions_, FUTEX_WAIT_PRIVATE, seen);
    }
}

void Pager::serve()
{
    for (;;) {
        const Queue one = take();
        Fault &fault = *one.front();

        grow();
        if (fault.owner)
            prefetch(fault, *fault.owner);
        else
            resolve(fault);

        const std::lock_guard guard(mutex_);

        prefetching_ -= fault.owner ? 1 : 0;
        idle_++;
    }
}

void Pager::submit(Queue one)
{
    Queue &queue = one.front()->owner ? prefetches_ : faults_;

    if (const std::lock_guard guard(mutex_); queue.size() < ZW_MAX_QUEUED_FAULTS)
        queue.splice(queue.end(), one);
    require(one.empty(), ENOMEM, "too many page faults or prefetches are waiting");
    submissions_++;
    bare_syscall(SYS_futex, &submissions_, FUTEX_WAKE_PRIVATE, 1);
}

} // namespace

bool populate(Range pages, bool write)
{
    constexpr int populate_read = 22, populate_write = 23;

    return !pages.empty() &&
           bare_syscall(SYS_madvise, pages.start, pages.size(), write ? populate_write : populate_read) == 0;
}

bool can_populate()
{
    static const bool can = populate(Range::pages_of(reinterpret_cast<uintptr_t>(&own_pager), 1), false);

    return can;
}

void pager::start()
{
    if (own_pager == nullptr) {
        auto fresh = std::make_unique<Pager>();

        if (Pager *none = nullptr; own_pager.compare_exchange_strong(none, fresh.get()))
            (void)fresh.release();
    }
    own_pager.load()->grow();
}

void pager::submit(std::shared_ptr<Fault> fault)
{
    own_pager.load()->submit({std::move(fault)});
}

} // namespace zwarp::user
