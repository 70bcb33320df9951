// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What an engine owes a process that is doing something else: sleeping or waiting.
#include <fcntl.h>
#include <malloc.h>
#include <rdma/rdma_verbs.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <future>

#include "cases.h"
#include "child.h"
#include "transfer.h"

namespace verbs_test {
namespace {

// The target calls no verb from before the first request until after the last.
void sleeping_target(const Rig &rig)
{
    constexpr std::size_t size = 8 * mib;
    Child child([&](Line parent) {
        const Device device(rig.options.passive);
        const Endpoint end(device);
        const Region target(end.pd(), size);

        parent.tell(end.address());
        end.join(parent.hear<QpAddress>());
        // A program that has been polling may stop at any moment.
        happens_within(2ms, [&] { return poll_completion(end.recv_cq()).has_value(); });
        parent.tell(target.remote());
        target.expect(parent.hear<std::size_t>());
    });
    const Endpoint end = rig.active_by_hand();
    const Region source(end.pd(), size);
    const Region copy(end.pd(), size);

    child.line.tell(end.address());
    end.join(child.line.hear<QpAddress>());

    const auto target = child.line.hear<Remote>();

    source.fill(5);
    end.post({{1, IBV_WR_RDMA_WRITE, source.sges(), target}, {2, IBV_WR_RDMA_READ, copy.sges(), target}});
    end.expect_send(1);
    end.expect_send(2);
    copy.expect(5);
    child.line.tell(std::size_t{5});
    child.expect_success();
}

// An engine may come to read only the connection that has had all the traffic, and only in a poll.
void after_one_busy_connection(const Rig &rig)
{
    constexpr std::size_t rounds = 3;
    constexpr std::size_t trips = 200;
    const auto hear = [](const Endpoint &end) {
        end.expect_receive(0, 0);
        end.receive(0, {});
    };
    const auto say = [](const Endpoint &end) {
        end.post({1, IBV_WR_SEND});
        end.expect_send(1);
    };
    const auto meet = [](const Endpoint &end, Line other) {
        other.tell(end.address());
        end.join(other.hear<QpAddress>());
        end.receive(0, {});
    };
    Child child([&](Line parent) {
        const Device device(rig.options.passive);
        const Endpoint busy(device);
        const Endpoint quiet(device);
        const Region source(busy.pd(), page);

        meet(busy, parent);
        meet(quiet, parent);
        for (std::size_t round = 0; round < 2 * rounds; round++) {
            source.fill(round);
            for (std::size_t trip = 0; trip < trips; trip++) {
                hear(busy);
                say(busy);
            }
            if (round % 2 == 0) {
                hear(quiet);
            } else {
                parent.tell(source.remote());
                require(parent.hear<bool>(), "the Read failed");
            }
        }
    });
    const Endpoint busy = rig.active_by_hand();
    const Endpoint quiet = rig.active_by_hand();
    const Region copy(busy.pd(), page);

    meet(busy, child.line);
    meet(quiet, child.line);
    for (std::size_t round = 0; round < 2 * rounds; round++) {
        for (std::size_t trip = 0; trip < trips; trip++) {
            say(busy);
            hear(busy);
        }
        if (round % 2 == 0) {
            say(quiet);
        } else {
            busy.post({2, IBV_WR_RDMA_READ, copy.sges(), child.line.hear<Remote>()});
            busy.expect_send(2);
            copy.expect(round);
            child.line.tell(true);
        }
    }
    child.expect_success();
}

// An engine may gather these, but must not wait for a poll to send them.
void burst_without_a_poll(const Rig &rig)
{
    constexpr std::size_t count = 60;
    const Link link(rig);
    const Region source(link.active.pd(), count);
    const Region target(link.passive.pd(), count);

    for (std::size_t round = 0; round < 20; round++) {
        source.fill(round);
        target.blank();
        link.passive.receive(round, {});
        succeed(ibv_req_notify_cq(link.passive.recv_cq(), 0), "ibv_req_notify_cq");
        for (std::size_t i = 0; i < count; i++)
            link.active.post({i, IBV_WR_RDMA_WRITE, source.sges({{i, 1}}), target.remote(i), 0});
        link.active.post({count, IBV_WR_SEND});
        expect_cq_event(link.passive, link.passive.recv_cq());
        link.passive.expect_receive(round, 0);
        target.expect(round);
        link.active.expect_send(count);
    }
}

void burst_and_disconnect(const Rig &rig)
{
    constexpr std::size_t count = 60;

    for (std::size_t round = 0; round < 6; round++) {
        const Link link(rig, {.by_hand = false});
        const Endpoint &leaver = round % 2 == 0 ? link.active : link.passive;
        const Endpoint &other = round % 2 == 0 ? link.passive : link.active;
        const Region source(leaver.pd(), count);
        const Region target(other.pd(), count);

        source.fill(round);
        for (std::size_t i = 0; i < count; i++)
            leaver.post({i, IBV_WR_RDMA_WRITE, source.sges({{i, 1}}), target.remote(i), 0});
        leaver.disconnect();
        expect_event(other.events(), RDMA_CM_EVENT_DISCONNECTED);
        target.expect(round);
    }
}

rusage usage()
{
    rusage now{};

    succeed(getrusage(RUSAGE_SELF, &now), "getrusage");
    return now;
}

void idle_costs_nothing(const Rig &rig)
{
    const Link link(rig);

    exercise(link.active, link.passive);
    await("a quarter of a second without work", [] {
        const auto milliseconds = [](timeval time) { return time.tv_sec * 1000 + time.tv_usec / 1000; };
        const rusage before = usage();

        std::this_thread::sleep_for(250ms);

        const rusage after = usage();

        // ThreadSanitizer's own thread wakes ten times a second.
        return after.ru_nvcsw - before.ru_nvcsw <= 5 &&
               milliseconds(after.ru_utime) + milliseconds(after.ru_stime) - milliseconds(before.ru_utime) -
                       milliseconds(before.ru_stime) <
                   10;
    });
}

void channels_with_epoll(const Rig &rig)
{
    const Link link(rig, {.by_hand = false});
    const Endpoint &end = link.passive;
    const Descriptor poller(epoll_create1(EPOLL_CLOEXEC));
    const int completions = end.recv_cq()->channel->fd;
    const auto ready = [&](std::chrono::milliseconds limit) {
        epoll_event event{};

        return epoll_wait(poller.get(), &event, 1, static_cast<int>(limit.count())) == 1 ? event.data.fd : -1;
    };
    const auto add = [&](int fd) {
        epoll_event event{EPOLLIN, {.fd = fd}};

        succeed(epoll_ctl(poller.get(), EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
    };
    Transfer transfer(link.active, end, 1000);
    rdma_cm_event *event = nullptr;
    ibv_cq *cq = nullptr;
    void *context = nullptr;

    for (const int fd : {completions, end.events()->fd}) {
        add(fd);
        succeed(fcntl(fd, F_SETFL, O_NONBLOCK), "fcntl");
    }
    expect_error(ibv_get_cq_event(end.recv_cq()->channel, &cq, &context), EAGAIN, "an empty CQ channel");
    expect_error(rdma_get_cm_event(end.events(), &event), EAGAIN, "an empty rdma_cm channel");
    require(ready(moment) == -1, "a channel is readable with no event");

    succeed(ibv_req_notify_cq(end.recv_cq(), 0), "ibv_req_notify_cq");
    transfer.start(IBV_WR_SEND);
    require(ready(patience) == completions, "a completion did not wake epoll");
    expect_cq_event(end, end.recv_cq());
    require(ready(0ms) == -1, "a channel stays readable after its event");
    transfer.complete();
    transfer.verify();

    const Region sink(link.active.pd(), 1);

    link.active.post({1, IBV_WR_RDMA_READ, sink.sges(), {0, transfer.target.remote().key}});
    require(ready(patience) == end.events()->fd, "a disconnection did not wake epoll");
    expect_event(end.events(), RDMA_CM_EVENT_DISCONNECTED);
    add(end.context()->async_fd);
    require(ready(patience) == end.context()->async_fd, "an asynchronous event did not wake epoll");
    end.expect_async_event(IBV_EVENT_QP_ACCESS_ERR);
}

using Ep = std::unique_ptr<rdma_cm_id, Destroy<rdma_destroy_ep>>;

Ep make_ep(const Rig &rig, int flags)
{
    const InNamespace inside(flags == RAI_PASSIVE ? rig.options.passive : rig.options.active);
    rdma_addrinfo hints{};
    rdma_addrinfo *found = nullptr;
    ibv_qp_init_attr attr{};
    rdma_cm_id *id = nullptr;

    hints.ai_flags = flags;
    hints.ai_port_space = RDMA_PS_TCP;
    attr.cap = {1, 1, 1, 1, 0};
    attr.sq_sig_all = 1;
    succeed(rdma_getaddrinfo(rig.options.passive.address.c_str(), text(rig.options.port + 3).c_str(), &hints,
                             &found),
            "rdma_getaddrinfo");

    const int result = rdma_create_ep(&id, found, nullptr, &attr);

    rdma_freeaddrinfo(found);
    succeed(result, "rdma_create_ep");
    return Ep(id);
}

// As libfabric does, with an entry of its own on the list.
void free_address_list(const Rig &rig)
{
    constexpr std::size_t size = 64 * mib; // more than malloc() ever takes from an arena
    const std::size_t mapped = mallinfo2().hblks;
    auto *own = static_cast<rdma_addrinfo *>(calloc(1, size));

    own->ai_src_addr = static_cast<sockaddr *>(malloc(size));
    own->ai_dst_addr = static_cast<sockaddr *>(malloc(size));
    own->ai_src_canonname = static_cast<char *>(malloc(size));
    own->ai_dst_canonname = static_cast<char *>(malloc(size));
    own->ai_route = malloc(size);
    own->ai_connect = malloc(size);

    const int result = rdma_getaddrinfo(rig.options.passive.address.c_str(), "1", nullptr, &own->ai_next);

    rdma_freeaddrinfo(own);
    succeed(result, "rdma_getaddrinfo");
    require(mallinfo2().hblks == mapped, "rdma_freeaddrinfo left part of an entry");
}

void synchronous_endpoints(const Rig &rig)
{
    const Ep listener = make_ep(rig, RAI_PASSIVE);
    const Ep caller = make_ep(rig, 0);
    rdma_cm_id *request = nullptr;
    ibv_wc done{};

    succeed(rdma_listen(listener.get(), 1), "rdma_listen");

    auto connected = std::async(std::launch::async, rdma_connect, caller.get(), nullptr);

    succeed(rdma_get_request(listener.get(), &request), "rdma_get_request");

    const Ep called(request);
    const Region source(caller->pd, 5000);
    const Region target(called->pd, 5000);

    require(rdma_get_dst_port(request) == rdma_get_src_port(caller.get()),
            "the two ends name different ports");
    source.fill(3);
    succeed(rdma_post_recv(request, nullptr, target.bytes().data(), target.size(), target.mr()),
            "rdma_post_recv");
    succeed(rdma_accept(request, nullptr), "rdma_accept");
    succeed(connected.get(), "rdma_connect");
    succeed(rdma_post_send(caller.get(), nullptr, source.bytes().data(), source.size(), source.mr(), 0),
            "rdma_post_send");
    require(rdma_get_recv_comp(request, &done) == 1 && done.status == IBV_WC_SUCCESS, "the receive failed");
    require(rdma_get_send_comp(caller.get(), &done) == 1 && done.status == IBV_WC_SUCCESS, "the Send failed");
    target.expect(3);
    succeed(rdma_disconnect(caller.get()), "rdma_disconnect");
    succeed(rdma_disconnect(request), "rdma_disconnect");
}

// As rping's thread may. With librdmacm that is a use after free, so this is for the engine alone.
void reader_after_destruction(const Rig &rig)
{
    std::vector<int> descriptors;

    for (std::size_t round = 0; round < 5; round++) {
        CmChannel channel = open_channel();
        rdma_event_channel *raw = channel.get();
        rdma_cm_event *event = nullptr;
        sockaddr_in loopback{AF_INET, htons(rig.options.port), {htonl(INADDR_LOOPBACK)}, {}};
        CmId id = create_id(raw, 0);

        descriptors.push_back(raw->fd);
        succeed(rdma_resolve_addr(id.get(), nullptr, reinterpret_cast<sockaddr *>(&loopback), 1000),
                "rdma_resolve_addr");
        std::async(std::launch::async, next_event, raw).get();
        succeed(fcntl(raw->fd, F_SETFL, O_NONBLOCK), "fcntl");
        id.reset();
        channel.reset();
        expect_error(rdma_get_cm_event(raw, &event), EAGAIN, "a late look for an event");
    }
    require(descriptors[4] == descriptors[2], "destroyed channels keep their descriptors");
}

void refusals(const Rig &rig)
{
    const Endpoint end = rig.active_by_hand();
    const auto error_of = [](const void *object) { return object == nullptr ? -1 : 0; };
    void *unwritable = mmap(nullptr, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ibv_qp_init_attr raw{};

    raw.send_cq = raw.recv_cq = end.send_cq();
    raw.qp_type = IBV_QPT_RAW_PACKET;
    expect_error(error_of(ibv_create_qp(end.pd(), &raw)), EOPNOTSUPP, "a raw QP");
    expect_error(error_of(ibv_reg_dmabuf_mr(end.pd(), 0, page, 0, -1, 0)), EOPNOTSUPP, "a dma-buf");
    expect_error(error_of(ibv_reg_mr(end.pd(), unwritable, page, all_rights)), EFAULT, "read-only memory");
    munmap(unwritable, page);
    expect_error(error_of(ibv_reg_mr(end.pd(), unwritable, page, 0)), EFAULT, "unmapped memory");
    expect_error(ibv_dealloc_pd(end.pd()), EBUSY, "a PD in use");
    expect_error(ibv_destroy_cq(end.send_cq()), EBUSY, "a CQ in use");
    expect_error(ibv_destroy_comp_channel(end.send_cq()->channel), EBUSY, "a channel in use");
}

} // namespace

Cases process_cases()
{
    return {
        {"process/burst-without-a-poll", burst_without_a_poll},
        {"process/burst-and-disconnect", burst_and_disconnect},
        {"process/idle-costs-nothing", idle_costs_nothing},
        {"process/channels-with-epoll", channels_with_epoll},
        {"process/synchronous-endpoints", synchronous_endpoints},
        {"process/free-address-list", free_address_list},
        {"process/refusals", refusals},
        {"late-reader/event-channel", reader_after_destruction},
        {"forked/sleeping-target", sleeping_target},
        {"forked/after-one-busy-connection", after_one_busy_connection},
    };
}

} // namespace verbs_test
