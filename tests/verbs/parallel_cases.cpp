// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The user-level engine's threads: one that is stuck in a page fault holds up no other's QPs.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <future>
#include <list>

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "cases.h"
#include "datagram.h"
#include "transfer.h"

namespace verbs_test {
namespace {

// Short enough for the engine to copy it itself, and not in a system call.
constexpr std::size_t length = 100;

// A registered page that has left its file, which the engine cannot see. Touching it blocks.
class MissingPage {
public:
    explicit MissingPage(ibv_pd *pd)
    {
        uffdio_api api{UFFD_API, 0, 0};

        succeed(ftruncate(file_.get(), page), "ftruncate");
        bytes = {static_cast<std::uint8_t *>(
                     mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0)),
                 length};
        mr_.reset(created(ibv_reg_mr(pd, bytes.data(), page, all_rights), "ibv_reg_mr"));
        succeed(fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, page), "fallocate");

        uffdio_register watched{{address(), page}, UFFDIO_REGISTER_MODE_MISSING, 0};

        succeed(ioctl(faults_.get(), UFFDIO_API, &api), "userfaultfd");
        succeed(ioctl(faults_.get(), UFFDIO_REGISTER, &watched), "UFFDIO_REGISTER");
    }

    [[nodiscard]] Sges sges() const { return {{address(), length, mr_->lkey}}; }
    [[nodiscard]] Remote remote() const { return {address(), mr_->rkey}; }

    void await_fault() const { require(readable(faults_.get(), patience / 1ms), "nothing touched the page"); }

    void supply(std::size_t phase) const
    {
        std::vector<std::uint8_t> contents(page);
        uffdio_copy copy{address(), reinterpret_cast<std::uintptr_t>(contents.data()), page, 0, 0};

        write_pattern(contents, phase);
        succeed(ioctl(faults_.get(), UFFDIO_COPY, &copy), "UFFDIO_COPY");
    }

    Bytes bytes;

private:
    [[nodiscard]] std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(bytes.data()); }

    Descriptor file_{memfd_create("missing", MFD_CLOEXEC)};
    Descriptor faults_{
        static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY))};
    Mr mr_;
};

// The page is supplied in any case, so that a failure is not a hang.
void while_stuck(const MissingPage &missing, const std::function<void()> &others)
{
    missing.await_fault();

    auto done = std::async(std::launch::async, others);
    const bool went_on = done.wait_for(patience / 3) == std::future_status::ready;

    missing.supply(7);
    done.get();
    require(went_on, "the other QPs waited for the stuck thread");
}

std::size_t count_progress_threads()
{
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/task"),
                                 [](const auto &task) {
                                     std::string name;

                                     return std::ifstream(task.path() / "comm") >> name && name == "zwarp";
                                 });
}

std::size_t count_cpus()
{
    cpu_set_t cpus;

    succeed(sched_getaffinity(0, sizeof(cpus), &cpus), "sched_getaffinity");
    return CPU_COUNT(&cpus);
}

void run_all_kinds(Transfer &transfer, const Endpoint &receiver)
{
    for (int round = 0; round < 20; round++) {
        transfer.run(IBV_WR_RDMA_WRITE);
        transfer.run(IBV_WR_RDMA_READ);
        succeed(ibv_req_notify_cq(receiver.recv_cq(), 0), "ibv_req_notify_cq");
        transfer.start(IBV_WR_SEND);
        expect_cq_event(receiver, receiver.recv_cq());
        transfer.complete();
        transfer.verify();
    }
}

// A registration waits for the stuck thread, and the others must not wait behind that.
template <bool beside_a_verb>
void stuck_poster(const Rig &rig)
{
    const Link stuck(rig), other(rig);
    const MissingPage source(stuck.active.pd());
    const Region target(stuck.passive.pd(), length);
    Transfer transfer(other.active, other.passive, 200 * kib);

    exercise(stuck.active, stuck.passive);
    transfer.run(IBV_WR_SEND);

    const std::jthread poster([&] {
        stuck.active.post({1, IBV_WR_RDMA_WRITE, source.sges(), target.remote()});
    });
    std::future<void> verb;

    while_stuck(source, [&] {
        if (beside_a_verb) {
            verb = std::async(std::launch::async, [&] { Region(other.active.pd(), page).expect_blank(); });
            std::this_thread::sleep_for(moment);
        }
        run_all_kinds(transfer, other.passive);
    });
    stuck.active.expect_send(1);
    target.expect(7);
}

