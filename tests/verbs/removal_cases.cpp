// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A device, a link or a peer goes away. Whoever runs these takes it away at the cue "ready".
#include <fstream>
#include <map>

#include "cases.h"
#include "event_log.h"
#include "talker.h"
#include "transfer.h"

namespace verbs_test {
namespace {

constexpr std::uint64_t spare_id = 7;
// So that no failure is a QP's own time-out.
constexpr Shape patient{.timeout = 0};
constexpr Shape patient_by_hand{.by_hand = true, .timeout = 0};
// By hand first, which fills the ARP cache and so spares rdma_cm its resolving_time.
constexpr std::array both_ways{patient_by_hand, patient};

// One host's QPs. All but the busy ones have a receive waiting.
struct Side {
    explicit Side(const Host &host) : device(Device::of(host)) {}

    EventLog &log(ibv_context *context) { return logs.try_emplace(context, context).first->second; }

    // RC and UC QPs that have a peer, or want one.
    [[nodiscard]] std::vector<const Endpoint *> engaged() const
    {
        std::vector<const Endpoint *> all = idle;

        for (const Talker *talker : busy)
            all.push_back(&talker->end());
        all.insert(all.end(), waiting.begin(), waiting.end());
        return all;
    }

    const Device &device;
    std::vector<Talker *> busy;
    std::vector<const Endpoint *> idle;
    // In RTS, with a request for a peer that never comes.
    std::vector<const Endpoint *> waiting;
    // Its rdma_connect() has had no answer.
    const Endpoint *calling = nullptr;
    // In INIT, and UD.
    std::vector<const Endpoint *> unconnected;
    std::map<ibv_context *, EventLog> logs;
};

// QPs of every kind and in every phase, between the two hosts.
class Scene {
public:
    // Those that were connected by hand may be left out.
    explicit Scene(const Rig &rig, bool with_by_hand = true)
        : active(rig.options.active), passive(rig.options.passive)
    {
        for (const Shape &shape : both_ways) {
            if (shape.by_hand && !with_by_hand)
                continue;

            Talk &talk = busy_.emplace_back(rig, shape).talk;

            active.busy.push_back(&talk.active);
            passive.busy.push_back(&talk.passive);
        }
        for (const Shape &shape : {patient, patient_by_hand, Shape{.type = IBV_QPT_UC}}) {
            if (rig.adjust(shape).by_hand && !with_by_hand)
                continue;

            const Link &link = idle_.emplace_back(rig, shape);

            settle(link.active, link.passive);
            active.idle.push_back(with_receive(&link.active));
            passive.idle.push_back(with_receive(&link.passive));
        }
        for (Side *side : {&active, &passive}) {
            for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD})
                side->unconnected.push_back(
                    with_receive(&lone_.emplace_back(side->device, Shape{.type = type})));
        }
        if (with_by_hand) {
            add_waiting(active, *passive.unconnected[0]);
            add_waiting(passive, *active.unconnected[0]);
        }
        // Short of a removal, ib_cm ends a connect only by its own time-out.
        if (!rig.options.by_hand && (with_by_hand || !is_roce(active.device.context())))
            add_calling(rig);
    }

    // Keeps the load up until the blow has been felt.
    void await_failure()
    {
        for (BusyLink &each : busy_) {
            each.talk.run_rounds(1);
            each.talk.resume();
        }
        cue("ready");
        drive_until("the traffic to fail", [&] {
            bool all = true;

            for (BusyLink &each : busy_) {
                each.talk.step();
                all &= each.talk.failed();
            }
            return all;
        });
    }

    Side active;
    Side passive;

private:
    static const Endpoint *with_receive(const Endpoint *end)
    {
        end->receive(spare_id, {});
        return end;
    }

    void add_waiting(Side &side, const Endpoint &absent)
    {
        const Endpoint &end = *with_receive(&lone_.emplace_back(side.device, patient));

        end.join(absent.address());
        end.post({spare_id, IBV_WR_SEND});
        side.waiting.push_back(&end);
    }

    void add_calling(const Rig &rig)
    {
        const Options &options = rig.options;

        active.calling =
            with_receive(&lone_.emplace_back(options.active, options.passive, options.port, patient));
        active.calling->connect();
        unanswered_ = rig.listener.next_request().id;
    }

    std::deque<BusyLink> busy_;
    std::deque<Link> idle_;
    std::deque<Endpoint> lone_;
    CmId unanswered_;
};

