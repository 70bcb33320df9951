// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Runs are added, moved and removed under the editors' and the table's lock, so either is enough to look
// them up. Their protections and the pool of nodes need the first. Changing a region's runs also takes
// the access lock.
#include "userspace/mem/pages.h"

#include <pthread.h>

#include <atomic>
#include <bit>
#include <csignal>
#include <cstring>
#include <mutex>

#include "lib/big_reader_lock.h"
#include "lib/checkers.h"

namespace zwarp::user {

namespace {

constexpr int keep_old_mapping = 4; // MREMAP_DONTUNMAP

constinit Futex editors_mutex, table_mutex;
constinit BigReaderLock access_lock;
// Reaching protected pages may change their protection for a moment.
constinit Futex forcing_mutex;

// Every region's runs, by where they are now. Regions may overlap.
class Table {
public:
    struct Entry {
        Runs *owner;
        Runs::iterator place;

        [[nodiscard]] Run &run() const { return place->second; }
    };

    void add(Entry entry)
    {
        const std::lock_guard editing(table_mutex);

        link(entry);
    }

    void remove(const Run &run)
    {
        const std::lock_guard editing(table_mutex);

        unlink(run);
    }

    void set_departing(Range range)
    {
        const std::lock_guard editing(table_mutex);

        departing_ = range;
    }

    // Leaves out the pages that are departing.
    bool has_any(Range range)
    {
        return first({range.start, std::min(range.end, departing_.start)}) != nullptr ||
               first({std::max(range.start, departing_.end), range.end}) != nullptr;
    }

    // The visitor may remove or add entries for the run that it is given.
    template <typename Visitor>
    void for_each(Range range, Visitor visit)
    {
        search(range, [&](Entry entry) {
            visit(entry);
            return true;
        });
    }

    // Returns the lowest run that overlaps the range, if there is one.
    const Run *first(Range range)
    {
        const Run *lowest = nullptr;

        search(range, [&](Entry entry) {
            if (lowest == nullptr || entry.run().now.start < lowest->now.start)
                lowest = &entry.run();
            return false;
        });
        return lowest;
    }

    Range first_stretch(Range range)
    {
        const Run *run = first(range);
        Range found{run != nullptr ? std::max(run->now.start, range.start) : range.end, range.end};

        for (; run != nullptr; run = found.end < range.end ? first({found.end, found.end + 1}) : nullptr)
            found.end = std::min(run->now.end, range.end);
        return found;
    }

    // Afterwards no run has pages on both sides of the address.
    bool split(uintptr_t at, const Claimed &claimed)
    {
        size_t crossing = 0;

        for_each({at - 1, at}, [&](Entry entry) { crossing += entry.run().now.end > at ? 1 : 0; });
        if (!node_pool.reserve(2 * crossing, claimed))
            return false;

        const std::lock_guard editing(table_mutex);

        for_each({at - 1, at}, [&](Entry entry) {
            Run &run = entry.run();
            const Run upper{{at, run.now.end}, run.protection, run.aside};

            if (upper.now.empty())
                return;
            unlink(run);
            run.now.end = at;
            link(entry);
            link({entry.owner, entry.owner->emplace(entry.place->first + run.now.size(), upper).first});
        });
        return true;
    }

    // No run may cross either end of the range.
    void move(Range range, uintptr_t to, bool aside)
    {
        const std::lock_guard editing(table_mutex);

        for_each(range, [&](Entry entry) {
            Run &run = entry.run();

            unlink(run);
            run.now = {to + (run.now.start - range.start), to + (run.now.end - range.start)};
            run.aside = aside;
            link(entry);
        });
    }

private:
    using Key = std::tuple<int, uintptr_t, uintptr_t>;

    static Key key_of(const Run &run)
    {
        return {std::bit_width(run.now.size()), run.now.start, reinterpret_cast<uintptr_t>(&run)};
    }

