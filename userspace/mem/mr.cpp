// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/mem/mr.h"

#include <sys/mman.h>

#include "lib/checkers.h"
#include "lib/verbs/features.h"
#include "userspace/base/random.h"
#include "userspace/mem/odp.h"
#include "userspace/mem/unmap_hooks.h"
#include "userspace/sched/poll_group.h"
#include "userspace/verbs/qp.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace zwarp::user {
namespace {

static_assert(ZW_LOCAL_WRITE == IBV_ACCESS_LOCAL_WRITE && ZW_REMOTE_WRITE == IBV_ACCESS_REMOTE_WRITE &&
              ZW_REMOTE_READ == IBV_ACCESS_REMOTE_READ && ZW_REMOTE_ATOMIC == IBV_ACCESS_REMOTE_ATOMIC &&
              ZW_BINDABLE == IBV_ACCESS_MW_BIND && ZW_ZERO_BASED == IBV_ACCESS_ZERO_BASED &&
              ZW_ON_DEMAND == IBV_ACCESS_ON_DEMAND);

constexpr unsigned mr_access = ZW_LOCAL_WRITE | ZW_REMOTE_ACCESS | ZW_BINDABLE;

[[gnu::tls_model("initial-exec")]] constinit thread_local SpareReferences *spare;

struct Extent {
    uintptr_t start;
    uint64_t length;
    uint64_t iova;
    unsigned access;
};

// Faults the pages in, as pinning would, which also shows that they can be used.
bool is_usable(const Extent &extent)
{
    const Range pages = Range::pages_of(extent.start, extent.length);

    if (can_populate())
        return populate(pages, (extent.access & ZW_LOCAL_WRITE) != 0);
    return msync(reinterpret_cast<void *>(pages.start), pages.size(), MS_ASYNC) == 0;
}

// It may take long, so it runs without the lock.
void check_extent(const Extent &extent)
{
    constexpr unsigned hints = unsigned{IBV_ACCESS_HUGETLB} | IBV_ACCESS_OPTIONAL_RANGE;
    constexpr unsigned defined = mr_access | hints | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND;
    const auto [start, length, iova, access] = extent;

    require((access & ~defined) == 0, EINVAL, "unknown access flags");
    if ((access & ~(mr_access | hints | ZW_ON_DEMAND)) != 0)
        refuse(EOPNOTSUPP, text("access flags %#x are not supported", access));
    require((access & (ZW_REMOTE_WRITE | ZW_REMOTE_ATOMIC)) == 0 || (access & ZW_LOCAL_WRITE) != 0, EINVAL,
            "a region that peers may change needs IBV_ACCESS_LOCAL_WRITE");
    if (!zw_mr_is_possible(start, length, iova, access, getpagesize()))
        refuse(EINVAL, text("a region of %zu bytes at %#zx is not possible", size_t{length}, size_t{iova}));
    if ((access & ZW_ON_DEMAND) != 0)
        prepare_paging();
    else
        require(is_usable(extent), EFAULT);
    if (static std::atomic_flag warned; !sees_unmapping() && !warned.test_and_set())
        notice("the C library cannot be patched, so memory must be deregistered before it is freed");
}

// Afterwards no QP touches the region's memory. One that was in the middle of that is aborted.
void revoke(Mr &mr)
{
    // A request that was posted in time may not have been looked at yet.
    PollGroup::send_requests_with(mr.key);
    mr.ended = true;
    for (const auto &[number, qp] : Qp::all()) {
        if (mr.references == 1)
            break;
        qp->let_go_of(mr);
    }
}

class VerbsMr : public ibv_mr {
public:
    VerbsMr(Pd &owner, const Extent &extent) : ibv_mr{}, device_(owner.device), quota_(owner.device.mrs)
    {
        context = owner.context;
        assign(owner, extent, false);
    }

    ~VerbsMr() { release(true); }

    void require_no_mws() const { require(mr_->mws == 0, EBUSY, "a region still has windows bound to it"); }

    // Changes nothing if it fails.
    void assign(Pd &owner, const Extent &wanted, bool keep_key)
    {
        auto fresh = std::make_unique<Mr>();

        fresh->pd = owner.identity();
        fresh->base = wanted.iova;
        fresh->length = wanted.length;
        fresh->access = wanted.access & mr_access;
        fresh->start = wanted.start;
        fresh->on_demand = (wanted.access & ZW_ON_DEMAND) != 0;
        if (fresh->on_demand) {
            fresh->own_pages =
                std::make_unique<Pages>(Range{wanted.start, wanted.start + wanted.length}, true);
            fresh->prefetches = std::make_shared<int>();
        } else {
            fresh->own_pages = std::make_unique<Pages>(Range::pages_of(wanted.start, wanted.length), false);
        }
        fresh->key = keep_key ? lkey : add_key(device_, {});
        if (mr_ != nullptr)
            release(!keep_key);
        mr_ = fresh.release();
        device_.keys.at(mr_->key >> ZW_KEY_SHIFT).mr = mr_;
        pd_use_.emplace(owner.users);
        extent = wanted;
        pd = &owner;
        addr = reinterpret_cast<void *>(wanted.start);
        length = wanted.length;
        lkey = rkey = mr_->key;
    }

