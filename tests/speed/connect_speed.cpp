// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Times the set-up of many rdma_cm connections. The server echoes a message on each. That can be
// timed too, since a driver may leave part of its work until after RDMA_CM_EVENT_ESTABLISHED.
//
//   connect_speed ADDRESS PORT COUNT                              the server
//   connect_speed ADDRESS PORT COUNT AT_ONCE established|echoed   the client
//
// Each prints the seconds that it took: the server from its first request until all were established.
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr int patience_ms = 120'000;

void check(bool success, const char *call)
{
    if (!success)
        throw std::system_error(errno, std::generic_category(), call);
}

void require(bool condition, const std::string &complaint)
{
    if (!condition)
        throw std::runtime_error(complaint);
}

void print_time_since(Clock::time_point start)
{
    std::printf("%f\n", std::chrono::duration<double>(Clock::now() - start).count());
}

// The end of the process frees what it makes.
class End {
public:
    End(sockaddr *server, size_t count) : server_(server), slots_(count)
    {
        check(events_ != nullptr, "rdma_create_event_channel");
    }

    void serve()
    {
        rdma_cm_id *listener = make_id();

        is_server_ = true;
        check(rdma_bind_addr(listener, server_) == 0, "rdma_bind_addr");
        check(rdma_listen(listener, static_cast<int>(slots_.size())) == 0, "rdma_listen");
        advance();

        const auto start = Clock::now();

        while (established_ < slots_.size() && !has_peer_left_)
            advance();
        print_time_since(start);
        while (!has_peer_left_)
            advance();
        require(done_ == slots_.size(), "the client left early");
    }

    void call(size_t at_once, bool times_echo)
    {
        const size_t &finished = times_echo ? done_ : established_;
        const auto start = Clock::now();

        sends_at_once_ = times_echo;
        for (size_t begun = 0; finished < slots_.size(); advance()) {
            for (; begun < slots_.size() && begun - finished < at_once; begun++)
                check(rdma_resolve_addr(make_id(), nullptr, server_, patience_ms) == 0, "rdma_resolve_addr");
            require(!has_peer_left_, "the server left early");
        }
        print_time_since(start);
        for (size_t next = done_; done_ < slots_.size(); advance()) {
            // One at a time, so as not to hold up the server's last events.
            if (next == done_)
                send(slots_.at(next++), slots_.at(done_).qp->qp_num);
            require(!has_peer_left_, "the server left early");
        }
    }

private:
    struct Slot {
        ibv_qp *qp;
        uint64_t sent, received;
    };