    void link(Entry entry) { entries_.emplace(key_of(entry.run()), entry); }
    void unlink(const Run &run) { entries_.erase(key_of(run)); }

    // In each class of sizes, a run that reaches the range starts within that size of it. The
    // visitor returns whether it wants more of the class.
    template <typename Visitor>
    void search(Range range, Visitor visit)
    {
        for (auto next = entries_.begin(); !range.empty() && next != entries_.end();) {
            const int size_class = std::get<0>(next->first);
            const uintptr_t reach = std::min<uint64_t>(range.start, uint64_t{1} << size_class);
            const Key beyond{size_class, range.end, 0};

            next = entries_.lower_bound({size_class, range.start - reach, 0});
            while (next != entries_.end() && next->first < beyond) {
                const Entry entry = (next++)->second;

                if (entry.run().now.end > range.start && !visit(entry))
                    break;
            }
            next = entries_.lower_bound({size_class + 1, 0, 0});
        }
    }

    std::map<Key, Entry, std::less<>, Pooled<std::pair<const Key, Entry>>> entries_;
    Range departing_;
};

constinit std::atomic<Table *> table; // made by the first registration

// These change under the editors' lock, and the last also under the access lock.
constinit size_t on_demand_regions;
constinit std::atomic<uintptr_t> on_demand_start{UINTPTR_MAX}, on_demand_end{0}; // around all of them
constinit Unmapping *unmappings;

void forget_on_demand_regions()
{
    on_demand_regions = 0;
    on_demand_start = UINTPTR_MAX;
    on_demand_end = 0;
}

// A fork cannot wait for our locks, since it goes on to take the allocator's. So the child may
// find the table half changed, and starts another.
[[gnu::constructor]] void forget_pages_after_forks()
{
    pthread_atfork(nullptr, nullptr, [] {
        editors_mutex.unlock();
        access_lock.forget_others(Access::is_mine, false);
        table_mutex.unlock();
        node_pool = {};
        table = nullptr;
        unmappings = nullptr;
        forget_on_demand_regions();
    });
}

// Calls the visitor with each part of these bytes: its address now, offset, length and protection.
template <typename Visitor>
void for_each_part(const Runs &runs, uintptr_t address, size_t length, Visitor visit)
{
    size_t done = 0;

    for (auto next = std::prev(runs.upper_bound(address)); done < length; ++next) {
        const auto &[registered, run] = *next;
        const uintptr_t at = run.now.start + (address + done - registered);
        const size_t part = std::min<size_t>(length - done, run.now.end - at);

        visit(at, done, part, run.protection);
        done += part;
    }
}

// Gives the pages a second mapping, and returns its address. One call can take only one mapping,
// so the range may come back shorter.
long remap_elsewhere(Range &range)
{
    for (;;) {
        const size_t size = range.size();
        const long to = bare_syscall(SYS_mremap, range.start, size, size, MREMAP_MAYMOVE | keep_old_mapping);

        if (to != -EFAULT || size == static_cast<size_t>(getpagesize()))
            return to;
        range = Range::pages_of(range.start, size / 2);
    }
}

// Pages that went without our seeing it become zeros.
long copy_elsewhere(Range range, const Claimed &claimed)
{
    const long to = map_anonymous(range.size(), claimed);

    for (uintptr_t at = range.start; at < range.end && !has_failed(to);) {
        const Run &run = *table.load()->first({at, range.end});
        const uintptr_t end = std::min(run.now.end, range.end);

        force_read(at, reinterpret_cast<void *>(to + (at - range.start)), end - at, run.protection);
        at = end;
    }
    return to;
}

void unmap_unless_registered(Range range)
{
    while (!range.empty()) {
        const Range kept = table.load()->first_stretch(range);

        if (kept.start != range.start)
            bare_syscall(SYS_munmap, range.start, kept.start - range.start);
        range.start = kept.end;
    }
}

} // namespace

// ThreadSanitizer would not see an adapter's accesses either.
[[gnu::flatten]] void Access::enter()
{
    is_mine = true;
    serial++;
    access_lock.lock_shared();
    tsan::hide_accesses(true);
}

[[gnu::flatten]] void Access::leave()
{
    tsan::hide_accesses(false);
    access_lock.unlock_shared();
    is_mine = false;
}

MaskedLock::MaskedLock(Futex &mutex) : mutex_(mutex)
{
    const uint64_t all = UINT64_MAX;

    bare_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &signals_, sizeof(all));
    mutex_.lock();
}

