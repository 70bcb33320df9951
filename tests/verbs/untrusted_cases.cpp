// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A process that breaks the rules of its own queues, and one that must not notice.
#include <atomic>
#include <cstring>
#include <filesystem>
#include <random>

#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "cases.h"
#include "datagram.h"
#include "event_log.h"
#include "rings.h"
#include "talker.h"
#include "transfer.h"
#include "window.h"

namespace verbs_test {
namespace {

// Runs until its input is closed.
void bystander(const Rig &rig)
{
    std::array<BusyLink, 2> links{BusyLink(rig, {}), BusyLink(rig, {.by_hand = true})};

    cue("ready");
    // The pause leaves most of the CPU to the other process.
    while (!readable(STDIN_FILENO, 10)) {
        for (BusyLink &each : links)
            each.talk.run_rounds(1);
    }
    for (BusyLink &each : links) {
        each.talk.run_rounds(1);
        each.link.active.expect_no_async_event();
        each.link.passive.expect_no_async_event();
    }
    std::cout << links[0].talk.active.rounds_done() << " rounds, ";
}

std::vector<int> doorbells()
{
    std::vector<int> found;

    for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code closed;

        if (std::filesystem::read_symlink(entry, closed).string().ends_with("[zwarp-doorbell]"))
            found.push_back(std::stoi(entry.path().filename()));
    }
    return found;
}

// Damage that is nearly right gets further than noise does, so there is more of it.
class Vandal {
public:
    Vandal(std::size_t seed, std::vector<std::uint32_t> qp_numbers)
        : random_(seed), qp_numbers_(std::move(qp_numbers))
    {
    }

    [[nodiscard]] std::size_t rings() const { return rings_.size(); }

    void strike()
    {
        const Bytes ring = rings_[below(rings_.size())];
        zw_ring_header &header = header_of(ring);
        const auto words = std::span(reinterpret_cast<std::uint32_t *>(ring.data()), ring.size() / 4);
        const std::size_t choice = below(16);

        if (choice < 5) {
            damage(*std::array{&header.tail, &header.head, &header.flags, &header.arm, &header.busy_poll}.at(
                choice));
        } else if (choice < 15) {
            // Most of a ring is zeros that nothing reads, so it looks for a word in use.
            std::size_t at = below(words.size());

            for (int tries = 40; tries > 0 && words[at] == 0; tries--)
                at = below(words.size());
            damage(words[std::min(at + below(2), words.size() - 1)]);
        } else {
            // Makes a whole lap of old entries look new.
            std::atomic_ref(header.tail) = std::atomic_ref(header.head) + below(10);
        }
        if (below(4) == 0)
            ring_doorbells(qp_numbers_[below(qp_numbers_.size())]);
    }

    // Every byte of every ring, and then indices that have the module read it.
    void wreck()
    {
        for (const Bytes ring : rings_) {
            const std::uint32_t head = header_of(ring).head;

            std::generate(ring.begin(), ring.end(), std::ref(random_));
            if (below(4) != 0)
                header_of(ring).tail = head + below(9);
        }
        for (const std::uint32_t number : qp_numbers_)
            ring_doorbells(number);
    }

private:
    std::uint32_t below(std::size_t limit) { return random_() % limit; }

    void damage(std::uint32_t &word)
    {
        const std::atomic_ref shared(word);
        const std::uint32_t old = shared;
        const std::array<std::uint32_t, 7> choices{old + 1 + below(8),
                                                   old - 1 - below(8),
                                                   old ^ 1U << below(32),
                                                   old ^ below(256) << 8 * below(4),
                                                   0,
                                                   UINT32_MAX - below(2),
                                                   below(UINT32_MAX)};

        shared = choices.at(below(choices.size()));
        // Just long enough for one of two readings to differ.
        if (below(2) == 0) {
            std::this_thread::yield();
            shared = old;
        }
    }

    void ring_doorbells(unsigned long number) const
    {
        for (const int doorbell : doorbells_) {
            ioctl(doorbell, ZW_DOORBELL_QP, number);
            ioctl(doorbell, ZW_DOORBELL_BUSY_POLL, number);
        }
    }