    Extent extent{};

private:
    void release(bool with_key)
    {
        revoke(*mr_);
        if (with_key)
            device_.keys.erase(mr_->key >> ZW_KEY_SHIFT);
        zw_host_mr_put(mr_);
    }

    Device &device_;
    Use quota_;
    std::optional<Use> pd_use_;
    Mr *mr_ = nullptr;
};

// Its allocators are for the memory of queues, and are never called.
ibv_pd *alloc_parent_domain(ibv_context *context, ibv_parent_domain_init_attr *attr)
{
    return locked_maker([&]() -> ibv_pd * {
        require(is_supported(*attr), EOPNOTSUPP);
        require(belongs_to(context, attr->pd), EINVAL);
        return new Pd(Context::from(context), &Pd::from(attr->pd));
    });
}

// An aligned word goes in one store, so that a poller never sees half of it.
template <typename Word>
uint32_t store_if_aligned(u8 *to, const u8 *from, uint32_t length)
{
    Word word = 0;

    if (length < sizeof(word) || reinterpret_cast<uintptr_t>(to) % sizeof(word) != 0)
        return 0;
    memcpy(&word, from, sizeof(word));
    std::atomic_ref(*reinterpret_cast<Word *>(to)).store(word, std::memory_order_release);
    return sizeof(word);
}

void drop_references(zw_mr *mr, int count)
{
    while (mr != nullptr && (Mr::from(mr).references -= std::exchange(count, 1)) == 0)
        delete &Mr::from(std::exchange(mr, mr->parent));
}

} // namespace

Pd::Pd(Context &owner, Pd *wrapped)
    : ibv_pd{.context = &owner.context, .handle = 0}, device(owner.device), wrapped_(wrapped),
      quota_(owner.device.pds), owner_use_(wrapped != nullptr ? wrapped->users : owner.users)
{
}

SpareReferences::SpareReferences()
{
    spare = this;
}

SpareReferences::~SpareReferences()
{
    spare = nullptr;
    turn_to(nullptr);
}

void SpareReferences::turn_to(Mr *mr)
{
    if (mr != mr_)
        drop_references(std::exchange(mr_, mr), std::exchange(count_, 0));
}

void SpareReferences::take(Mr &mr)
{
    constexpr int at_a_time = 64;

    turn_to(&mr);
    if (count_ <= 1) {
        mr.references += at_a_time;
        count_ += at_a_time;
    }
    count_--;
}

void SpareReferences::give(Mr &mr)
{
    turn_to(&mr);
    count_++;
}

Mr *region_of(Keyed named)
{
    return named.mw != nullptr ? named.mw->binding : named.mr;
}

Keyed find_key(const Device &device, uint32_t key)
{
    const auto found = device.keys.find(key >> ZW_KEY_SHIFT);

    return found != device.keys.end() ? found->second : Keyed{};
}

Keyed find_key(zw_qp &qp, uint32_t key)
{
    const Keyed named = find_key(Qp::from(&qp).device, key);

    return named.mw == nullptr || Pd::from(named.mw->pd).identity() == qp.pd ? named : Keyed{};
}

uint32_t add_key(Device &device, Keyed what)
{
    for (;;) {
        const uint32_t key = random_below(UINT32_MAX);
        const uint32_t index = key >> ZW_KEY_SHIFT;

        if (index > 1 && index < UINT32_MAX >> ZW_KEY_SHIFT && device.keys.emplace(index, what).second)
            return key;
    }
}

void install_mr_verbs(verbs_context &verbs)
{
    verbs.alloc_parent_domain = alloc_parent_domain;
}