MaskedLock::~MaskedLock()
{
    mutex_.unlock();
    bare_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &signals_, 0, sizeof(signals_));
}

Pages::Pages(Range range, bool on_demand) : on_demand_(on_demand)
{
    if (const MaskedLock lock(editors_mutex); node_pool.reserve(4)) {
        if (table == nullptr)
            table = new (Pooled<Table>().allocate(1)) Table;
        table_ = table;
        runs_ = new (Pooled<Runs>().allocate(1)) Runs;
        // Registration has shown that the pages allow whatever the region's access flags need.
        runs_->emplace(range.start, Run{range, PROT_READ | PROT_WRITE, false});
        if (on_demand) {
            on_demand_regions++;
            on_demand_start = std::min(on_demand_start.load(), range.start);
            on_demand_end = std::max(on_demand_end.load(), range.end);
        } else {
            table.load()->add({runs_, runs_->begin()});
        }
        return;
    }
    throw std::bad_alloc();
}

Pages::~Pages()
{
    if (is_inherited())
        return;

    const MaskedLock lock(editors_mutex);

    if (on_demand_) {
        runs_->clear();
        if (--on_demand_regions == 0)
            forget_on_demand_regions();
    }
    for (const auto &[registered, run] : *runs_) {
        table.load()->remove(run);
        if (run.aside)
            unmap_unless_registered(run.now);
    }
    runs_->~Runs();
    node_pool.give(runs_);
}

bool Pages::is_inherited() const
{
    return table_ != table.load(std::memory_order_relaxed);
}

uint8_t *Pages::find(const Access & /*held*/, uintptr_t address, size_t length, int protection) const
{
    const auto &[registered, run] = *std::prev(runs_->upper_bound(address));
    const uintptr_t at = run.now.start + (address - registered);
    const bool usable = at + length <= run.now.end && (run.protection & protection) == protection;

    return usable ? reinterpret_cast<uint8_t *>(at) : nullptr;
}

void Pages::read(const Access & /*held*/, uintptr_t address, uint8_t *to, size_t length) const
{
    for_each_part(*runs_, address, length, [to](uintptr_t at, size_t done, size_t part, int protection) {
        if ((protection & PROT_READ) != 0)
            memcpy(to + done, reinterpret_cast<const void *>(at), part);
        else if (const std::lock_guard forcing(forcing_mutex); !force_read(at, to + done, part, protection))
            memset(to + done, 0, part);
    });
    valgrind::take_as_defined(to, length);
}

void Pages::write(const Access & /*held*/, uintptr_t address, const uint8_t *from, size_t length) const
{
    for_each_part(*runs_, address, length, [from](uintptr_t at, size_t done, size_t part, int protection) {
        if ((protection & PROT_WRITE) != 0) {
            memcpy(reinterpret_cast<void *>(at), from + done, part);
        } else {
            const std::lock_guard forcing(forcing_mutex);

            force_write(at, from + done, part, protection);
        }
    });
}

// A signal handler that has interrupted an access cannot wait for it to end.
bool Remapping::is_needed(Range range)
{
    if (table == nullptr || range.empty() || Access::is_mine)
        return false;

    const MaskedLock lock(table_mutex);

    return table.load()->has_any(range);
}

// Inlined, the locks' code is not the copy that a sanitizer has instrumented.
[[gnu::flatten]] Remapping::Remapping(const Claimed &claimed) : lock_(editors_mutex), claimed_(claimed)
{
    access_lock.lock();
}

