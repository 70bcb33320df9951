// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Sending by reference, seen from outside: while TCP holds a message, a change
// to its source shows at the receiver, and after a completion it never does.
//
// The cases that use a plug wait until the whole message is in it, so the route
// needs an initial window, and TCP a segmentation goal, of at least `held` bytes.
#include <future>

#include "cases.h"
#include "check.h"
#include "plug.h"
#include "transfer.h"

namespace verbs_test {
namespace {

constexpr std::size_t held = by_reference;

// How long a wrong, early completion is given to show itself.
constexpr auto grace = 300ms;

// One made by hand comes about in the background, and could not get past a plug.
void await_connection(const Link &link)
{
    if (link.active.by_hand())
        settle(link.active, link.passive);
}

// Changes the source once TCP has all of it, and says which version must arrive.
void change_in_flight(const Rig &rig, ibv_wr_opcode opcode, std::size_t size, bool change_arrives)
{
    const Link link(rig);
    Transfer transfer(link.active, link.passive, size, {1, 3});

    settle(link.active, link.passive);

    const Plug plug(rig.options.active);

    transfer.start(opcode);
    plug.await_backlog(size);
    transfer.source.fill(transfer.phase + 1);
    if (change_arrives)
        transfer.phase++;
    plug.release();
    transfer.complete();
    transfer.verify();
}

// Whenever the completion comes, overwriting at that moment is safe. A small
// signalled request vouches for the large one before it.
void overwrite_on_completion(const Rig &rig, ibv_wr_opcode opcode, bool signalled)
{
    const Link link(rig);
    Transfer transfer(link.active, link.passive, held, {1, 3});

    await_connection(link);

    Request request = transfer.prepare(opcode, 1);
    const Plug plug(rig.options.active);

    request.flags = signalled ? IBV_SEND_SIGNALED : 0;
    link.active.post(request);
    if (!signalled)
        link.active.post({1, IBV_WR_RDMA_WRITE});
    plug.await_backlog(held);

    auto released = std::async(std::launch::async, [&] {
        std::this_thread::sleep_for(grace);
        plug.release();
    });

    link.active.expect_send(1);
    transfer.source.scribble();
    released.get();
    transfer.verify();
}

// Not even a request that was copied succeeds before it has arrived.
void success_means_placed(const Rig &rig)
{
    const Link link(rig);
    std::deque<Transfer> transfers;
    Requests requests;

    await_connection(link);
    for (const auto opcode :
         {IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND_WITH_IMM})
        requests.push_back(
            transfers.emplace_back(link.active, link.passive, 500).prepare(opcode, requests.size()));

    const Plug plug(rig.options.active);

    link.active.post(requests);
    plug.await_backlog(500);
    link.active.expect_quiet();
    plug.release();
    for (const Transfer &transfer : transfers) {
        transfer.complete();
        transfer.target.expect(transfer.phase);
        transfer.verify_arrival();
    }
}

enum class Abort { error_state, destroy, deregister };

constexpr std::array<std::pair<const char *, Abort>, 3> aborts{{
    {"error-state", Abort::error_state},
    {"destroy", Abort::destroy},
    {"deregister", Abort::deregister},
}};

// Gives up request 1, and overwrites its source as soon as that is allowed.
void abort_and_overwrite(Endpoint &sender, Region &source, Abort how)
{
    if (how == Abort::destroy) {
        sender.destroy_qp();
        source.scribble();
        return;
    }
    if (how == Abort::deregister)
        source.deregister();
    else
        sender.move_to_error();

    const ibv_wc done = next_completion(sender.send_cq());

    source.scribble();
    require(done.wr_id == 1 && done.status != IBV_WC_SUCCESS, "an undelivered request succeeded");
    require(how == Abort::deregister || done.status == IBV_WC_WR_FLUSH_ERR, "the request ended with '",
            ibv_wc_status_str(done.status), "'");
    sender.expect_broken();
}

// The reset queues up behind the data, so the receiver sees the data first.
void overwrite_on_flush(const Rig &rig, ibv_wr_opcode opcode, Abort how)
{
    Link link(rig);
    Transfer transfer(link.active, link.passive, held, {1, 3});

    await_connection(link);

    const Plug plug(rig.options.active);
    std::promise<void> overwritten;

    transfer.start(opcode);
    plug.await_backlog(held);

    // The flush may rightly wait until the packets have left the queue.
    auto released = std::async(std::launch::async, [&plug, signal = overwritten.get_future()] {
        signal.wait_for(grace);
        plug.release();
    });

    abort_and_overwrite(link.active, transfer.source, how);
    overwritten.set_value();
    released.get();

    link.passive.notice_peer_gone();
    if (opcode == IBV_WR_SEND ? next_completion(link.passive.recv_cq()).status == IBV_WC_SUCCESS
                              : transfer.target.bytes().back() != blank_byte)
        transfer.target.expect(transfer.phase);
    transfer.target.expect_guards();
}

// A peer that never posts the receive cannot delay the flush, nor can it pick
// up the altered bytes by posting one afterwards.
void abandon_waiting_send(const Rig &rig, std::size_t size, Abort how)
{
    Link link(rig);
    Region source(link.active.pd(), size);
    const Region target(link.passive.pd(), size);

    await_connection(link);
    source.fill(0);
    link.active.post({1, IBV_WR_SEND, source.sges()});
    std::this_thread::sleep_for(30ms);
    abort_and_overwrite(link.active, source, how);
    link.passive.receive(1, target.sges());
    link.passive.notice_peer_gone();
    if (next_completion(link.passive.recv_cq()).status == IBV_WC_SUCCESS)
        target.expect(0);
    target.expect_guards();
    link.passive.expect_no_completions();
}

// Once deregistration returns, not even the rest of a message is written.
void deregister_target(const Rig &rig)
{
    const Link link(rig);
    Transfer transfer(link.active, link.passive, 16 * mib);
    const Request request = transfer.prepare(IBV_WR_RDMA_WRITE);
    auto posted = std::async(std::launch::async, [&] { link.active.post(request); });

    await("the first byte",
          [&] { return std::atomic_ref(transfer.target.bytes().front()).load() != blank_byte; });
    transfer.target.deregister();
    transfer.target.blank();
    posted.get();

    const ibv_wc_status status = next_completion(link.active.send_cq()).status;

    require(status == IBV_WC_SUCCESS || status == IBV_WC_REM_ACCESS_ERR, "the Write ended with '",
            ibv_wc_status_str(status), "'");
    transfer.target.expect_blank();
}

void add_operation(Cases &cases, ibv_wr_opcode opcode)
{
    const std::string name = name_of(opcode);

    cases.push_back(
        {"referenced/" + name, [=](const Rig &rig) { change_in_flight(rig, opcode, held, true); }});
    // The control: the same experiment tells a copy from a reference.
    cases.push_back(
        {"copied/small-" + name, [=](const Rig &rig) { change_in_flight(rig, opcode, page, false); }});
    cases.push_back(
        {"completion/" + name, [=](const Rig &rig) { overwrite_on_completion(rig, opcode, true); }});
    cases.push_back({"completion/unsignalled-" + name,
                     [=](const Rig &rig) { overwrite_on_completion(rig, opcode, false); }});
    for (const auto &abort : aborts)
        cases.push_back({text("flush/", name, '-', abort.first),
                         [=](const Rig &rig) { overwrite_on_flush(rig, opcode, abort.second); }});
}

} // namespace

Cases zero_copy_cases()
{
    Cases cases{
        {"read-response/referenced",
         [](const Rig &rig) { change_in_flight(rig, IBV_WR_RDMA_READ, held, true); }},
        {"read-response/copied",
         [](const Rig &rig) { change_in_flight(rig, IBV_WR_RDMA_READ, held, false); }},
        {"abandon/deregister-target", deregister_target},
        {"placed/before-success", success_means_placed},
    };

    add_operation(cases, IBV_WR_RDMA_WRITE);
    add_operation(cases, IBV_WR_SEND);
    for (const auto &abort : aborts) {
        cases.push_back({text("abandon/send-", abort.first), [=](const Rig &rig) {
                             abandon_waiting_send(rig, held, abort.second);
                             abandon_waiting_send(rig, 8 * mib, abort.second);
                         }});
    }
    return cases;
}

} // namespace verbs_test
