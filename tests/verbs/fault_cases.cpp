// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A bad key, bound or right: the status it gives, what is flushed behind it,
// and that it changes no memory.
#include "cases.h"
#include "check.h"
#include "transfer.h"

namespace verbs_test {
namespace {

enum class Flaw { unknown_key, stale_key, before_start, past_end, other_pd, wrap, no_right };

struct Fault {
    const char *name;
    Flaw flaw;
    // The first two bytes of the Terminate that a remote access earns.
    std::uint32_t write_code;
    std::uint32_t read_code;
};

constexpr std::array<Fault, 7> faults{{
    {"unknown-key", Flaw::unknown_key, 0x1100, 0x0100},
    {"stale-key", Flaw::stale_key, 0x1100, 0x0100},
    {"before-start", Flaw::before_start, 0x1101, 0x0101},
    {"past-end", Flaw::past_end, 0x1101, 0x0101},
    {"other-pd", Flaw::other_pd, 0x1102, 0x0103},
    {"wrap", Flaw::wrap, 0x1103, 0x0104},
    {"no-right", Flaw::no_right, 0x0102, 0x0102},
}};

constexpr std::size_t small = 100;
constexpr std::size_t large = 3 * by_reference;

// A region, and a reference to the whole of it that has one thing wrong.
class Flawed {
public:
    Flawed(const Endpoint &owner, std::size_t size, Flaw flaw, unsigned needed_right)
        : other_pd_(owner.other_pd()),
          region(flaw == Flaw::other_pd ? other_pd_.get() : owner.pd(), size,
                 flaw == Flaw::no_right ? rights_without(needed_right) : all_rights, 1),
          local(region.sges()), remote(region.remote())
    {
        if (flaw == Flaw::stale_key)
            region.deregister();
        if (flaw == Flaw::unknown_key)
            local[0].lkey = remote.key ^= 1U;
        if (flaw == Flaw::before_start)
            local[0].addr = --remote.address;
        if (flaw == Flaw::past_end)
            local[0].addr = ++remote.address;
        if (flaw == Flaw::wrap)
            local[0].addr = remote.address = UINT64_MAX - 7;
    }

private:
    static unsigned rights_without(unsigned right)
    {
        // Remote write cannot be had without local write.
        return right == IBV_ACCESS_LOCAL_WRITE ? unsigned{IBV_ACCESS_REMOTE_READ} : all_rights & ~right;
    }

    Pd other_pd_;

public:
    Region region;
    Sges local;
    Remote remote;
};

// Good requests on both sides of a bad one, which must have the id 2.
class Sandwich {
public:
    explicit Sandwich(const Link &link)
        : link_(link), before_(link.active, link.passive, large), after_(link.active, link.passive, large)
    {
    }

    void post(const Request &bad)
    {
        Request silent = after_.prepare(IBV_WR_RDMA_WRITE, 3);

        silent.flags = 0;
        for (const Endpoint *end : {&link_.active, &link_.passive}) {
            end->receive(10, {});
            end->receive(11, {});
        }
        link_.active.post({before_.prepare(IBV_WR_RDMA_WRITE, 1), bad, silent, {4, IBV_WR_SEND}});
        before_.complete();
    }

