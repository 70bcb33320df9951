// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// For running under a sanitizer or valgrind: habits that are correct on an adapter, and some that are not.
// Its threads are ordered by nothing but completions and events.
#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <string_view>
#include <thread>

#include "loop.h"

namespace {

constexpr int rounds = 8;
constexpr size_t sizes[] = {24, 3000, 200000};

// Its second half stays uninitialised, as padding does.
struct Buffer {
    Buffer(ibv_pd *pd, size_t size)
        : bytes(static_cast<char *>(std::malloc(size))), size(size),
          mr(ibv_reg_mr(pd, bytes, size, all_access))
    {
        CHECK(mr != nullptr);
    }

    ~Buffer()
    {
        CHECK(ibv_dereg_mr(mr) == 0);
        std::free(bytes);
    }

    void fill(int value) const { std::memset(bytes, value, size / 2); }

    // All that has arrived may be looked at, whatever the sender had there.
    void verify(int value, size_t from = 0) const
    {
        const size_t half = (size - from) / 2;

        CHECK(static_cast<size_t>(std::count(bytes + from, bytes + from + half, value)) == half);
        CHECK(std::count(bytes, bytes + size, value) != 0);
    }

    [[nodiscard]] ibv_send_wr as_target(ibv_wr_opcode opcode) const
    {
        return request_for(opcode, reinterpret_cast<uintptr_t>(bytes), mr->rkey);
    }