void expect_flushed(Talker &talker)
{
    talker.drain();
    for (const ibv_wc_status status : talker.errors()) {
        // On InfiniBand, this is how a request finds that its peer went first.
        require(status == IBV_WC_WR_FLUSH_ERR ||
                    (talker.end().is_like_infiniband() && status == IBV_WC_RETRY_EXC_ERR),
                "work in progress ended with '", ibv_wc_status_str(status), "'");
    }
    talker.end().expect_no_completions();
}

void expect_flushed(const Endpoint &end)
{
    end.expect_failed_receive(spare_id);
    end.expect_no_completions();
}

void expect_engaged_flushed(const Side &side)
{
    for (Talker *talker : side.busy)
        during("a busy QP", [&] { expect_flushed(*talker); });
    for (const Endpoint *end : side.idle)
        during("an idle QP", [&] { expect_flushed(*end); });
    for (const Endpoint *end : side.waiting) {
        during("a QP without its peer", [&] {
            end->expect_send(spare_id, IBV_WC_WR_FLUSH_ERR);
            expect_flushed(*end);
        });
    }
    if (side.calling != nullptr)
        during("a connecting QP", [&] { expect_flushed(*side.calling); });
}

void expect_removed(Side &side)
{
    std::vector<const Endpoint *> all = side.engaged();

    expect_engaged_flushed(side);
    for (const Endpoint *end : side.unconnected)
        during("an unconnected QP", [&] { expect_flushed(*end); });
    all.insert(all.end(), side.unconnected.begin(), side.unconnected.end());
    if (side.calling != nullptr)
        all.push_back(side.calling);
    for (const Endpoint *end : all) {
        side.log(end->context()).expect(IBV_EVENT_DEVICE_FATAL);
        while (!end->by_hand() && next_event(end->events()).type != RDMA_CM_EVENT_DEVICE_REMOVAL) {
        }
        require(end->try_receive(1, {}) != 0, "a removed device took a receive");
        if (end->qp()->qp_type != IBV_QPT_UD)
            require(end->try_post({{1, IBV_WR_SEND}}) != 0, "a removed device took a request");
        end->expect_no_completions();
    }
    require(Pd(ibv_alloc_pd(side.device.context())) == nullptr, "a removed device made a PD");
}

void expect_call_failed(const Side &side)
{
    if (side.calling == nullptr)
        return;

    const CmEvent event = next_event(side.calling->events());

    require(event.type != RDMA_CM_EVENT_ESTABLISHED && event.status != 0, "a pending connect ended with ",
            rdma_event_str(event.type));
}

// The other device's QPs see what they would if their peers had been destroyed.
void expect_bereft(const Side &side)
{
    for (Talker *talker : side.busy) {
        talker->drain_requests();
        if (talker->end().is_like_infiniband())
            talker->end().move_to_error();
        expect_flushed(*talker);
        talker->end().expect_broken();
    }
    for (const Endpoint *end : side.idle) {
        if (end->qp()->qp_type == IBV_QPT_RC) {
            end->notice_peer_gone();
            expect_flushed(*end);
        }
    }
    for (const Endpoint *end : side.unconnected)
        end->expect_no_completions();
}

void removal(const Rig &rig, bool active_goes, bool passive_goes)
{
    Scene scene(rig);
    const std::array sides{std::pair{&scene.active, active_goes}, std::pair{&scene.passive, passive_goes}};

    scene.await_failure();
    for (const auto &side : sides) {
        if (side.second)
            during("the removed device", [&] { expect_removed(*side.first); });
    }
    cue("flushed");
    for (const auto &side : sides) {
        if (!side.second)
            during("the other device", [&] { expect_bereft(*side.first); });
    }
    // Everything stays open until the removal is known to have ended without our help.
    require(readable(STDIN_FILENO, patience / 1ms), "the input was not closed");
}

void expect_fatal(Side &side, const Endpoint &end)
{
    side.log(end.context()).expect(IBV_EVENT_QP_FATAL, end.qp());
    end.expect_broken();
}

// On RoCE only rdma_cm tells of it, and the flush waits for the program.
void expect_given_up(Side &side, const Endpoint &end, auto &work)
{
    if (is_roce(end.context()))
        end.await_disconnection();
    expect_flushed(work);
    if (!is_roce(end.context()))
        expect_fatal(side, end);
}

void expect_new_connections(const Rig &rig)
{
    for (const Shape &shape : both_ways) {
        const Link link(rig, shape);

        exercise(link.active, link.passive);
    }
}

