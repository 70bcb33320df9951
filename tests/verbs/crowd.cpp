// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Connections and memory in bulk, with both ends in this process. It takes one command a line,
// so that the caller can look at the kernel in between, and answers each with "done".
//
//   cycle N       N times: connect, transfer, disconnect
//   reserve N     makes the buffers and CQs for N connections
//   connect N     adds connections until there are N
//   carry BYTES   a Write, a Read and a Send each way on every connection, all at once
//   disconnect    ends them all
//   map BYTES     makes a buffer
//   register      registers it
//   reach         writes to places all over it, and reads them back
//   unmap
//   page BYTES    1,000 times: registers so much untouched memory on demand, and deregisters it
#include <algorithm>

#include <sys/resource.h>

#include "check.h"
#include "endurance.h"
#include "paged.h"

namespace verbs_test {
namespace {

constexpr std::size_t slot_size = by_reference + 1;
constexpr std::uint32_t depth = 16;

// Both ways of connecting, in turn with every size, operation and way to end.
void cycle(const Rig &rig, std::size_t round)
{
    const Link link(rig, {.depth = 4, .by_hand = round % 2 == 1});
    Transfer transfer(link.active, link.passive, round % 7 < 4 ? round % page : by_reference + round % page);
    const Endpoint &leaver = round % 5 < 3 ? link.active : link.passive;

    transfer.run(operations.at(round % 3));
    if (round % 11 == 0)
        transfer.start(IBV_WR_SEND);
    if (leaver.by_hand()) {
        leaver.move_to_error();
        return;
    }
    leaver.disconnect();
    for (const Endpoint *end : {&link.active, &link.passive})
        expect_event(end->events(), RDMA_CM_EVENT_DISCONNECTED);
}

// What the QPs of one context share. Each has a slot, and the sources are all on one shelf.
class Side {
public:
    Side(ibv_context *context, std::size_t count)
        : pd_(make_pd(context)),
          channel_(created(ibv_create_comp_channel(context), "ibv_create_comp_channel")),
          cq_(created(ibv_create_cq(context, static_cast<int>(4 * count), nullptr, channel_.get(), 0),
                      "ibv_create_cq")),
          shelf(pd_.get(), slot_size + operations.size() * count), slots(pd_.get(), count * slot_size)
    {
        shelf.fill(0);
    }

    [[nodiscard]] Shape shape(bool by_hand) const
    {
        return {.depth = depth, .pd = pd_.get(), .cq = cq_.get(), .by_hand = by_hand};
    }

    // Takes `each` completions of every one of these QPs, whose places are the ids.
    void collect(const std::vector<const Endpoint *> &ends, std::size_t each) const
    {
        std::vector<std::size_t> seen(ends.size());

        for (std::size_t left = each * ends.size(); left > 0; left--) {
            const ibv_wc done = next();

            require(done.status == IBV_WC_SUCCESS, "QP ", done.wr_id, ": ", ibv_wc_status_str(done.status));
            require(done.qp_num == ends.at(done.wr_id)->qp()->qp_num && seen[done.wr_id]++ < each, "QP ",
                    done.wr_id, " has a completion that is not its own");
        }
    }

private:
    [[nodiscard]] ibv_wc next() const
    {
        for (bool armed = false;; armed = !armed) {
            ibv_cq *raised = nullptr;
            void *context = nullptr;

            if (const auto done = poll_completion(cq_.get()))
                return *done;
            if (!armed) {
                succeed(ibv_req_notify_cq(cq_.get(), 0), "ibv_req_notify_cq");
                continue;
            }
            require(readable(channel_->fd, patience / 1ms), "gave up waiting for a completion");
            succeed(ibv_get_cq_event(channel_.get(), &raised, &context), "ibv_get_cq_event");
            ibv_ack_cq_events(raised, 1);
        }
    }