    char *bytes;
    size_t size;
    ibv_mr *mr;
};

void together(auto one, auto other)
{
    std::thread thread(one);

    other();
    thread.join();
}

// A wait that ThreadSanitizer does not take for an order.
void await_turn(const std::atomic<int> &turn, int mine)
{
    while (turn.load(std::memory_order_relaxed) != mine)
        sched_yield();
}

// One thread posts, and another reuses or frees what each completion names.
void hand_over(Polling how, size_t size)
{
    const Loop loop;
    const Buffer out(loop.pd, size), in(loop.pd, size);
    std::atomic<int> turn{0};

    together(
        [&] {
            for (int round = 0; round < rounds; round++) {
                ibv_send_wr request = request_for(IBV_WR_SEND);

                await_turn(turn, round);
                request.wr_id = reinterpret_cast<uintptr_t>(new int(round));
                request.send_flags = size <= most_inline ? IBV_SEND_INLINE : 0;
                if (round == 0)
                    out.fill(0);
                loop.far.expect(whole(in.mr), reinterpret_cast<uintptr_t>(new int(round)));
                loop.near.post(request, whole(out.mr));
                // Inline data is read by the call, and so by this thread.
                if (size <= most_inline)
                    out.fill(round + 1);
            }
        },
        [&] {
            for (int round = 0; round < rounds; round++) {
                for (const End *end : {&loop.far, &loop.near}) {
                    const int *note = reinterpret_cast<int *>(end->await(how));

                    CHECK(*note == round);
                    delete note;
                }
                in.verify(round);
                if (size > most_inline)
                    out.fill(round + 1);
                turn.store(round + 1, std::memory_order_relaxed);
            }
        });
}

void completions()
{
    for (const Polling how : {Polling::plain, Polling::extended, Polling::on_events}) {
        for (const size_t size : sizes)
            hand_over(how, size);
    }
}

// A Send announces a Write. The answer announces that there is something to Read.
void write_and_read(size_t size)
{
    const Loop loop;
    const Buffer source(loop.pd, size), target(loop.pd, size), fetched(loop.pd, size), word(loop.pd, 8);
    int announced = -1;

    together(
        [&] {
            for (int round = 0; round < rounds; round++) {
                loop.far.expect(whole(word.mr));
                loop.far.await();
                CHECK(announced == round);
                target.verify(round);
                target.fill(round + 100);
                loop.far.post(request_for(IBV_WR_SEND), whole(word.mr));
                loop.far.await();
            }
        },
        [&] {
            for (int round = 0; round < rounds; round++) {
                source.fill(announced = round);
                loop.near.expect(whole(word.mr));
                loop.near.post(target.as_target(IBV_WR_RDMA_WRITE), whole(source.mr));
                loop.near.post(request_for(IBV_WR_SEND), whole(word.mr));
                for (int left = 3; left != 0; left--)
                    loop.near.await();
                loop.near.post(target.as_target(IBV_WR_RDMA_READ), whole(fetched.mr));
                loop.near.await();
                fetched.verify(round + 100);
            }
        });
}

// Neither the word nor the request's unused members are initialised.
void atomic()
{
    const Loop loop;
    const Buffer word(loop.pd, 8), old(loop.pd, 8);
    ibv_sge sge = whole(old.mr);
    ibv_send_wr request, *bad = nullptr;

    request.wr_id = request.send_flags = 0;
    request.next = nullptr;
    request.sg_list = &sge;
    request.num_sge = 1;
    request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
    request.wr.atomic.remote_addr = reinterpret_cast<uintptr_t>(word.bytes);
    request.wr.atomic.rkey = word.mr->rkey;
    request.wr.atomic.compare_add = 1;
    CHECK(ibv_post_send(loop.near.qp, &request, &bad) == 0);
    loop.near.await();
    CHECK(*reinterpret_cast<uint64_t *>(word.bytes) == *reinterpret_cast<uint64_t *>(old.bytes) + 1);
}

void one_sided()
{
    for (const size_t size : sizes)
        write_and_read(size);
    atomic();
}

// From ibv_wr_start() to ibv_wr_complete(), the QP is one thread's.
void shared_qp()
{
    const Loop loop;
    const Buffer in(loop.pd, most_inline);
    const auto send = [&] {
        ibv_qp_ex *qp = ibv_qp_to_qp_ex(loop.near.qp);
        char message[most_inline] = "";

        for (int round = 0; round < rounds; round++) {
            ibv_wr_start(qp);
            qp->wr_id = round;
            qp->wr_flags = 0;
            ibv_wr_send(qp);
            ibv_wr_set_inline_data(qp, message, sizeof(message));
            CHECK(ibv_wr_complete(qp) == 0);
        }
    };

    together(send, send);
    for (int left = 2 * rounds; left != 0; left--) {
        loop.far.expect(whole(in.mr));
        loop.far.await();
        loop.near.await();
    }
}

void datagrams()
{
    Loop loop(IBV_QPT_UD);
    ibv_ah *handle = ibv_create_ah(loop.pd, &loop.path);

    for (const size_t size : {24, 1000}) {
        const Buffer out(loop.pd, size), in(loop.pd, sizeof(ibv_grh) + size);
        ibv_send_wr request = request_for(IBV_WR_SEND);

        request.wr.ud = {handle, loop.far.qp->qp_num, qkey};
        request.send_flags = size <= most_inline ? IBV_SEND_INLINE : 0;
        loop.far.expect(whole(in.mr));
        together(
            [&] {
                out.fill(5);
                loop.near.post(request, whole(out.mr));
                loop.near.await();
            },
            [&] {
                loop.far.await();
                in.verify(5, sizeof(ibv_grh));
            });
    }
    CHECK(ibv_destroy_ah(handle) == 0);
}

rdma_cm_id *await_event(rdma_event_channel *channel, rdma_cm_event_type type)
{
    rdma_cm_event *event = nullptr;

    CHECK(rdma_get_cm_event(channel, &event) == 0 && event->event == type);

    rdma_cm_id *id = event->id;

    rdma_ack_cm_event(event);
    return id;
}

void give_qp(rdma_cm_id *id)
{
    ibv_qp_init_attr attr{};

    attr.cap = {1, 1, 1, 1, 0};
    attr.qp_type = IBV_QPT_RC;
    CHECK(rdma_create_qp(id, nullptr, &attr) == 0);
}

void hang_up(rdma_cm_id *id)
{
    CHECK(rdma_disconnect(id) == 0);
    await_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
    rdma_destroy_qp(id);
    CHECK(rdma_destroy_id(id) == 0);
}

void connections()
{
    rdma_event_channel *servers = rdma_create_event_channel(), *clients = rdma_create_event_channel();
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    rdma_cm_id *listener = nullptr, *caller = nullptr;
    rdma_conn_param offer{};
    int step = 0;

    CHECK(rdma_create_id(servers, &listener, nullptr, RDMA_PS_TCP) == 0);
    CHECK(rdma_bind_addr(listener, reinterpret_cast<sockaddr *>(&address)) == 0 &&
          rdma_listen(listener, 1) == 0);
    address.sin_port = rdma_get_src_port(listener);
    together(
        [&] {
            rdma_cm_id *id = await_event(servers, RDMA_CM_EVENT_CONNECT_REQUEST);

            CHECK(step++ == 1);
            give_qp(id);
            CHECK(rdma_accept(id, &offer) == 0);
            await_event(servers, RDMA_CM_EVENT_ESTABLISHED);
            hang_up(id);
        },
        [&] {
            CHECK(rdma_create_id(clients, &caller, nullptr, RDMA_PS_TCP) == 0);
            CHECK(rdma_resolve_addr(caller, nullptr, reinterpret_cast<sockaddr *>(&address), 1000) == 0);
            await_event(clients, RDMA_CM_EVENT_ADDR_RESOLVED);
            CHECK(rdma_resolve_route(caller, 1000) == 0);
            await_event(clients, RDMA_CM_EVENT_ROUTE_RESOLVED);
            give_qp(caller);
            step++;
            CHECK(rdma_connect(caller, &offer) == 0);
            await_event(clients, RDMA_CM_EVENT_ESTABLISHED);
            CHECK(step == 2);
            await_event(clients, RDMA_CM_EVENT_DISCONNECTED);
            rdma_destroy_qp(caller);
            CHECK(rdma_destroy_id(caller) == 0);
        });
    CHECK(rdma_destroy_id(listener) == 0);
    rdma_destroy_event_channel(servers);
    rdma_destroy_event_channel(clients);
}

// The id goes while another thread is between poll() and rdma_get_cm_event().
void slow_reader()
{
    rdma_event_channel *channel = rdma_create_event_channel();
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    std::atomic<int> turn{0};
    rdma_cm_id *id = nullptr;

    alarm(10);
    CHECK(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP) == 0);
    CHECK(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr *>(&address), 1000) == 0);
    together(
        [&] {
            pollfd readable{channel->fd, POLLIN, 0};

            CHECK(rdma_resolve_route(await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED), 1000) == 0);
            CHECK(poll(&readable, 1, -1) == 1);
            turn = 1;
            usleep(5000);
            await_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
        },
        [&] {
            await_turn(turn, 1);
            CHECK(rdma_destroy_id(id) == 0);
        });
    rdma_destroy_event_channel(channel);
    alarm(0);
}