// Only rdma_cm's connections end. A request that was posted by hand has its own time-out.
void link_down(const Rig &rig)
{
    BusyLink by_hand(rig, patient_by_hand);
    Scene scene(rig, false);

    scene.await_failure();
    by_hand.talk.step();
    during("the active host", [&] { expect_engaged_flushed(scene.active); });
    cue("active flushed");
    during("the passive host", [&] { expect_engaged_flushed(scene.passive); });
    cue("passive flushed");
    expect_call_failed(scene.active);
    for (Side *side : {&scene.active, &scene.passive}) {
        for (const Endpoint *end : side->engaged()) {
            expect_fatal(*side, *end);
            side->log(end->context()).expect(IBV_EVENT_PORT_ERR);
        }
        for (const Endpoint *end : side->unconnected)
            end->expect_no_completions();
    }
    cue("down");
    for (Side *side : {&scene.active, &scene.passive})
        side->log(side->device.context()).expect(IBV_EVENT_PORT_ACTIVE);
    during("a connection made by hand", [&] { by_hand.talk.run_rounds(2); });
    expect_new_connections(rig);
}

// Changes peer_timeout for a while.
class PeerTimeout {
public:
    PeerTimeout() { require(static_cast<bool>(std::ifstream(path) >> seconds_), "cannot read ", path); }
    ~PeerTimeout() { std::ofstream(path) << seconds_; }
    PeerTimeout(const PeerTimeout &) = delete;
    PeerTimeout &operator=(const PeerTimeout &) = delete;

    [[nodiscard]] std::chrono::seconds usual() const { return std::chrono::seconds(seconds_); }
    void lift() const
    {
        require(static_cast<bool>(std::ofstream(path) << 0 << std::flush), "cannot write ", path);
    }

private:
    static constexpr const char *path = "/sys/module/zwarp/parameters/peer_timeout";

    int seconds_ = 0;
};

void dead_peer(const Rig &rig)
{
    const auto timeout = PeerTimeout().usual();
    std::array sides{Side(rig.options.active), Side(rig.options.passive)};
    const auto lifted = [&] {
        const PeerTimeout setting;

        setting.lift();
        return std::make_unique<BusyLink>(rig, patient);
    }();
    const std::array<Link, 2> idle{Link(rig, patient), Link(rig, patient_by_hand)};
    BusyLink busy(rig, patient);

    // Alive, these outlast the limit: with nothing to say, or with a Send that has no receive.
    Transfer late(idle[0].active, idle[0].passive, 1001);

    settle(idle[1].active, idle[1].passive);
    idle[0].active.post(late.prepare_request(IBV_WR_SEND));
    std::this_thread::sleep_for(timeout * 3 / 2 + 500ms);
    late.post_receive();
    late.complete();
    late.verify();
    for (const Link &link : idle)
        exercise(link.active, link.passive);
    idle[0].active.receive(spare_id, {});
    idle[0].passive.receive(spare_id, {});
    busy.talk.run_rounds(1);
    busy.talk.resume();
    for (const Side &side : sides)
        require(side.device.counter("peer_timeouts") == 0, "a live peer was counted as dead");

    auto last_heard = Clock::now();

    cue("ready");
    drive_until("the traffic to fail", [&] {
        const std::size_t before = busy.talk.active.rounds_done();

        busy.talk.step();
        if (busy.talk.active.rounds_done() != before)
            last_heard = Clock::now();
        return busy.talk.failed();
    });

    const auto silence = Clock::now() - last_heard;

    require(silence > timeout / 2, "a peer was given up after only ", silence / 1ms, " ms");
    for (std::size_t index = 0; index < sides.size(); index++) {
        Talker &talker = index == 0 ? busy.talk.active : busy.talk.passive;

        const Endpoint &end = index == 0 ? idle[0].active : idle[0].passive;

        during("a busy QP", [&] { expect_given_up(sides.at(index), talker.end(), talker); });
        during("an idle QP", [&] { expect_given_up(sides.at(index), end, end); });
    }
    cue("flushed");
    require(readable(STDIN_FILENO, patience / 1ms), "the input was not closed");
    during("a connection without a limit", [&] { lifted->talk.run_rounds(2); });
    during("an idle QP connected by hand", [&] { exercise(idle[1].active, idle[1].passive); });
    expect_new_connections(rig);
}

} // namespace

Cases removal_cases()
{
    return {
        {"removal/active", [](const Rig &rig) { removal(rig, true, false); }},
        {"removal/passive", [](const Rig &rig) { removal(rig, false, true); }},
        {"removal/both", [](const Rig &rig) { removal(rig, true, true); }},
        {"link-down", link_down},
        {"dead-peer", dead_peer},
    };
}

} // namespace verbs_test