// Nobody polls at either target, so a second progress thread is needed.
void stuck_progress_thread(const Rig &rig)
{
    const Link stuck(rig), other(rig);
    const Region source(stuck.active.pd(), length);
    const MissingPage target(stuck.passive.pd());
    Transfer transfer(other.active, other.passive, 200 * kib);

    require(count_cpus() > 1, "this takes two CPUs");
    exercise(stuck.active, stuck.passive);
    transfer.run(IBV_WR_SEND);
    source.fill(3);
    stuck.active.post({1, IBV_WR_RDMA_WRITE, source.sges(), target.remote()});
    while_stuck(target, [&] {
        for (int round = 0; round < 20; round++) {
            transfer.start(IBV_WR_RDMA_WRITE);
            transfer.complete();
            transfer.verify_arrival();
        }
    });
    stuck.active.expect_send(1);
    require(match_pattern(target.bytes, 3) == length, "the Write is wrong");
    require(count_progress_threads() <= count_cpus(), count_progress_threads(), " progress threads");
}

void stuck_datagram(const Rig &rig)
{
    const Shape shape{.by_hand = true, .type = IBV_QPT_UD};
    const Endpoint stuck = rig.passive_by_hand(shape), other = rig.passive_by_hand(shape);
    const Endpoint sender = rig.active_by_hand(shape);
    const Route to_stuck(sender, stuck.address()), to_other(sender, other.address());
    const MissingPage missing(stuck.pd());
    const Region source(sender.pd(), length - grh_size), target(other.pd(), length);

    source.fill(3);
    stuck.receive(1, missing.sges());
    sender.post(to_stuck.datagram(1, source.sges()));
    sender.expect_send(1);
    while_stuck(missing, [&] {
        other.receive(2, target.sges());
        sender.post(to_other.datagram(2, source.sges()));
        sender.expect_send(2);
        other.expect_receive(2, length);
    });
    stuck.expect_receive(1, length);
    for (const Bytes got : {missing.bytes, target.bytes()})
        require(match_pattern(got.subspan(grh_size), 3) == source.size(), "a datagram is wrong");
}

// Each new QP takes its CQs from two busy links, whose threads go on.
void joined_under_load(const Rig &rig)
{
    constexpr int count = 5;
    std::list<Link> links;
    std::list<std::future<void>> users;
    std::list<Qp> bridges;
    std::atomic<bool> done = false;
    std::atomic<int> rounds = 0;

    for (int index = 0; index < count; index++)
        links.emplace_back(rig, Shape{.by_hand = true});
    for (const Link &link : links) {
        users.push_back(std::async(std::launch::async, [&] {
            for (Transfer transfer(link.active, link.passive, 40 * kib); !done; rounds++)
                transfer.run(rounds % 2 == 0 ? IBV_WR_SEND : IBV_WR_RDMA_READ);
        }));
    }
    for (auto link = links.begin(); std::next(link) != links.end(); ++link) {
        for (const auto end : {&Link::active, &Link::passive}) {
            const Endpoint &one = *link.*end, &next = *std::next(link).*end;
            ibv_qp_init_attr wanted{
                nullptr, one.send_cq(), next.recv_cq(), nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};

            happens_within(patience / 10, [&, enough = rounds + 4 * count] { return rounds >= enough; });
            bridges.emplace_back(ibv_create_qp(one.pd(), &wanted));
        }
    }
    done = true;
    for (std::future<void> &user : users)
        user.get();
    require(std::count(bridges.begin(), bridges.end(), nullptr) == 0, "ibv_create_qp failed");
}

// There are more CQs than the engine has locks.
void many_cqs(const Rig &rig)
{
    std::list<Link> links;

    for (int index = 0; index < 140; index++)
        links.emplace_back(rig, Shape{.depth = 4, .by_hand = true});
    for (const Link &link : links)
        Transfer(link.active, link.passive, length).run(IBV_WR_SEND);
    require(count_progress_threads() <= count_cpus(), count_progress_threads(), " progress threads");
}

} // namespace

Cases parallel_cases()
{
    return {
        {"parallel/stuck-poster", stuck_poster<false>},
        {"parallel/stuck-poster-beside-a-verb", stuck_poster<true>},
        {"parallel/stuck-progress-thread", stuck_progress_thread},
        {"parallel/stuck-datagram", stuck_datagram},
        {"parallel/joined-under-load", joined_under_load},
        {"parallel/many-cqs", many_cqs},
    };
}

} // namespace verbs_test