// The region keeps its pages.
void unmap_first()
{
    constexpr size_t size = 64 << 10;
    const Loop loop;
    const Buffer fetched(loop.pd, size);
    void *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ibv_mr *mr = ibv_reg_mr(loop.pd, std::memset(pages, 9, size), size, all_access);

    CHECK(mr != nullptr && munmap(pages, size) == 0);
    loop.near.post(request_for(IBV_WR_RDMA_READ, whole(mr).addr, mr->rkey), whole(fetched.mr));
    loop.near.await();
    fetched.verify(9);
    CHECK(ibv_dereg_mr(mr) == 0);
}

// If this comes first, the thread that started the engine's own ends before the program does.
void from_a_thread()
{
    std::thread(atomic).join();
}

// What is still in reach at the end has not leaked, in a child either.
void leave_open()
{
    static const Loop *volatile loop = new Loop;
    static rdma_cm_event *event;
    static rdma_cm_id *id;
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    int status = -1;

    loop->near.qp->qp_context = std::malloc(100);
    CHECK(rdma_create_id(rdma_create_event_channel(), &id, nullptr, RDMA_PS_TCP) == 0);
    CHECK(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr *>(&address), 1000) == 0);
    CHECK(rdma_get_cm_event(id->channel, &event) == 0);
    if (fork() == 0)
        std::exit(0);
    CHECK(wait(&status) > 0 && status == 0);
}

// A poll that finds nothing orders nothing.
void race()
{
    const Loop loop;
    std::atomic<int> turn{0};
    volatile int64_t unguarded = 0; // a word of its own, since few accesses to each are remembered
    const auto take_turn = [&](const End &end, int mine) {
        ibv_wc done;

        await_turn(turn, mine);
        for (int left = 100; left != 0; left--) {
            if (left == 50)
                unguarded = mine;
            CHECK(ibv_poll_cq(end.cq, 1, &done) == 0);
        }
        turn.store(mine + 1, std::memory_order_relaxed);
    };

    together([&] { take_turn(loop.near, 0); }, [&] { take_turn(loop.far, 1); });
}

// Sending bytes does not initialise them.
void uninitialised()
{
    const Loop loop;
    const Buffer source(loop.pd, 8000), target(loop.pd, 8000);

    loop.near.post(target.as_target(IBV_WR_RDMA_WRITE), whole(source.mr));
    loop.near.await();
    if (source.bytes[5000] == 1)
        std::puts("one");
}

void leak()
{
    const Loop loop;

    for (int left = rounds; left != 0; left--)
        CHECK(strdup("lost") != nullptr); // NOLINT(clang-analyzer-unix.Malloc)
}

} // namespace

int main(int count, char **arguments)
{
    const std::pair<std::string_view, void (*)()> habits[] = {
        {"from-a-thread", from_a_thread}, {"slow-reader", slow_reader},
        {"unmap-first", unmap_first},     {"completions", completions},
        {"one-sided", one_sided},         {"shared-qp", shared_qp},
        {"datagrams", datagrams},         {"connections", connections},
        {"leave-open", leave_open},       {"race", race},
        {"uninitialised", uninitialised}, {"leak", leak}};

    for (int index = 1; index < count; index++) {
        const auto *habit = std::find_if(std::begin(habits), std::end(habits),
                                         [&](const auto &each) { return each.first == arguments[index]; });

        CHECK(habit != std::end(habits));
        habit->second();
        std::printf("%s done\n", arguments[index]);
        std::fflush(stdout);
    }
}
