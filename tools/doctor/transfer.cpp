// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The RDMA transfer between two doctors.
#include <endian.h>
#include <rdma/rdma_cma.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <vector>

#include "tools/doctor/protocol.h"
#include "tools/engines.h"

namespace zwarp::tools::doctor {
namespace {

constexpr const char *connecting = "connecting";
constexpr const char *connect_time = "milliseconds to connect: ";

// The private data of the answer, big-endian.
struct RemoteBuffer {
    uint64_t address;
    uint64_t key;
};

void expect(bool success, const char *call)
{
    if (!success)
        refuse(errno, text("%s: %s", call, strerror(errno)));
}

#define CALL(name, ...) expect(FUNCTION_IN(library_, name)(__VA_ARGS__) == 0, #name)

// Its calls are synchronous. The end of the process frees what it makes.
class Connection {
public:
    // librdmacm brings libibverbs with it, and the engine is both.
    explicit Connection(bool user_level)
        : library_(user_level ? prefix() + '/' + engine_path : "librdmacm.so.1")
    {
        CALL(rdma_create_id, nullptr, &id_, nullptr, RDMA_PS_TCP);
    }

    void listen(Address local)
    {
        CALL(rdma_bind_addr, id_, &local.any);
        CALL(rdma_listen, id_, 1);
    }

    void accept(const Address &caller)
    {
        rdma_cm_id *listener = id_;

        for (;;) {
            CALL(rdma_get_request, listener, &id_);
            if (Address(rdma_get_peer_addr(id_)).has_host(caller.host()))
                break;
            CALL(rdma_reject, id_, nullptr, 0);
        }
        dprintf(STDOUT_FILENO, "%s\n", transfer_called);
        prepare(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);

        const RemoteBuffer offer{htobe64(reinterpret_cast<uintptr_t>(buffer_.data())), htobe64(mr_->rkey)};

        param_.private_data = &offer;
        param_.private_data_len = sizeof(offer);
        CALL(rdma_accept, id_, &param_);
        param_.private_data = nullptr;
    }

    void connect(Address local, Address remote)
    {
        constexpr int milliseconds = 60000; // the parent's limit comes first

        CALL(rdma_resolve_addr, id_, &local.any, &remote.any, milliseconds);
        CALL(rdma_resolve_route, id_, milliseconds);
        // iWARP places a Read's data as it does a Write's.
        prepare(IBV_ACCESS_REMOTE_WRITE);
        timed_connect();
        require(id_->event != nullptr && id_->event->param.conn.private_data_len >= sizeof(remote_), EPROTO,
                "the other end offered no buffer");
        std::memcpy(&remote_, id_->event->param.conn.private_data, sizeof(remote_));
    }

    void transfer(ibv_wr_opcode opcode)
    {
        ibv_sge piece{reinterpret_cast<uintptr_t>(buffer_.data()), transfer_size, mr_->lkey};
        ibv_send_wr request{}, *refused = nullptr;
        ibv_wc completion{};
        int count = 0;

        request.sg_list = &piece;
        request.num_sge = 1;
        request.opcode = opcode;
        request.send_flags = IBV_SEND_SIGNALED;
        request.wr.rdma = {be64toh(remote_.address), static_cast<uint32_t>(be64toh(remote_.key))};
        errno = ibv_post_send(id_->qp, &request, &refused);
        expect(errno == 0, "ibv_post_send");
        while ((count = ibv_poll_cq(id_->send_cq, 1, &completion)) == 0)
            usleep(1000);
        expect(count > 0, "ibv_poll_cq");
        if (completion.status != IBV_WC_SUCCESS)
            refuse(EIO, text("the %s failed: %s", opcode == IBV_WR_RDMA_READ ? "Read" : "Write",
                             FUNCTION_IN(library_, ibv_wc_status_str)(completion.status)));
    }

    std::vector<char> &buffer() { return buffer_; }

private:
    void timed_connect()
    {
        using namespace std::chrono;
        const auto start = steady_clock::now();

        dprintf(STDOUT_FILENO, "%s\n", connecting);
        CALL(rdma_connect, id_, &param_);
        dprintf(STDOUT_FILENO, "%s%u\n", connect_time,
                static_cast<unsigned>(duration_cast<milliseconds>(steady_clock::now() - start).count()));
    }

    void prepare(int access)
    {
        ibv_qp_init_attr attr{};

        attr.cap = {1, 1, 1, 1, 0};
        attr.qp_type = IBV_QPT_RC;
        CALL(rdma_create_qp, id_, nullptr, &attr);
        mr_ = FUNCTION_IN(library_, ibv_reg_mr)(id_->qp->pd, buffer_.data(), buffer_.size(),
                                                IBV_ACCESS_LOCAL_WRITE | access);
        expect(mr_ != nullptr, "ibv_reg_mr");
        param_.responder_resources = param_.initiator_depth = 1;
        param_.retry_count = 7;
    }

    Library library_;
    std::vector<char> buffer_ = std::vector<char>(transfer_size);
    rdma_cm_id *id_ = nullptr;
    ibv_mr *mr_ = nullptr;
    rdma_conn_param param_{};
    RemoteBuffer remote_{};
};

} // namespace

void serve_buffer(bool user_level, const Address &local, const Address &caller)
{
    Connection connection(user_level);

    connection.listen(local);
    dprintf(STDOUT_FILENO, "%s\n", transfer_ready);
    connection.accept(caller);
    for (;;)
        pause();
}

void write_and_read(bool user_level, const Address &local, const Address &remote)
{
    Connection connection(user_level);
    std::vector<char> &buffer = connection.buffer();

    expect(getrandom(buffer.data(), buffer.size(), 0) == std::ssize(buffer), "getrandom");

    const std::vector<char> sent = buffer;

    connection.connect(local, remote);
    connection.transfer(IBV_WR_RDMA_WRITE);
    std::memset(buffer.data(), 0, buffer.size());
    connection.transfer(IBV_WR_RDMA_READ);
    require(buffer == sent, EIO, "the bytes that were read back differ from those written");
}

unsigned take_connect_time(Words &output)
{
    const auto line =
        std::ranges::find_if(output, [](const std::string &each) { return each.starts_with(connect_time); });

    if (line == output.end())
        return 0;

    const auto milliseconds = static_cast<unsigned>(number_in(split(*line).back()));

    output.erase(line);
    return milliseconds;
}

bool take_unanswered_connect(Outcome &outcome)
{
    const auto line = std::ranges::find(outcome.output, connecting);

    if (line == outcome.output.end())
        return false;

    const auto next = outcome.output.erase(line);

    return next != outcome.output.end() && !next->starts_with(connect_time) &&
           (outcome.timed_out || next->ends_with(strerror(ETIMEDOUT)));
}

} // namespace zwarp::tools::doctor