    Pd pd_;
    CqChannel channel_;
    Cq cq_;

public:
    const Region shelf;
    const Region slots;
};

// Connections of one kind.
class Crowd {
public:
    Crowd(const Rig &rig, bool by_hand, std::size_t most)
        : rig_(rig), by_hand_(by_hand),
          sides_{Side(by_hand ? Device::of(rig.options.active).context() : rig.initiator().context(), most),
                 Side(by_hand ? Device::of(rig.options.passive).context() : rig.listener.context(), most)}
    {
    }

    // A connection by hand is only known to be there once it has carried something.
    void connect(std::size_t count)
    {
        while (links_.size() < count) {
            const Link &link =
                links_.emplace_back(rig_, sides_[0].shape(by_hand_), sides_[1].shape(by_hand_));

            link.active.post({0, IBV_WR_RDMA_READ});
            sides_[0].collect({&link.active}, 1);
            ends_[0].push_back(&link.active);
            ends_[1].push_back(&link.passive);
        }
    }

    void disconnect()
    {
        ends_ = {};
        links_.clear();
    }

    void start(std::size_t operation, std::size_t size) const
    {
        const ibv_wr_opcode opcode = operations.at(operation);

        for (std::size_t place = 0; place < links_.size(); place++) {
            for (std::size_t side = 0; side < 2 && opcode != IBV_WR_RDMA_READ; side++)
                ends_.at(side)[place]->receive(place,
                                               sides_.at(side).slots.sges({{place * slot_size, size}}));
            for (std::size_t side = 0; side < 2; side++)
                ends_.at(side)[place]->post(requests(side, place, operation, size));
        }
    }

    void finish(std::size_t operation, std::size_t size) const
    {
        for (std::size_t side = 0; side < 2; side++)
            sides_.at(side).collect(ends_.at(side), operations.at(operation) == IBV_WR_RDMA_READ ? 1 : 2);
        for (const Side &side : sides_) {
            for (std::size_t place = 0; place < links_.size(); place++) {
                const Bytes slot = side.slots.bytes().subspan(place * slot_size, slot_size);

                require(match_pattern(slot.first(size), start_of(place, operation)) == size &&
                            match_byte(slot.subspan(size), blank_byte) == slot_size - size,
                        "QP ", place, " has the wrong data");
                std::fill_n(slot.begin(), size, blank_byte);
            }
            side.slots.expect_guards();
        }
    }

private:
    static std::size_t start_of(std::size_t place, std::size_t operation)
    {
        return place * operations.size() + operation;
    }

    [[nodiscard]] Requests requests(std::size_t side, std::size_t place, std::size_t operation,
                                    std::size_t size) const
    {
        const Side &own = sides_.at(side);
        const Side &other = sides_.at(1 - side);
        const std::size_t start = start_of(place, operation);
        const ibv_wr_opcode opcode = operations.at(operation);

        if (opcode == IBV_WR_RDMA_READ)
            return {{place, opcode, own.slots.sges({{place * slot_size, size}}), other.shelf.remote(start)}};
        if (opcode == IBV_WR_SEND)
            return {{place, opcode, own.shelf.sges({{start, size}})}};
        return {{place, opcode, own.shelf.sges({{start, size}}), other.slots.remote(place * slot_size), 0},
                {place, IBV_WR_SEND}};
    }

    const Rig &rig_;
    const bool by_hand_;
    const std::array<Side, 2> sides_;
    std::deque<Link> links_;
    std::array<std::vector<const Endpoint *>, 2> ends_;
};

// A buffer whose registration is a step by itself.
class Expanse {
public:
    Expanse(const Rig &rig, std::size_t size) : link_(rig), memory_(link_.passive.pd(), size)
    {
        memory_.deregister();
    }

    void enrol()
    {
        mr_.reset(created(ibv_reg_mr(link_.passive.pd(), memory_.bytes().data(), memory_.size(), all_rights),
                          "ibv_reg_mr"));
    }