extern "C" {

zw_mr *zw_host_mr_get(zw_qp *qp, u32 key)
{
    Mr *mr = spare != nullptr ? spare->find(key) : nullptr;

    if (mr == nullptr || mr->has_ended())
        mr = region_of(find_key(*qp, key));
    if (mr == nullptr || mr->key != key || mr->has_ended() || mr->pages().is_inherited())
        return nullptr;
    if (spare != nullptr)
        spare->take(*mr);
    else
        mr->references++;
    return mr;
}

void zw_host_mr_put(zw_mr *mr)
{
    if (spare != nullptr && mr != nullptr)
        spare->give(Mr::from(mr));
    else
        drop_references(mr, 1);
}

bool zw_host_mr_has_ended(zw_mr *mr)
{
    return Mr::from(mr).has_ended();
}

bool zw_host_place_last(zw_mr *mr, u64 addr, const u8 *from, u32 len)
{
    const Mr &target = Mr::from(mr);

    if (target.has_ended())
        return false;

    const Access access;
    u8 *to = target.pages().find(access, target.registered(addr), len, PROT_WRITE);

    if (to == nullptr) {
        __sync_synchronize();
        target.pages().write(access, target.registered(addr), from, len);
    }
    for (uint32_t done = 0; to != nullptr && done < len;) {
        for (const auto store :
             {store_if_aligned<uint64_t>, store_if_aligned<uint32_t>, store_if_aligned<u8>}) {
            if (const uint32_t stored = store(to + done, from + done, len - done)) {
                done += stored;
                break;
            }
        }
    }
    // The next message must not be seen before this one's end.
    __atomic_thread_fence(__ATOMIC_RELEASE);
    return true;
}

bool zw_host_atomic(zw_mr *mr, const zw_atomic *atomic, u64 *old)
{
    const Mr &target = Mr::from(mr);
    const uintptr_t address = target.registered(atomic->offset);

    if (target.has_ended())
        return false;

    const Access access;
    u8 *place = target.pages().find(access, address, sizeof(u64), PROT_READ | PROT_WRITE);

    // The program cannot write to a protected word, so there are only other QPs to race with.
    if (place == nullptr) {
        static constinit Futex mutex;
        const std::lock_guard guard(mutex);

        target.pages().read(access, address, reinterpret_cast<u8 *>(old), sizeof(u64));

        const u64 result = zw_atomic_apply(atomic, *old);

        target.pages().write(access, address, reinterpret_cast<const u8 *>(&result), sizeof(u64));
        return true;
    }

    const std::atomic_ref word(*reinterpret_cast<u64 *>(place));

    valgrind::take_as_defined(place, sizeof(u64));
    *old = word.load();
    while (!word.compare_exchange_weak(*old, zw_atomic_apply(atomic, *old))) {
    }
    return true;
}

ibv_pd *ibv_alloc_pd(ibv_context *context)
{
    return locked_maker([&]() -> ibv_pd * { return new Pd(Context::from(context), nullptr); });
}

int ibv_dealloc_pd(ibv_pd *pd)
{
    return locked_verb([&] {
        require(Pd::from(pd).users == 0, EBUSY);
        delete &Pd::from(pd);
    });
}

ibv_mr *ibv_reg_mr_iova2(ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
    return made_by([&]() -> ibv_mr * {
        const Extent extent{reinterpret_cast<uintptr_t>(address), length, iova, access};

        check_extent(extent);

        const Locked locked;

        return new VerbsMr(Pd::from(pd), extent);
    });
}

ibv_mr *ibv_reg_mr_iova(ibv_pd *pd, void *address, size_t length, uint64_t iova, int access)
{
    return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

ibv_mr *ibv_reg_mr(ibv_pd *pd, void *address, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, address, length, reinterpret_cast<uintptr_t>(address), access);
}

int ibv_rereg_mr(ibv_mr *mr, int changes, ibv_pd *pd, void *address, size_t length, int access)
{
    const bool moves = (changes & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
    const bool sets_access = (changes & IBV_REREG_MR_CHANGE_ACCESS) != 0;
    VerbsMr &ours = *static_cast<VerbsMr *>(mr);
    Extent extent = ours.extent;

    if ((changes & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0 || (moves && (length == 0 || address == nullptr)) ||
        (access != 0 && !sets_access)) {
        errno = EINVAL;
        return IBV_REREG_MR_ERR_INPUT;
    }
    if (moves)
        extent = {reinterpret_cast<uintptr_t>(address), length, reinterpret_cast<uintptr_t>(address),
                  extent.access};
    if (sets_access)
        extent.access = access;
    if ((changes & IBV_REREG_MR_CHANGE_PD) == 0)
        pd = mr->pd;

    const int error = error_of([&] {
        require(changes != 0 && belongs_to(mr->context, pd), EINVAL);
        check_extent(extent);

        const Locked locked;

        ours.require_no_mws();
        // A key that a peer has been given must not come to name other memory.
        ours.assign(Pd::from(pd), extent, changes == IBV_REREG_MR_CHANGE_ACCESS);
    });

    return error == 0 ? 0 : IBV_REREG_MR_ERR_CMD;
}

int ibv_dereg_mr(ibv_mr *mr)
{
    return locked_verb([&] {
        static_cast<VerbsMr *>(mr)->require_no_mws();
        delete static_cast<VerbsMr *>(mr);
    });
}

// The engine uses the parent's own mappings, so a fork takes nothing from it.
int ibv_fork_init()
{
    return 0;
}

ibv_fork_status ibv_is_fork_initialized()
{
    return IBV_FORK_UNNEEDED;
}

int ibv_dontfork_range(void * /*start*/, size_t /*length*/)
{
    return 0;
}

int ibv_dofork_range(void * /*start*/, size_t /*length*/)
{
    return 0;
}

} // extern "C"

} // namespace zwarp::user
