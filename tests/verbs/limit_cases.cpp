// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The limits that the device reports are its real ones.
#include <future>

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cases.h"
#include "check.h"
#include "rings.h"
#include "transfer.h"

namespace verbs_test {
namespace {

void promised_room(const Rig &rig)
{
    const Endpoint end = rig.initiator();
    const ibv_device_attr device = end.limits();
    ibv_port_attr port{};

    succeed(ibv_query_port(end.context(), 1, &port), "ibv_query_port");
    require(device.max_sge >= 16 && device.max_sge_rd >= 16, "too few SGEs");
    require(device.max_qp_wr >= 16384, "too few requests in a queue");
    require(device.max_cqe >= 1048576, "too few entries in a CQ");
    require(device.max_qp >= 16384, "too few QPs");
    require(device.max_qp_rd_atom >= 128 && device.max_qp_init_rd_atom >= 128, "too few Reads");
    require(port.max_msg_sz >= 2048 * mib, "messages are too short");
    for (const auto opcode : operations) {
        require(ibv_query_qp_data_in_order(end.qp(), opcode, 0) == 0, "every byte of a ", name_of(opcode),
                " is said to land in order");
    }
}

void queue_sizes(const Rig &rig)
{
    const Endpoint end = rig.initiator();
    const ibv_device_attr device = end.limits();
    const auto check = [&](const char *name, std::uint32_t ibv_qp_cap::*field, int limit) {
        for (const int asked : {limit, limit + 1}) {
            ibv_qp_init_attr wanted{
                nullptr, end.send_cq(), end.recv_cq(), nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};

            wanted.cap.*field = static_cast<std::uint32_t>(asked);

            const Qp qp(ibv_create_qp(end.pd(), &wanted));

            require((qp != nullptr) == (asked == limit), name, " of ", asked,
                    qp ? " was granted" : " was refused");
            require(wanted.cap.*field >= static_cast<std::uint32_t>(limit), name, " was cut down");
        }
    };

    check("max_send_wr", &ibv_qp_cap::max_send_wr, device.max_qp_wr);
    check("max_recv_wr", &ibv_qp_cap::max_recv_wr, device.max_qp_wr);
    check("max_send_sge", &ibv_qp_cap::max_send_sge, device.max_sge);
    check("max_recv_sge", &ibv_qp_cap::max_recv_sge, device.max_sge);
    check("max_inline_data", &ibv_qp_cap::max_inline_data, 256);

    const auto cq_of = [&](int entries) {
        return Cq(ibv_create_cq(end.context(), entries, nullptr, nullptr, 0));
    };

    require(cq_of(device.max_cqe) != nullptr, "the largest CQ was refused");
    require(cq_of(device.max_cqe + 1) == nullptr, "a CQ past the limit was granted");
}

// A request that does not fit is refused at once, and harms nothing.
void oversized_requests(const Rig &rig)
{
    const Link link(rig, {.depth = 8, .inline_bytes = 256});
    const ibv_qp_cap room = link.active.attributes().cap;
    Transfer transfer(link.active, link.passive, page);
    const Region &source = transfer.source;
    const Remote target = transfer.target.remote();
    const Request too_many{1, IBV_WR_RDMA_WRITE, source.sges(Pieces(room.max_send_sge + 1, {0, 1})), target};
    const Request too_long{2, IBV_WR_RDMA_WRITE, source.sges({{0, room.max_inline_data + 1}}), target,
                           IBV_SEND_INLINE};

    source.fill(0);
    require(link.active.try_post({too_many}) != 0, "a request with too many SGEs was taken");
    require(link.active.try_post({too_long}) != 0, "too much inline data was taken");
    require(link.passive.try_receive(3, transfer.target.sges(Pieces(room.max_recv_sge + 1, {0, 1}))) != 0,
            "a receive with too many SGEs was taken");
    settle(link.active, link.passive);
    transfer.target.expect_blank();
    transfer.run(IBV_WR_SEND);
}

// The first Send has no receive, so nothing leaves either queue.
void full_queues(const Rig &rig)
{
    const Link link(rig, {.depth = 8});
    const Endpoint &end = link.active;
    const ibv_qp_cap room = end.attributes().cap;
    const Region source(end.pd(), by_reference);

    for (std::uint32_t id = 0; id < room.max_send_wr; id++)
        end.post({id, IBV_WR_SEND, source.sges()});
    for (std::uint32_t id = 0; id < room.max_recv_wr; id++)
        end.receive(id, {});
    require(end.try_post({{99, IBV_WR_SEND}}) == ENOMEM, "a full send queue should give ENOMEM");
    require(end.try_receive(99, {}) == ENOMEM, "a full receive queue should give ENOMEM");

    end.move_to_error();
    for (std::uint32_t id = 0; id < room.max_send_wr; id++)
        end.expect_send(id, IBV_WC_WR_FLUSH_ERR);
    for (std::uint32_t id = 0; id < room.max_recv_wr; id++)
        end.expect_failed_receive(id);
    end.expect_broken();
}

// Small objects of each kind that has rings.
struct Maker {
    explicit Maker(const Rig &rig) : context(Device::of(rig.options.passive).context())
    {
        succeed(ibv_query_device(context, &limits), "ibv_query_device");
    }

    [[nodiscard]] Cq cq() const { return Cq(ibv_create_cq(context, 1, nullptr, nullptr, 0)); }