    void reach() const
    {
        constexpr std::size_t places = 16;
        const Region source(link_.active.pd(), slot_size);
        const Region sink(link_.active.pd(), slot_size);

        require(mr_ != nullptr, "nothing is registered");
        for (std::size_t place = 0; place <= places; place++) {
            const Bytes target =
                memory_.bytes().subspan((memory_.size() - slot_size) * place / places, slot_size);
            const Remote remote{reinterpret_cast<std::uintptr_t>(target.data()), mr_->rkey};

            source.fill(phase_of(place));
            link_.active.post({{1, IBV_WR_RDMA_WRITE, source.sges(), remote, 0},
                               {2, IBV_WR_RDMA_READ, sink.sges(), remote}});
            link_.active.expect_send(2);
            sink.expect(phase_of(place));
            require(match_pattern(target, phase_of(place)) == slot_size, "a Write went to the wrong place");
        }
    }

private:
    Link link_;
    Region memory_;
    Mr mr_;
};

void register_on_demand(const Rig &rig, std::size_t length)
{
    const Pd pd = make_pd(rig.passive_context());
    const Mapping memory(length, anonymous | MAP_NORESERVE);
    // So that what a process needs only once is not made each time.
    const Paged first(pd.get(), memory);

    for (int turn = 1; turn < 1000; turn++)
        const Paged region(pd.get(), memory);
}

class Session {
public:
    explicit Session(const Options &options) : rig_{options} {}

    void obey(const std::string &command, std::size_t number)
    {
        if (command == "cycle") {
            for (const std::size_t end = cycles_ + number; cycles_ < end; cycles_++)
                during(text("cycle ", cycles_), [&] { cycle(rig_, cycles_); });
        } else if (command == "reserve") {
            reserve(number);
        } else if (command == "connect") {
            for (Crowd &crowd : crowds_)
                crowd.connect(number / crowds_.size());
        } else if (command == "carry") {
            carry(number);
        } else if (command == "disconnect") {
            for (Crowd &crowd : crowds_)
                crowd.disconnect();
        } else if (command == "page") {
            register_on_demand(rig_, number);
        } else if (command == "map") {
            expanse_ = std::make_unique<Expanse>(rig_, number);
        } else if (command == "register" && expanse_) {
            expanse_->enrol();
        } else if (command == "reach" && expanse_) {
            expanse_->reach();
        } else {
            require(command == "unmap", "cannot ", command);
            expanse_.reset();
        }
    }

private:
    // Half go through rdma_cm, where each end has an event channel.
    void reserve(std::size_t count)
    {
        const rlimit files{count + 1024, count + 1024};

        succeed(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
        crowds_.clear();
        for (const bool by_hand : {false, true})
            crowds_.emplace_back(rig_, by_hand, count / 2);
    }

    void carry(std::size_t size) const
    {
        require(size <= slot_size, "a message has at most ", slot_size, " bytes");
        for (std::size_t operation = 0; operation < operations.size(); operation++) {
            during(name_of(operations.at(operation)), [&] {
                for (const Crowd &crowd : crowds_)
                    crowd.start(operation, size);
                for (const Crowd &crowd : crowds_)
                    crowd.finish(operation, size);
            });
        }
    }

    const Rig rig_;
    std::size_t cycles_ = 0;
    std::deque<Crowd> crowds_;
    std::unique_ptr<Expanse> expanse_;
};

} // namespace

void run_crowd(const Options &options)
{
    Session session(options);
    std::size_t count = 0;

    for (std::string line; std::getline(std::cin, line);) {
        const auto start = Clock::now();
        std::istringstream words(line);
        std::string command;
        std::size_t number = 0;

        words >> command >> number;
        during(line, [&] { session.obey(command, number); });
        std::cout << "done " << ++count << " in " << (Clock::now() - start) / 1us << " us" << std::endl;
    }
}

} // namespace verbs_test