[[gnu::flatten]] Remapping::~Remapping()
{
    table.load()->set_departing({});
    access_lock.unlock();
}

Range Remapping::first_registered(Range range) const
{
    return table.load()->first_stretch(range);
}

bool Remapping::set_aside(Range range, size_t most_moved)
{
    size_t count = 0;

    for (Range part; !(part = first_registered(range)).empty(); count++) {
        long to = count < most_moved ? remap_elsewhere(part) : -ENOTSUP;
        const bool emptied = !has_failed(to);

        // Before Linux 5.13, this is the way to map shared pages twice.
        if (to == -EINVAL)
            to = bare_syscall(SYS_mremap, part.start, 0, part.size(), MREMAP_MAYMOVE);
        if (has_failed(to))
            to = copy_elsewhere(part, claimed_);
        if (has_failed(to))
            return false;

        Step step{part, static_cast<uintptr_t>(to), table.load()->first(part)->aside, emptied};

        if (!steer_clear(step) || !isolate(part) || !node_pool.reserve(1, claimed_)) {
            undo(step);
            return false;
        }
        steps_.push_front(step);
        table.load()->move(part, step.to, true);
    }
    return true;
}

// The first move does not name its target: one that fails, as that may, can leave the target
// unmapped and so another thread's. For the same reason a failure here leaves the target alone.
bool Remapping::steer_clear(Step &step) const
{
    const size_t size = step.from.size();

    if (!claimed_.overlaps(step.to, size))
        return true;

    const long to = map_anonymous(size, claimed_, PROT_NONE);

    if (has_failed(to) ||
        has_failed(bare_syscall(SYS_mremap, step.to, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to)))
        return false;
    step.to = to;
    return true;
}

void Remapping::undo(const Step &step)
{
    const size_t size = step.from.size();

    if (step.emptied)
        bare_syscall(SYS_mremap, step.to, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, step.from.start);
    else
        bare_syscall(SYS_munmap, step.to, size);
}

void Remapping::put_back()
{
    for (const Step &step : steps_) {
        // In this order, the table never lists addresses that another thread may be given.
        table.load()->move({step.to, step.to + step.from.size()}, step.from.start, step.was_aside);
        undo(step);
    }
    steps_.clear();
}

bool Remapping::isolate(Range range)
{
    return range.empty() ||
           (table.load()->split(range.start, claimed_) && table.load()->split(range.end, claimed_));
}

void Remapping::note_departure(Range range)
{
    table.load()->set_departing(range);
}

void Remapping::note_move(Range range, uintptr_t to)
{
    if (to != range.start)
        table.load()->move(range, to, false);
}

void Remapping::note_protection(Range range, int protection, bool certain)
{
    table.load()->for_each(range, [&](Table::Entry entry) {
        entry.run().protection = certain ? protection : protection & entry.run().protection;
    });
}

Unmapping::Unmapping(Range range)
{
    if (range.empty() || range.start >= on_demand_end || range.end <= on_demand_start || Access::is_mine)
        return;

    const Remapping exclusive(Claimed{});

    range_ = range;
    next_ = std::exchange(unmappings, this);
}

// A signal handler may have forked meanwhile, and then the list has lost it.
Unmapping::~Unmapping()
{
    if (range_.empty() || table == nullptr)
        return;

    const Remapping exclusive(Claimed{});

    for (Unmapping **place = &unmappings; *place != nullptr; place = &(*place)->next_) {
        if (*place == this) {
            *place = next_;
            break;
        }
    }
}

bool Unmapping::concerns(const Access & /*held*/, Range pages)
{
    for (const Unmapping *each = unmappings; each != nullptr; each = each->next_) {
        if (each->range_.start < pages.end && pages.start < each->range_.end)
            return true;
    }
    return false;
}

} // namespace zwarp::user