    [[nodiscard]] rdma_cm_id *make_id() const
    {
        rdma_cm_id *id = nullptr;

        check(rdma_create_id(events_, &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
        return id;
    }

    void advance()
    {
        std::array<pollfd, 2> waits{
            {{events_->fd, POLLIN, 0}, {cq_ != nullptr ? cq_->channel->fd : -1, POLLIN, 0}}};

        require(poll(waits.data(), waits.size(), patience_ms) > 0,
                "stalled after " + std::to_string(done_) + " connections");
        if (waits[1].revents != 0)
            take_completions();
        if (waits[0].revents != 0)
            take_event();
    }

    void take_event()
    {
        rdma_cm_event *event = nullptr;
        rdma_conn_param param{};

        param.retry_count = param.rnr_retry_count = 7;
        check(rdma_get_cm_event(events_, &event) == 0, "rdma_get_cm_event");
        switch (event->event) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            check(rdma_resolve_route(event->id, patience_ms) == 0, "rdma_resolve_route");
            break;
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            add_qp(event->id);
            check(rdma_connect(event->id, &param) == 0, "rdma_connect");
            break;
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            add_qp(event->id);
            check(rdma_accept(event->id, &param) == 0, "rdma_accept");
            break;
        case RDMA_CM_EVENT_ESTABLISHED:
            established_++;
            if (sends_at_once_)
                send(*static_cast<Slot *>(event->id->context), event->id->qp->qp_num);
            break;
        default:
            require(event->event == RDMA_CM_EVENT_DISCONNECTED,
                    rdma_event_str(event->event) + (", status " + std::to_string(event->status)));
            has_peer_left_ = true;
        }
        rdma_ack_cm_event(event);
    }

    void open(ibv_context *context)
    {
        ibv_comp_channel *channel = ibv_create_comp_channel(context);
        ibv_pd *pd = ibv_alloc_pd(context);

        check(channel != nullptr && pd != nullptr, "opening the device");
        cq_ = ibv_create_cq(context, static_cast<int>(2 * slots_.size()), nullptr, channel, 0);
        check(cq_ != nullptr && ibv_req_notify_cq(cq_, 0) == 0, "ibv_create_cq");
        mr_ = ibv_reg_mr(pd, slots_.data(), slots_.size() * sizeof(Slot), IBV_ACCESS_LOCAL_WRITE);
        check(mr_ != nullptr, "ibv_reg_mr");
    }

    [[nodiscard]] ibv_sge piece_of(const uint64_t &word) const
    {
        return {reinterpret_cast<uintptr_t>(&word), sizeof(word), mr_->lkey};
    }

    void add_qp(rdma_cm_id *id)
    {
        if (cq_ == nullptr)
            open(id->verbs);

        Slot &slot = slots_.at(qps_);
        ibv_sge piece = piece_of(slot.received);
        ibv_recv_wr request{qps_++, nullptr, &piece, 1}, *refused = nullptr;
        ibv_qp_init_attr attr{nullptr, cq_, cq_, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};

        check(rdma_create_qp(id, mr_->pd, &attr) == 0, "rdma_create_qp");
        id->context = &slot;
        slot.qp = id->qp;
        errno = ibv_post_recv(slot.qp, &request, &refused);
        check(errno == 0, "ibv_post_recv");
    }

    void send(Slot &slot, uint64_t message) const
    {
        ibv_sge piece = piece_of(slot.sent);
        ibv_send_wr request{}, *refused = nullptr;

        slot.sent = message;
        request.sg_list = &piece;
        request.num_sge = 1;
        request.opcode = IBV_WR_SEND;
        errno = ibv_post_send(slot.qp, &request, &refused);
        check(errno == 0, "ibv_post_send");
    }

    void take_completions()
    {
        ibv_cq *raised = nullptr;
        void *context = nullptr;

        check(ibv_get_cq_event(cq_->channel, &raised, &context) == 0, "ibv_get_cq_event");
        ibv_ack_cq_events(raised, 1);
        check(ibv_req_notify_cq(cq_, 0) == 0, "ibv_req_notify_cq");
        for (ibv_wc completion{}; done_ < slots_.size() && ibv_poll_cq(cq_, 1, &completion) == 1; done_++) {
            Slot &slot = slots_.at(completion.wr_id);

            require(completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
            if (is_server_)
                send(slot, slot.received);
            require(slot.received == slot.sent, "a message came back changed");
        }
    }

    sockaddr *server_;
    std::vector<Slot> slots_;
    rdma_event_channel *events_ = rdma_create_event_channel();
    ibv_cq *cq_ = nullptr;
    ibv_mr *mr_ = nullptr;
    size_t qps_ = 0, established_ = 0, done_ = 0;
    bool is_server_ = false, sends_at_once_ = false, has_peer_left_ = false;
};

void run(const std::vector<std::string> &words)
{
    addrinfo *server = nullptr;

    require(words.size() == 3 || (words.size() == 5 && (words[4] == "established" || words[4] == "echoed")),
            "usage: connect_speed ADDRESS PORT COUNT [AT_ONCE established|echoed]");
    require(getaddrinfo(words[0].c_str(), words[1].c_str(), nullptr, &server) == 0, "no such address");

    End end(server->ai_addr, std::stoul(words[2]));

    if (words.size() == 3)
        end.serve();
    else
        end.call(std::stoul(words[3]), words[4] == "echoed");
}

} // namespace

int main(int argc, char **argv)
try {
    run({argv + 1, argv + argc});
    return EXIT_SUCCESS;
} catch (const std::exception &error) {
    std::fprintf(stderr, "connect_speed: %s\n", error.what());
    return EXIT_FAILURE;
}
