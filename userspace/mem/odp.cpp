// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// On-demand regions are reached at their addresses, whatever lies there now. An access holds locks, so it
// must neither crash nor wait. The kernel's page map shows whether it would wait, populating then shows
// whether it is allowed, and the C library's unmapping calls keep clear of it (see Unmapping).
#include "userspace/mem/odp.h"

#include <fcntl.h>

#include <algorithm>

#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

// A file's page may have to wait for its first write, and the page map does not tell. It is taken to be
// writable for this long after a fault.
constexpr auto trust_time = 100ms;

constinit std::atomic<int> page_map{-1};

[[gnu::constructor]] void close_page_map_after_forks()
{
    pthread_atfork(nullptr, nullptr, [] { const Fd parents(page_map.exchange(-1)); });
}

// The latest pages that were found present. That holds until the thread's access ends.
[[gnu::tls_model("initial-exec")]] constinit thread_local struct {
    uint64_t access = 0;
    Range pages;
    bool write = false;
} found_present;

bool contains(Range outer, Range inner)
{
    return outer.start <= inner.start && inner.end <= outer.end;
}

bool have_just_come(const Faults &faults, Range pages)
{
    return std::ranges::any_of(faults, [pages](const std::shared_ptr<Fault> &fault) {
        return fault->status == Fault::done && contains({fault->pages.start, fault->reached}, pages) &&
               Clock::now() - fault->done_at < trust_time;
    });
}

Faults &faults_of(zw_qp *qp, bool write)
{
    return Qp::from(qp).faults[write ? 1 : 0];
}

Fault *latest_fault(zw_qp *qp, bool write)
{
    const Faults &faults = faults_of(qp, write);

    return faults.empty() ? nullptr : faults.back().get();
}

bool is_resident(Range pages, bool write, bool trusted)
{
    constexpr uint64_t present = 1ULL << 63U, of_file = 1ULL << 61U, write_protected = 1ULL << 57U;
    constexpr size_t least_page = 4096;
    const uint64_t obstacles = write ? write_protected | (trusted ? 0 : of_file) : 0;
    const size_t page = getpagesize();
    std::array<uint64_t, (UINT16_MAX + 1) / least_page + 1> room;
    const std::span entries(room.data(), pages.size() / page);

    if (bare_syscall(SYS_pread64, page_map.load(), entries.data(), entries.size_bytes(),
                     pages.start / page * sizeof(uint64_t)) != static_cast<long>(entries.size_bytes()))
        return trusted;
    return std::ranges::all_of(entries,
                               [=](uint64_t each) { return (each & (present | obstacles)) == present; });
}

// Returns the pages.
Range check_prefetch(Pd &pd, const ibv_sge &sge, bool write, std::weak_ptr<int> &owner)
{
    const Locked locked;
    const Mr *mr = region_of(find_key(pd.device, sge.lkey));

    if (mr != nullptr && (mr->key != sge.lkey || mr->pages().is_inherited()))
        mr = nullptr;
    if (const int error = -zw_mr_check_prefetch(mr, pd.identity(), sge.addr, sge.length, write);
        error != 0 || mr == nullptr)
        refuse(error, text("cannot prefetch %u bytes: %s", sge.length, strerror(error)));
    owner = mr->prefetches;
    return Range::pages_of(mr->registered(sge.addr), sge.length);
}

void advise(Pd &pd, ibv_advise_mr_advice advice, bool wait, const ibv_sge &sge)
{
    const bool write = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    std::weak_ptr<int> owner;
    const Range pages = check_prefetch(pd, sge, write, owner);

    // The process's own page tables are all that there is to fill.
    if (sge.length == 0 || advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
        return;
    if (wait)
        return require(populate(pages, write), EFAULT, "cannot prefetch memory that is not mapped");

    auto fault = std::make_shared<Fault>();

    fault->pages = pages;
    fault->write = write;
    fault->owner = owner;
    pager::submit(std::move(fault));
}

} // namespace

void prepare_paging()
{
    require(can_populate(), EOPNOTSUPP, "on-demand paging needs Linux 5.14");
    pager::start();
    if (page_map >= 0)
        return;

    Fd file(static_cast<int>(
        bare_syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC)));

    if (int none = -1; file && page_map.compare_exchange_strong(none, file.get()))
        file.release();
}

void install_odp_verbs(verbs_context &verbs)
{
    verbs.advise_mr = [](ibv_pd *pd, ibv_advise_mr_advice advice, uint32_t flags, ibv_sge *sges,
                         uint32_t count) {
        return error_of([&] {
            require(can_populate() && advice <= IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, EOPNOTSUPP);
            require((flags & ~IBV_ADVISE_MR_FLAG_FLUSH) == 0, EINVAL);
            for (const ibv_sge &sge : std::span(sges, count))
                advise(Pd::from(pd), advice, flags != 0, sge);
        });
    };
}

extern "C" {

// The caller's access lasts until it has used them.
bool zw_host_mr_is_present(zw_qp *qp, zw_mr *mr, u64 addr, u32 len, bool write)
{
    const Range pages = Range::pages_of(Mr::from(mr).registered(addr), len);
    const Access access;

    if (pages.empty() || Mr::from(mr).has_ended())
        return false;
    if (found_present.access == Access::serial && found_present.write == write &&
        contains(found_present.pages, pages))
        return true;
    if (Unmapping::concerns(access, pages) ||
        !is_resident(pages, write, have_just_come(faults_of(qp, write), pages)) || !populate(pages, write))
        return false;
    found_present = {Access::serial, pages, write};
    return true;
}

void zw_host_fault_begin(zw_qp *core, zw_mr *mr, u64 addr, u32 len, u32 ahead, bool write)
{
    Qp &qp = Qp::from(core);
    const uintptr_t start = Mr::from(mr).registered(addr);
    Faults &faults = faults_of(core, write);

    if (faults.size() > ZW_MAX_SGE)
        faults.erase(faults.begin());

    const int error = error_of([&] {
        auto fault = std::make_shared<Fault>();

        fault->pages = Range::pages_of(start, len);
        fault->wanted_end = Range::pages_of(start, size_t{len} + ahead).end;
        fault->write = write;
        fault->task = &qp;
        faults.push_back(fault);
        pager::submit(std::move(fault));
    });

    if (error != 0) {
        faults.clear();
        qp.wake_by(Clock::now() + 1ms);
    }
}

zw_fault_status zw_host_fault_status(zw_qp *core, bool write)
{
    const Fault *own = latest_fault(core, write);
    const Fault::Status status = own != nullptr ? own->status.load() : Fault::done;

    if (status == Fault::pending)
        return ZW_FAULT_PENDING;
    return status == Fault::done ? ZW_FAULT_OVER : ZW_FAULT_FAILED;
}

void zw_host_fault_end(zw_qp *core, bool write)
{
    if (Fault *own = latest_fault(core, write))
        own->task = nullptr;
}

} // extern "C"

} // namespace zwarp::user
