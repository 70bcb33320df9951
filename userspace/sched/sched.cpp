// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The progress threads sleep in epoll. Waking one for each packet would only slow a program that
// polls, so after a run of polls they stand by: they leave that group's sockets alone, and look once
// a tick whether the polling goes on. A program that lets them down, as one does that goes on to spin
// on its memory, is not trusted again for a while.
#include "userspace/sched/sched.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "userspace/sched/poll_group.h"
#include "userspace/sched/threads.h"

namespace zwarp::user {
namespace {

constexpr auto standby_tick = 1ms;
constexpr auto longest_poll_gap = 200us;
constexpr unsigned polls_to_stand_by = 16;
constexpr Clock::duration least_distrust = 8ms;
constexpr Clock::duration most_distrust = 1s;
// A poller looks only at a socket that has had all the recent events, and asks epoll only this often.
constexpr unsigned direct_polls = 16;
// A thread that also polls a busy group looks at a quiet one only this often.
constexpr auto quiet_time = 1ms;
constexpr auto quiet_poll_gap = 20us;
constexpr auto thread_poll_time = 50us;
// A sender that loses its CPU for a moment is no reason to give that up.
constexpr unsigned finds_for_a_miss = 4;
constexpr auto away_time = 20ms;
constexpr unsigned rounds_of_a_stream = 32;

// Bits of a group's lock
constexpr unsigned held = 1;
constexpr unsigned wanted = 2; // a progress thread has come in vain

PollGroup *last_changed;
// One that keeps a progress thread busy, since its program does not poll it.
std::atomic<PollGroup *> unpolled_stream;
[[gnu::tls_model("initial-exec")]] constinit thread_local Time polled_busy_group;
[[gnu::tls_model("initial-exec")]] constinit thread_local struct {
    Time last;
    unsigned polls = 0;
} spin;

bool is_polled(const sched::Turns &turns, Time now)
{
    return now - turns.last_poll.load(std::memory_order_relaxed) < longest_poll_gap;
}

bool is_away(const sched::Turns &turns, Time now)
{
    return now - std::max(turns.last_post, turns.last_poll.load(std::memory_order_relaxed)) > away_time;
}

void look_again_by(sched::Turns &turns, Time when)
{
    if (when < turns.due.load()) {
        turns.due = when;
        threads::wake_by(when);
    }
}

// Before a holder leaves. Timers are only good to a tick, so that short ones wake no thread in vain.
void pass_on(PollGroup &group)
{
    sched::Turns &turns = group.turns;

    if (turns.standing_by && turns.armed != 0)
        turns.standing_by = false;
    if (turns.standing_by) {
        if (turns.due.load() == Time::max())
            look_again_by(turns, Clock::now() + standby_tick);
        return;
    }
    if (!turns.watched && group.descriptors.is_open()) {
        turns.watched = true;
        threads::watch(group, true);
    }
    if (group.has_work())
        threads::request(group);
    else if (!group.descriptors.put_back())
        look_again_by(turns, Clock::now() + standby_tick);
    else if (group.first_due() < turns.due.load())
        look_again_by(turns, std::max(group.first_due(), Clock::now() + standby_tick));
}

// A thread that has come in vain is called again.
void unlock(PollGroup &group)
{
    pass_on(group);
    if (group.turns.lock.fetch_and(~held) != held)
        threads::request(group);
}

// Whoever has just done all the work has done that thread's too.
void unlock_after_all_work(PollGroup &group)
{
    if (group.turns.lock != held)
        group.turns.lock = held;
    unlock(group);
}

// A program's thread does at once what needs the lock, if it can.
void release_and_catch_up(PollGroup &group)
{
    lock::release();
    if (!group.needs_lock.load(std::memory_order_relaxed))
        return;
    if (lock::try_take()) {
        group.run(Clock::now());
        lock::release();
    } else {
        threads::request(group);
    }
}

void consider_standby(PollGroup &group, Time now)
{
    sched::Turns &turns = group.turns;

    if (turns.streak < polls_to_stand_by || turns.armed != 0 || now < turns.distrusted_until ||
        !group.descriptors.is_open())
        return;
    // A thread that arms a CQ sees this, or else pass_on() sees its count.
    turns.standing_by = true;
    turns.standby_since = now;
    if (turns.watched.exchange(false))
        threads::watch(group, false);
    look_again_by(turns, now + standby_tick);
}

void distrust_pollers(sched::Turns &turns, Time now)
{
    turns.standing_by = false;
    turns.distrust = now - turns.standby_since > least_distrust
                         ? least_distrust
                         : std::clamp(2 * turns.distrust, least_distrust, most_distrust);
    turns.distrusted_until = now + turns.distrust;
}

// Middleware polls several CQs in turn, and most of them have nothing for long.
bool can_wait(const sched::Turns &turns, Time now)
{
    if (now - turns.last_busy.load(std::memory_order_relaxed) < quiet_time) {
        polled_busy_group = now;
        return false;
    }
    return now - polled_busy_group < quiet_poll_gap &&
           now - turns.last_poll.load(std::memory_order_relaxed) < quiet_poll_gap;
}

// Returns whether there was any work.
bool work_as_poller(PollGroup &group, Time now)
{
    sched::Turns &turns = group.turns;

    turns.streak = is_polled(turns, now) ? std::min(turns.streak + 1, polls_to_stand_by) : 0;
    turns.polls++;
    if (turns.standing_by)
        group.descriptors.set_busiest_aside();
    else
        consider_standby(group, now);
    if (turns.streak < polls_to_stand_by ||
        !group.descriptors.look_at_busiest(turns.polls % direct_polls == 0))
        group.descriptors.look();
    return group.run(now);
}

// Going to sleep and being woken takes longer than the next request often does to come. So a thread polls
// for a moment, while that pays, unless the program has chosen to sleep, or may need the CPU to answer.
bool polls_on(sched::Turns &turns, bool found, Time now)
{
    const bool was_polling = turns.thread_polls_until != Time{};

    if (!found && now < turns.thread_polls_until)
        return true;
    if (was_polling && found) {
        turns.thread_finds = std::min(turns.thread_finds + 1, 4 * finds_for_a_miss);
        zw_backoff_note(&turns.thread_polling, true);
    } else if (was_polling && turns.thread_finds >= finds_for_a_miss) {
        turns.thread_finds -= finds_for_a_miss;
    } else if (was_polling) {
        zw_backoff_note(&turns.thread_polling, false);
    }
    turns.thread_polls_until = {};
    if (found && turns.armed == 0 && is_away(turns, now) && zw_backoff_allows(&turns.thread_polling))
        turns.thread_polls_until = Clock::now() + thread_poll_time;
    return found;
}

// Returns whether it has found anything.
bool work_as_thread(PollGroup &group)
{
    sched::Turns &turns = group.turns;
    const Time now = Clock::now();

    if (turns.standing_by && turns.armed == 0 && !is_polled(turns, now))
        distrust_pollers(turns, now);

    const bool found = group.descriptors.look();

    group.run(now);
    return !turns.standing_by && (found || group.has_work());
}

// Returns false if another thread is at it.
bool try_to_poll(PollGroup &group, Time now)
{
    if (!lock::try_share())
        return false;
    if ((group.turns.lock.fetch_or(held) & held) != 0) {
        lock::release();
        return false;
    }
    group.turns.last_poll.store(work_as_poller(group, now) ? Clock::now() : now, std::memory_order_relaxed);
    unlock_after_all_work(group);
    release_and_catch_up(group);
    return true;
}

bool is_idle(const sched::Turns &turns, Time now)
{
    return now - turns.last_busy.load(std::memory_order_relaxed) > away_time;
}

// A thread that polls only now and then would leave a stream waiting.
bool keeps_spinning(Time now)
{
    if (now - std::exchange(spin.last, now) >= longest_poll_gap)
        spin.polls = 0;
    spin.polls = std::min(spin.polls + 1, polls_to_stand_by);
    return spin.polls == polls_to_stand_by;
}

} // namespace

// A thread that spins on an idle group competes for a CPU with the progress thread of a stream, such as a
// peer's Writes. So it takes that work too.
void sched::poll(PollGroup &group)
{
    const Time now = Clock::now();
    PollGroup *stream = unpolled_stream.load(std::memory_order_relaxed);

    // A CQ that has had no QP is still in the control group. A lock's holder may be waiting for this CPU.
    if (&group != &PollGroup::control() && !can_wait(group.turns, now) && !try_to_poll(group, now))
        sched_yield();
    if (stream == nullptr || (stream != &group && !is_idle(group.turns, now)))
        return;
    if (stream == &group || is_idle(stream->turns, now))
        unpolled_stream.compare_exchange_strong(stream, nullptr);
    else if (keeps_spinning(now) && stream->turns.lock == 0 && !can_wait(stream->turns, now))
        try_to_poll(*stream, Clock::now());
}

// A poster reads no socket, so it gives way to a progress thread that has been waiting.
void Task::ring_doorbell()
{
    if (!lock::try_share())
        return group().note_bell(*this);

    PollGroup &home = group();
    sched::Turns &turns = home.turns;

    if (unsigned unlocked = 0; !turns.lock.compare_exchange_strong(unlocked, held)) {
        home.note_bell(*this);
        return lock::release();
    }
    home.now = Clock::now();
    if (!is_on_data_path()) {
        home.needs_lock = true;
        wake();
    } else if (error_of([this] { answer_bell(); }) != 0) {
        wake();
    }
    unlock(home);
    release_and_catch_up(home);
}

// The end of a standby comes before the look for bells, so one of us sees the other.
void sched::rouse(PollGroup &group)
{
    if (!group.turns.standing_by)
        threads::request(group);
}

void sched::count_armed(PollGroup &group, int change)
{
    group.turns.armed += change;
    if (change > 0 && group.turns.standing_by)
        threads::request(group);
}

bool sched::serve(PollGroup &group, bool may_go_on)
{
    const bool is_control = &group == &PollGroup::control();

    if ((is_control || group.needs_lock) && lock::take_unless_stuck()) {
        group.turns.lock = 0;
        work_as_thread(group);
        note_change(group);
        lock::release();
        return false;
    }
    // This thread may be the only one left for the other groups.
    if (is_control || group.needs_lock) {
        look_again_by(group.turns, Clock::now() + standby_tick);
        return false;
    }

    const Shared shared;

    if ((group.turns.lock.fetch_or(held | wanted) & held) != 0)
        return false;
    group.turns.lock = held;

    const bool found = work_as_thread(group);

    if (found && group.turns.armed == 0 && is_away(group.turns, group.now) &&
        ++group.turns.unpolled_rounds % rounds_of_a_stream == 0 && unpolled_stream == nullptr)
        unpolled_stream = &group;
    if ((may_go_on && polls_on(group.turns, found, group.now)) || group.needs_lock) {
        group.turns.lock = 0;
        return true;
    }
    unlock_after_all_work(group);
    return false;
}

// A lock that is held means that a long piece of the work is under way.
void sched::check_due_groups()
{
    const Time now = Clock::now();

    for (PollGroup &group : PollGroup::all()) {
        Turns &turns = group.turns;
        const Time due = turns.due;

        if (due > now) {
            threads::wake_by(due);
        } else if (turns.standing_by && !group.needs_lock &&
                   (is_polled(turns, now) || (turns.lock & held) != 0)) {
            turns.due = now + standby_tick;
            threads::wake_by(now + standby_tick);
        } else {
            turns.due = Time::max();
            threads::request(group);
        }
    }
}

void sched::note_change(PollGroup &group)
{
    if (lock::is_exclusive() && !std::exchange(group.turns.changed, true))
        group.turns.next_changed = std::exchange(last_changed, &group);
}

void sched::expect_no_polls(PollGroup &group)
{
    group.turns.standing_by = false;
    group.turns.streak = 0;
    note_change(group);
}

void sched::note_input(PollGroup &group)
{
    group.turns.last_busy.store(group.now, std::memory_order_relaxed);
}

// The time that a poller spends sending is no gap in its polling.
void sched::note_posting(PollGroup &group, Time end)
{
    Turns &turns = group.turns;

    turns.last_post = end;
    turns.last_busy.store(end, std::memory_order_relaxed);
    turns.last_poll.store(turns.last_poll.load(std::memory_order_relaxed) + (end - group.now),
                          std::memory_order_relaxed);
}

void sched::pass_on_work()
{
    while (last_changed != nullptr) {
        PollGroup &group = *std::exchange(last_changed, last_changed->turns.next_changed);

        group.turns.changed = false;
        pass_on(group);
    }
}

void sched::retire(PollGroup &group)
{
    group.descriptors.close();
    group.turns.watched = group.turns.standing_by = false;
    group.turns.distrusted_until = {};
    group.turns.distrust = {};
    // For a bell that comes late.
    note_change(group);
}

void sched::forget_threads()
{
    threads::forget();
    for (PollGroup &group : PollGroup::all()) {
        group.descriptors.forget();
        group.turns.watched = group.turns.standing_by = false;
        group.turns.due = Time::max();
    }
    unpolled_stream = nullptr;
}

} // namespace zwarp::user