    std::mt19937 random_;
    std::vector<std::uint32_t> qp_numbers_;
    std::vector<Bytes> rings_ = mapped_rings();
    std::vector<int> doorbells_ = doorbells();
};

constexpr std::size_t buffer_size = 40 * kib + 5;

// One QP's memory. Requests name the ends of `open`, so that a small error leaves it.
struct Arena {
    explicit Arena(const Endpoint &owner)
        : end(owner), open(end.pd(), buffer_size, atomic_rights | IBV_ACCESS_MW_BIND, 104),
          read_only(end.pd(), buffer_size, IBV_ACCESS_REMOTE_READ, 104), window(end, IBV_MW_TYPE_2)
    {
        read_only.fill(1);
    }

    const Endpoint &end;
    Region open;
    Region read_only;
    // It goes first, since a region cannot while it is bound.
    Window window;
};

struct Tally {
    std::size_t succeeded = 0;
    std::size_t failed = 0;
};

// Posts valid work of every kind, and believes nothing that comes back.
void work_blindly(Arena &own, const Arena &peer, const Route *route, std::mt19937 &random, Tally &tally)
{
    constexpr std::array opcodes{IBV_WR_SEND,       IBV_WR_SEND_WITH_IMM,
                                 IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
                                 IBV_WR_RDMA_READ,  IBV_WR_ATOMIC_FETCH_AND_ADD};
    const ibv_qp *const qp = own.end.qp();
    const ibv_wr_opcode opcode = opcodes.at(random() % (qp->qp_type == IBV_QPT_RC ? 6 : 4));
    const bool atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    const bool fetches = atomic || opcode == IBV_WR_RDMA_READ;
    const std::size_t size =
        atomic ? 8 : std::array<std::size_t, 3>{40, 900, buffer_size}.at(random() % (route ? 2 : 3));
    const std::size_t offset = atomic || random() % 2 == 0 ? 0 : buffer_size - size;
    const Region &local = fetches || random() % 2 == 0 ? own.open : own.read_only;
    const Sges sges = local.sges(atomic ? Pieces{{0, 8}} : Pieces{{offset, 7}, {offset + 7, size - 7}});
    Request request = route ? route->datagram(1, sges) : Request{1, opcode, sges, peer.open.remote(offset)};
    Sges room = own.open.sges({{0, 100}, {100, buffer_size - 100}});
    ibv_recv_wr receive{2, nullptr, room.data(), 2};
    ibv_recv_wr *refused = nullptr;
    std::array<ibv_wc, 8> done{};

    if (!fetches && size == 40)
        request.flags |= IBV_SEND_INLINE;
    if (qp->srq != nullptr)
        ibv_post_srq_recv(qp->srq, &receive, &refused);
    else
        ibv_post_recv(own.end.qp(), &receive, &refused);
    static_cast<void>(own.end.try_post({request}));
    if (route == nullptr && random() % 8 == 0 && own.window.post_bind(own.open, {8, 64}, remote_rights) == 0)
        static_cast<void>(own.end.try_post({{3, IBV_WR_LOCAL_INV, {}, {0, own.window.key()}}}));
    for (ibv_cq *cq : {qp->send_cq, qp->recv_cq}) {
        const int count = ibv_poll_cq(cq, done.size(), done.data());

        for (int i = 0; i < count; i++)
            (done.at(i).status == IBV_WC_SUCCESS ? tally.succeeded : tally.failed)++;
    }
}

void garbage_round(const Rig &rig, std::size_t number, Tally &tally)
{
    constexpr std::size_t steps = 24;
    constexpr std::array types{IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
    const Shape shape{
        .depth = 8, .inline_bytes = 64, .by_hand = number % 4 != 0, .type = types.at(number % 4)};
    ibv_context *const context = rig.passive_context(shape.by_hand);
    const Pd pd = make_pd(context);
    ibv_srq_init_attr wanted{nullptr, {8, 2, 0}};
    const Srq srq(number % 3 == 1 ? created(ibv_create_srq(pd.get(), &wanted), "ibv_create_srq") : nullptr);
    Shape passive_shape = shape;
    std::optional<Link> link;
    std::deque<Endpoint> lone;
    std::deque<Route> routes;

    passive_shape.pd = pd.get();
    passive_shape.srq = srq.get();
    if (shape.type == IBV_QPT_UD) {
        lone.emplace_back(Device::of(rig.options.active), shape);
        lone.emplace_back(Device::of(rig.options.passive), passive_shape);
        routes.emplace_back(lone[0], lone[1].address());
        routes.emplace_back(lone[1], lone[0].address());
    }

    const Link *const joined = lone.empty() ? &link.emplace(rig, shape, passive_shape) : nullptr;
    std::array<Arena, 2> arenas{Arena(joined ? joined->active : lone[0]),
                                Arena(joined ? joined->passive : lone[1])};
    const Pd other_pd = arenas[1].end.other_pd();
    const Region foreign(other_pd.get(), buffer_size);
    Vandal vandal(number, {arenas[0].end.qp()->qp_num, arenas[1].end.qp()->qp_num});
    std::mt19937 random(number);
    const auto work = [&](std::size_t count) {
        for (std::size_t step = 0; step < 2 * count; step++)
            work_blindly(arenas.at(step % 2), arenas.at(1 - step % 2), joined ? nullptr : &routes[step % 2],
                         random, tally);
    };

    require(vandal.rings() == 8, "found ", vandal.rings(), " rings, and not four for each QP");
    work(8);

    // A few blows in one round and a storm in the next, from another CPU.
    std::atomic<std::size_t> bursts = 0;
    std::jthread storm([&](const std::stop_token &stop) {
        while (!stop.stop_requested()) {
            for (std::size_t blows = 1U << number / 4 % 5; blows > 0; blows--)
                vandal.strike();
            bursts++;
            std::this_thread::sleep_for(200us);
        }
    });

    // On a busy machine, the work could otherwise end before that thread has run.
    for (std::size_t step = 0; step < steps; step++) {
        while (bursts <= step)
            std::this_thread::yield();
        work(1);
    }
    storm.request_stop();
    storm.join();
    vandal.wreck();
    work(2);
    // These two read the indices as well.
    ibv_resize_cq(arenas[0].end.send_cq(), 4 << number % 4);
    arenas[1].end.move_to(number / 4 % 2 == 0 ? IBV_QPS_RESET : IBV_QPS_ERR);
    arenas[0].end.move_to_error();
    foreign.expect_blank();
    for (const Arena &arena : arenas) {
        arena.open.expect_guards();
        arena.read_only.expect(1);
    }
}

void garbage(const Rig &rig)
{
    Tally tally;

    // Whether a blow meets a request is a matter of timing, so it goes on until one has.
    const std::size_t least = std::max<std::size_t>(rig.options.rounds, 4), most = least + 100;

    for (std::size_t number = 0; number < (tally.failed > 0 ? least : most); number++)
        during(text("round ", number), [&] { garbage_round(rig, number, tally); });
    std::cout << tally.succeeded << " successes, " << tally.failed << " errors, ";
    require(tally.succeeded > 0 && tally.failed > 0, "there was no traffic, or no damage");

    const Link link(rig);

    exercise(link.active, link.passive);
}

// Two QPs complete into one small CQ, and a third in their PD has its own.
void overflow(const Rig &rig, bool by_hand, bool by_receives)
{
    ibv_context *const context = rig.passive_context(by_hand);
    const Pd pd = make_pd(context);
    const Cq cq = make_cq(context, 4);
    const Link guilty(rig, {.by_hand = by_hand}, {.pd = pd.get(), .cq = cq.get()});
    const Link sharer(rig, {.by_hand = by_hand}, {.pd = pd.get(), .cq = cq.get()});
    const Link apart(rig, {.by_hand = by_hand}, {.pd = pd.get()});
    const auto room = static_cast<std::uint64_t>(cq->cqe);
    const auto complete = [&](const Link &link, std::uint64_t id) {
        (by_receives ? link.passive : link.active).receive(id, {});
        (by_receives ? link.active : link.passive).post({id, IBV_WR_SEND});
    };
    EventLog log(context);
    ibv_wc done{};

    for (std::uint64_t id = 0; id <= room; id++)
        complete(guilty, id);
    log.expect(IBV_EVENT_CQ_ERR, cq.get());
    for (std::uint64_t id = 0; id < room; id++) {
        done = next_completion(cq.get());
        require(done.wr_id == id && done.status == IBV_WC_SUCCESS, "the overflow spoilt completion ", id);
    }
    complete(sharer, 0);
    for (const Link *link : {&guilty, &sharer})
        link->passive.await_error();
    require(ibv_poll_cq(cq.get(), 1, &done) < 0, "polling does not report the overflow");
    exercise(apart.active, apart.passive);
}

void overflows(const Rig &rig)
{
    for (const bool by_hand : {false, true}) {
        for (const bool by_receives : {false, true})
            overflow(rig, by_hand, by_receives);
    }
}

void expect_zeros(Bytes bytes, const char *what)
{
    const std::size_t zeros = match_byte(bytes, 0);

    require(zeros == bytes.size(), "byte ", zeros, " of ", what, " is not zero");
}

// Each round's rings are likely to get the pages that the last one dirtied.
void fresh_rings(const Rig &rig)
{
    const Device &device = Device::of(rig.options.passive);

    for (const std::uint32_t depth : {300, 300, 1, 40}) {
        const Endpoint end(device, {.depth = depth});
        ibv_srq_init_attr wanted{nullptr, {depth, 3, 0}};
        const Srq srq(created(ibv_create_srq(end.pd(), &wanted), "ibv_create_srq"));

        succeed(ibv_resize_cq(end.send_cq(), static_cast<int>(3 * depth)), "ibv_resize_cq");

        const auto rings = mapped_rings();

        require(rings.size() == 5, "found ", rings.size(), " rings");
        for (const Bytes ring : rings) {
            header_of(ring).flags &= ~(ZW_RING_DOORBELL | ZW_RING_CLOSED);
            expect_zeros(ring, "a new ring");
            std::memset(&ring[sizeof(zw_ring_header)], scribble_byte, ring.size() - sizeof(zw_ring_header));
        }
    }
}

// A completion is built on the kernel's stack, and copied whole.
void fresh_completions(const Rig &rig)
{
    const Link link(rig);
    const std::size_t stride = sizeof(zw_completion_entry);
    std::size_t found = 0;

    exercise(link.active, link.passive);
    for (const Bytes ring : mapped_rings()) {
        for (std::size_t index = 0; index < header_of(ring).tail; index++) {
            zw_completion_entry entry{};

            std::memcpy(&entry, &ring[sizeof(zw_ring_header) + index * stride], stride);
            // A work ring has no QP number in that place.
            if (entry.qp_num != link.active.qp()->qp_num && entry.qp_num != link.passive.qp()->qp_num)
                break;
            require((entry.status | entry.flags | entry.invalidated_rkey | entry.vendor_error |
                     entry.source_qp | entry.timestamp | entry.srq_num) == 0 &&
                        entry.length <= 1001 && entry.send_head <= 64,
                    "a completion has stray bits");
            found++;
        }
    }
    require(found >= 8, "found only ", found, " completions");
}

// Speaks to the module without the provider, which would hide what it has no use for.
class RawContext {
public:
    explicit RawContext(const Device &device)
        : file_(
              open(text("/dev/infiniband/", device.context()->device->dev_name).c_str(), O_RDWR | O_CLOEXEC))
    {
    }

    template <typename Core, typename Driver>
    struct Response {
        [[nodiscard]] Core core() const { return *reinterpret_cast<const Core *>(core_bytes.data()); }

        // Some end in a flexible array, and so cannot be members.
        std::array<std::uint8_t, sizeof(Core)> core_bytes;
        Driver driver;
    };

    template <typename Core, typename Driver, typename Command>
    Response<Core, Driver> ask(std::uint32_t number, const Command &command) const
    {
        Response<Core, Driver> response;

        static_assert(sizeof(response) == sizeof(Core) + sizeof(Driver));
        std::memset(&response, scribble_byte, sizeof(response));
        execute(number, command, response);
        return response;
    }

    [[nodiscard]] std::uint32_t alloc_pd() const
    {
        ib_uverbs_alloc_pd_resp response{};

        execute(IB_USER_VERBS_CMD_ALLOC_PD, ib_uverbs_alloc_pd{}, response);
        return response.pd_handle;
    }

private:
    template <typename Command, typename Answer>
    void execute(std::uint32_t number, const Command &command, Answer &response) const
    {
        std::array<std::uint8_t, sizeof(ib_uverbs_cmd_hdr) + sizeof(Command) + sizeof(zw_context_req)>
            message{};
        const ib_uverbs_cmd_hdr header{number, message.size() / 4, sizeof(response) / 4};
        const auto address = reinterpret_cast<std::uintptr_t>(&response);

        std::memcpy(message.data(), &header, sizeof(header));
        std::memcpy(&message[sizeof(header)], &command, sizeof(command));
        // Every command starts with it.
        std::memcpy(&message[sizeof(header)], &address, sizeof(address));
        if (number == IB_USER_VERBS_CMD_GET_CONTEXT) {
            const zw_context_req request{.abi_version = ZW_ABI_VERSION, .reserved = 0};

            std::memcpy(&message[sizeof(header) + sizeof(command)], &request, sizeof(request));
        }
        succeed(write(file_.get(), message.data(), message.size()) < 0 ? -1 : 0, "a uverbs command");
    }

    Descriptor file_;
};

// Every bit of it is accounted for, but for the offset, which is a small count of pages.
void expect_ring(const zw_ring_info &ring, std::uint32_t entries)
{
    const std::size_t needed = sizeof(zw_ring_header) + std::size_t{entries} * ring.stride;

    require(ring.entries == entries && ring.stride <= 512 &&
                ring.mmap_length == (needed + page - 1) / page * page && ring.mmap_offset % page == 0 &&
                ring.mmap_offset < mib && ring.block < 16 && ring.start == 0,
            "a response describes a strange ring");
}

void fresh_responses(const Rig &rig)
{
    const RawContext raw(Device::of(rig.options.passive));
    const auto context = raw.ask<ib_uverbs_get_context_resp, zw_context_resp>(IB_USER_VERBS_CMD_GET_CONTEXT,
                                                                              ib_uverbs_get_context{});
    const Descriptor events(static_cast<int>(context.core().async_fd));
    const Descriptor doorbell(context.driver.doorbell_fd);

    require(context.driver.reserved == 0, "a context's response has stray bits");

    ib_uverbs_create_cq new_cq{};

    new_cq.cqe = 5;
    new_cq.comp_channel = -1;

    const auto cq = raw.ask<ib_uverbs_create_cq_resp, zw_cq_resp>(IB_USER_VERBS_CMD_CREATE_CQ, new_cq);
    ib_uverbs_resize_cq resize{};

    expect_ring(cq.driver.ring, 8);
    resize.cq_handle = cq.core().cq_handle;
    resize.cqe = 100;
    expect_ring(
        raw.ask<ib_uverbs_resize_cq_resp, zw_cq_resp>(IB_USER_VERBS_CMD_RESIZE_CQ, resize).driver.ring, 128);

    ib_uverbs_create_srq new_srq{};

    new_srq.pd_handle = raw.alloc_pd();
    new_srq.max_wr = 4;
    new_srq.max_sge = 1;

    const auto srq = raw.ask<ib_uverbs_create_srq_resp, zw_srq_resp>(IB_USER_VERBS_CMD_CREATE_SRQ, new_srq);

    expect_ring(srq.driver.ring, 4);
    require(srq.driver.reserved == 0 && srq.driver.number <= 0xff'ffff, "an SRQ's response has stray bits");
    for (const bool shared : {false, true}) {
        ib_uverbs_create_qp new_qp{};

        new_qp.pd_handle = new_srq.pd_handle;
        new_qp.send_cq_handle = new_qp.recv_cq_handle = cq.core().cq_handle;
        new_qp.srq_handle = srq.core().srq_handle;
        new_qp.is_srq = shared ? 1 : 0;
        new_qp.max_send_wr = new_qp.max_recv_wr = 2;
        new_qp.max_send_sge = new_qp.max_recv_sge = 1;
        new_qp.qp_type = IBV_QPT_RC;

        auto qp = raw.ask<ib_uverbs_create_qp_resp, zw_qp_resp>(IB_USER_VERBS_CMD_CREATE_QP, new_qp);

        expect_ring(qp.driver.send, 2);
        if (shared)
            expect_zeros({reinterpret_cast<std::uint8_t *>(&qp.driver.recv), sizeof(zw_ring_info)},
                         "an absent ring");
        else
            expect_ring(qp.driver.recv, 2);
    }
}

} // namespace

Cases untrusted_cases()
{
    return {
        {"bystander", bystander},
        {"garbage", garbage},
        {"overflow", overflows},
        {"fresh/rings", fresh_rings},
        {"fresh/completions", fresh_completions},
        {"fresh/responses", fresh_responses},
    };
}

} // namespace verbs_test