    [[nodiscard]] Srq srq() const
    {
        ibv_srq_init_attr wanted{nullptr, {1, 1, 0}};

        return Srq(ibv_create_srq(pd.get(), &wanted));
    }

    [[nodiscard]] Qp qp(ibv_cq *cq, ibv_qp_type type = IBV_QPT_RC) const
    {
        ibv_qp_init_attr wanted{nullptr, cq, cq, nullptr, {1, 1, 1, 1, 0}, type, 0};

        return Qp(ibv_create_qp(pd.get(), &wanted));
    }

    ibv_context *context;
    Pd pd = make_pd(context);
    ibv_device_attr limits{};
};

template <typename Make>
auto make_all(const char *what, int limit, Make make)
{
    std::vector<decltype(make())> all;

    for (int count = 0; count < limit; count++) {
        const bool made = all.emplace_back(make()) != nullptr;

        require(made, "only ", count, " of ", limit, ' ', what, " could be made");
    }
    expect_error(make() ? 0 : -1, ENOMEM, text("going past the limit of ", what));
    all.front().reset();
    require((all.front() = make()) != nullptr, "destroying one of the ", what, " made no room");
    return all;
}

// All at once. Nobody else may be using the device.
void most_objects(const Rig &rig)
{
    const Maker maker(rig);
    const auto cqs = make_all("CQs", maker.limits.max_cq, [&] { return maker.cq(); });
    const auto srqs = make_all("SRQs", maker.limits.max_srq, [&] { return maker.srq(); });

    for (const auto type : {IBV_QPT_RC, IBV_QPT_UD})
        make_all("QPs", maker.limits.max_qp, [&] { return maker.qp(cqs.back().get(), type); });
}

// A process has fewer mappings than a device has rings. The links get the places of earlier rings.
void rings_share_mappings(const Rig &rig)
{
    constexpr std::size_t count = 1000;
    const std::size_t before = mapped_rings().size();
    {
        const Maker maker(rig);
        const Cq cq = maker.cq();
        std::vector<Qp> qps;

        while (qps.size() < count)
            require(qps.emplace_back(maker.qp(cq.get())) != nullptr, "a QP was refused");

        const std::size_t mappings = mapped_rings().size() - before;

        require(mappings < count / 4, count, " QPs take ", mappings, " mappings");
        for (std::size_t round = 0; round < 3; round++) {
            for (std::size_t index = round; index < count; index += 4)
                qps[index].reset();

            const Link link(rig, {.depth = 4, .by_hand = true});

            exercise(link.active, link.passive);
        }
    }
    require(mapped_rings().size() == before, "mappings outlive their rings");
}

// On an adapter, a connection takes no descriptor.
void more_connections_than_descriptors(const Rig &rig)
{
    constexpr rlim_t few = 64;
    const Cq active_cq = make_cq(Device::of(rig.options.active).context(), 8);
    const Cq passive_cq = make_cq(rig.passive_context(true), 8);
    std::deque<Link> links;
    rlimit before{};

    succeed(getrlimit(RLIMIT_NOFILE, &before), "getrlimit");

    const rlimit tight{few, before.rlim_max};

    succeed(setrlimit(RLIMIT_NOFILE, &tight), "setrlimit");
    while (links.size() < few) {
        const Link &link = links.emplace_back(rig, Shape{.depth = 2, .cq = active_cq.get(), .by_hand = true},
                                              Shape{.depth = 2, .cq = passive_cq.get()});

        settle(link.active, link.passive);
    }
    succeed(setrlimit(RLIMIT_NOFILE, &before), "setrlimit");
}

void register_up_to_limit(ibv_pd *pd)
{
    constexpr int nobody = 65534;
    std::vector<std::uint8_t> memory(600 * kib);
    const auto pin = [&] { return Mr(ibv_reg_mr(pd, memory.data(), memory.size(), IBV_ACCESS_LOCAL_WRITE)); };

    // Root is exempt. The bare system call changes this thread alone.
    if (geteuid() == 0)
        succeed(static_cast<int>(syscall(SYS_setresuid, nobody, nobody, nobody)), "setresuid");

    Mr first = pin();

    require(first != nullptr, "a region within the limit was refused");
    require(pin() == nullptr && errno == ENOMEM, "a region past the limit should give ENOMEM");
    first.reset();
    require(pin() != nullptr, "deregistration gave nothing back");
}

void locked_memory(const Rig &rig)
{
    const Endpoint end = rig.initiator();
    rlimit before{};

    succeed(getrlimit(RLIMIT_MEMLOCK, &before), "getrlimit");

    const rlimit tight{mib, before.rlim_max};

    succeed(setrlimit(RLIMIT_MEMLOCK, &tight), "setrlimit");

    auto outcome = std::async(std::launch::async, register_up_to_limit, end.pd());

    outcome.wait();
    succeed(setrlimit(RLIMIT_MEMLOCK, &before), "setrlimit");
    outcome.get();
}

} // namespace

Cases limit_cases()
{
    return {
        {"limits/promised-room", promised_room},
        {"limits/queue-sizes", queue_sizes},
        {"limits/oversized-requests", oversized_requests},
        {"limits/full-queues", full_queues},
        {"limits/locked-memory", locked_memory},
        {"objects/most", most_objects},
        {"objects/mappings", rings_share_mappings},
        {"objects/descriptors", more_connections_than_descriptors},
    };
}

} // namespace verbs_test