    // On InfiniBand, the QP of a peer that had no part in the fault hears nothing of it.
    void expect_the_rest_flushed(bool local) const
    {
        link_.active.expect_send(3, IBV_WC_WR_FLUSH_ERR);
        link_.active.expect_send(4, IBV_WC_WR_FLUSH_ERR);
        const bool unaware = local && link_.passive.is_like_infiniband();

        if (unaware) {
            link_.passive.expect_no_completions();
            link_.passive.notice_peer_gone();
        }
        for (const Endpoint *end : {&link_.active, &link_.passive}) {
            end->expect_failed_receive(10);
            end->expect_failed_receive(11);
            if (unaware && end == &link_.passive)
                end->expect_no_completions();
            else
                end->expect_broken();
        }
        before_.target.expect(before_.phase);
        after_.target.expect_blank();
    }

private:
    const Link &link_;
    Transfer before_;
    Transfer after_;
};

void expect_terminate(const ibv_wc &done, std::uint32_t code)
{
    require(done.vendor_err == (0x10000U | code), "the vendor error is 0x", std::hex, done.vendor_err,
            ", not Terminate 0x", code);
}

// On InfiniBand, the failed request says it all.
void expect_fatal_event(const Endpoint &requester)
{
    if (!requester.is_like_infiniband())
        requester.expect_async_event(IBV_EVENT_QP_FATAL);
}

void local_fault(const Rig &rig, ibv_wr_opcode opcode, Flaw flaw, std::size_t size)
{
    const Link link(rig);
    const Flawed near(link.active, size, flaw, IBV_ACCESS_LOCAL_WRITE);
    const Region far(link.passive.pd(), size);
    const bool read = opcode == IBV_WR_RDMA_READ;
    Sandwich sandwich(link);

    (read ? far : near.region).fill(0);
    sandwich.post({2, opcode, near.local, far.remote()});
    link.active.expect_send(2, IBV_WC_LOC_PROT_ERR);
    sandwich.expect_the_rest_flushed(true);
    (read ? near.region : far).expect_blank();
}

void remote_fault(const Rig &rig, ibv_wr_opcode opcode, const Fault &fault, std::size_t size)
{
    const Link link(rig);
    const bool read = opcode == IBV_WR_RDMA_READ;
    const Region near(link.active.pd(), size);
    const Flawed far(link.passive, size, fault.flaw, read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
    Sandwich sandwich(link);

    (read ? far.region : near).fill(0);
    sandwich.post({2, opcode, near.sges(), far.remote});
    expect_terminate(link.active.expect_send(2, IBV_WC_REM_ACCESS_ERR),
                     read ? fault.read_code : fault.write_code);
    link.passive.expect_async_event(IBV_EVENT_QP_ACCESS_ERR);
    expect_fatal_event(link.active);
    sandwich.expect_the_rest_flushed(false);

    if (read) {
        near.expect_blank();
    } else if (fault.flaw == Flaw::past_end && size == large) {
        // The frames before the one that overruns are valid, and are placed.
        const std::size_t placed = match_pattern(far.region.bytes().subspan(1), 0);

        require(placed > 0 && placed < size - 1, placed, " bytes of an overrunning Write were placed");
        far.region.expect({{1, placed}}, 0);
    } else {
        far.region.expect_blank();
    }
}

// Sends into the given receive, and returns the sender's completion.
ibv_wc failed_send(const Link &link, Request send, const Sges &receive, ibv_wc_status status)
{
    link.passive.receive(1, receive);
    link.passive.receive(2, {});
    link.active.post(std::move(send));
    link.passive.expect_failed_receive(1, status);
    link.passive.expect_failed_receive(2);

    const ibv_wc done = next_completion(link.active.send_cq());

    expect_fatal_event(link.active);
    link.active.expect_broken();
    link.passive.expect_broken();
    if (link.passive.is_like_infiniband())
        link.passive.expect_no_async_event();
    return done;
}

void receive_fault(const Rig &rig, Flaw flaw)
{
    const Link link(rig);
    const Region source(link.active.pd(), small);
    const Flawed target(link.passive, small, flaw, IBV_ACCESS_LOCAL_WRITE);

    source.fill(0);

    const ibv_wc_status status =
        failed_send(link, {1, IBV_WR_SEND, source.sges()}, target.local, IBV_WC_LOC_PROT_ERR).status;

    require(status == IBV_WC_REM_OP_ERR, "a Send that was never placed ended with '",
            ibv_wc_status_str(status), "'");
    target.region.expect_blank();
}

void short_receive(const Rig &rig, std::size_t size, std::size_t room)
{
    Link link(rig);
    const Region source(link.active.pd(), size);
    const Region target(link.passive.pd(), size);

    source.fill(0);

    const ibv_wc done =
        failed_send(link, {1, IBV_WR_SEND, source.sges()}, target.sges({{0, room}}), IBV_WC_LOC_LEN_ERR);
    const std::size_t placed = size == small ? 0 : std::min(room, match_pattern(target.bytes(), 0));

    target.expect({{0, placed}}, 0);
    require(done.status == IBV_WC_REM_INV_REQ_ERR, "the Send ended with '", ibv_wc_status_str(done.status),
            "'");
    expect_terminate(done, 0x1205);
}

void invalidate_user_key(const Rig &rig)
{
    Link link(rig);
    const Region source(link.active.pd(), by_reference);
    const Region target(link.passive.pd(), by_reference);

    link.passive.receive(1, target.sges());
    link.active.post({1, IBV_WR_SEND_WITH_INV, source.sges(), target.remote()});

    const ibv_wc done = next_completion(link.active.send_cq());

    require(done.status != IBV_WC_SUCCESS, "the Send succeeded");
    expect_terminate(done, 0x0209);
    require(next_completion(link.passive.recv_cq()).status != IBV_WC_SUCCESS, "the receive succeeded");
    link.active.expect_broken();
    link.passive.expect_broken();
    target.expect_guards();
}

void post_after_error(const Rig &rig)
{
    const Link link(rig);
    Transfer transfer(link.active, link.passive, small);

    settle(link.active, link.passive);
    link.active.move_to_error();
    link.active.post(transfer.prepare(IBV_WR_RDMA_WRITE, 1));
    link.active.receive(2, {});
    link.active.expect_send(1, IBV_WC_WR_FLUSH_ERR);
    link.active.expect_failed_receive(2);
    link.active.expect_broken();
    link.passive.notice_peer_gone();
    link.passive.expect_no_completions();
    transfer.target.expect_blank();
}

void add_fault(Cases &cases, const Fault &fault)
{
    for (const auto opcode : operations) {
        const std::string name = text(name_of(opcode), '-', fault.name);

        // Being a source needs no right.
        if (fault.flaw != Flaw::no_right || opcode == IBV_WR_RDMA_READ)
            cases.push_back({"faults/local/" + name, [=](const Rig &rig) {
                                 local_fault(rig, opcode, fault.flaw, small);
                                 local_fault(rig, opcode, fault.flaw, large);
                             }});
        if (opcode != IBV_WR_SEND)
            cases.push_back({"faults/remote/" + name, [=](const Rig &rig) {
                                 remote_fault(rig, opcode, fault, small);
                                 remote_fault(rig, opcode, fault, large);
                             }});
    }
    cases.push_back(
        {text("faults/receive/", fault.name), [=](const Rig &rig) { receive_fault(rig, fault.flaw); }});
}

void short_receives(const Rig &rig)
{
    short_receive(rig, small, small - 1);
    short_receive(rig, large, large - 1);
    short_receive(rig, large, 1);
}

} // namespace

Cases fault_cases()
{
    Cases cases{
        {"faults/receive/too-short", short_receives},
        {"faults/remote/invalidate-user-key", invalidate_user_key},
        {"faults/local/post-after-error", post_after_error},
    };

    for (const Fault &fault : faults)
        add_fault(cases, fault);
    return cases;
}

} // namespace verbs_test
