// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The client Writes a pattern into the server's memory, Reads it back, and Sends word that it is
// done. Both ends check the data. Nothing here is particular to zwarp:
//
//   g++ -std=c++20 -o write_read write_read.cpp -lrdmacm -libverbs
#include <endian.h>
#include <rdma/rdma_verbs.h>

#include <cstring>
#include <iostream>
#include <memory>
#include <numeric>
#include <system_error>
#include <vector>

namespace {

using Words = std::vector<uint32_t>;
using Endpoint = std::unique_ptr<rdma_cm_id, decltype(&rdma_destroy_ep)>;
using Region = std::unique_ptr<ibv_mr, decltype(&rdma_dereg_mr)>;

constexpr uint32_t size = 1 << 20;

// Where the server's memory is, in network byte order. It travels with the server's acceptance.
struct Offer {
    uint64_t address;
    uint64_t key;
};

void check(bool succeeded, const char *call)
{
    if (!succeeded)
        throw std::system_error(errno, std::generic_category(), call);
}

Words pattern()
{
    Words words(size / sizeof(uint32_t));

    std::iota(words.begin(), words.end(), 1);
    return words;
}

// Finds the device that has, or reaches, the address. Each connection gets a QP and its CQs.
Endpoint make_endpoint(const char *address, const char *port, int flags)
{
    rdma_addrinfo hints{}, *found = nullptr;
    ibv_qp_init_attr queues{};
    rdma_cm_id *id = nullptr;

    hints.ai_flags = flags;
    hints.ai_port_space = RDMA_PS_TCP;
    if (rdma_getaddrinfo(address, port, &hints, &found) != 0)
        throw std::runtime_error(std::string("cannot resolve ") + address + " port " + port);

    const std::unique_ptr<rdma_addrinfo, decltype(&rdma_freeaddrinfo)> owner(found, rdma_freeaddrinfo);

    queues.cap = {
        .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 0};
    queues.sq_sig_all = 1; // every request gives a completion
    check(rdma_create_ep(&id, found, nullptr, &queues) == 0, "rdma_create_ep");
    return {id, rdma_destroy_ep};
}

// A device touches only registered memory, and only in the ways that are allowed here.
Region register_memory(const Endpoint &id, Words &words, unsigned access)
{
    Region region(ibv_reg_mr(id->pd, words.data(), size, access), rdma_dereg_mr);

    check(region != nullptr, "ibv_reg_mr");
    return region;
}

// Sleeps until the CQ has a completion. The request's memory is then the program's again.
void await(int (*get_completion)(rdma_cm_id *, ibv_wc *), const Endpoint &id)
{
    ibv_wc completion{};

    check(get_completion(id.get(), &completion) == 1, "waiting for a completion");
    if (completion.status != IBV_WC_SUCCESS)
        throw std::runtime_error(ibv_wc_status_str(completion.status));
}

void transfer(const Endpoint &id, ibv_wr_opcode opcode, const Region &local, uint32_t length, Offer remote)
{
    ibv_sge piece{reinterpret_cast<uintptr_t>(local->addr), length, local->lkey};
    ibv_send_wr request{}, *refused = nullptr;

    request.opcode = opcode;
    request.sg_list = &piece;
    request.num_sge = 1;
    request.wr.rdma = {be64toh(remote.address), static_cast<uint32_t>(be64toh(remote.key))};
    errno = ibv_post_send(id->qp, &request, &refused);
    check(errno == 0, "ibv_post_send");
    await(rdma_get_send_comp, id);
}

void serve(const char *address, const char *port)
{
    const Endpoint listener = make_endpoint(address, port, RAI_PASSIVE);
    rdma_cm_id *caller = nullptr;

    check(rdma_listen(listener.get(), 1) == 0, "rdma_listen");
    check(rdma_get_request(listener.get(), &caller) == 0, "rdma_get_request");

    const Endpoint id(caller, rdma_destroy_ep);
    Words memory(size / sizeof(uint32_t));
    const Region region = register_memory(
        id, memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    const Offer offer{htobe64(reinterpret_cast<uintptr_t>(memory.data())), htobe64(region->rkey)};
    rdma_conn_param terms{};

    terms.private_data = &offer;
    terms.private_data_len = sizeof(offer);
    terms.responder_resources = 1; // Reads that the client may have under way
    check(rdma_post_recvv(caller, nullptr, nullptr, 0) == 0, "rdma_post_recvv");
    check(rdma_accept(caller, &terms) == 0, "rdma_accept");

    // The Write and the Read need nothing from this program. Only the Send, behind them, shows here.
    await(rdma_get_recv_comp, id);
    if (memory != pattern())
        throw std::runtime_error("the client's data is wrong");
    std::cout << "server: found the client's " << size << " bytes in my memory\n";
}

void call(const char *address, const char *port)
{
    const Endpoint id = make_endpoint(address, port, 0);
    Words written = pattern(), read(written.size());
    const Region source = register_memory(id, written, 0);
    // On iWARP, the answer to a Read arrives as a Write does, so adapters ask for that right too.
    const Region sink = register_memory(id, read, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    Offer offer{};

    check(rdma_connect(id.get(), nullptr) == 0, "rdma_connect");
    if (id->event->param.conn.private_data_len < sizeof(offer))
        throw std::runtime_error("the server offers no memory");
    std::memcpy(&offer, id->event->param.conn.private_data, sizeof(offer));

    transfer(id, IBV_WR_RDMA_WRITE, source, size, offer);
    transfer(id, IBV_WR_RDMA_READ, sink, size, offer);
    transfer(id, IBV_WR_SEND, source, 0, {});
    if (read != written)
        throw std::runtime_error("the data that came back is wrong");
    std::cout << "client: wrote " << size << " bytes and read the same back\n";
    rdma_disconnect(id.get());
}

} // namespace

int main(int argc, char **argv)
{
    const std::string_view role = argc == 4 ? argv[1] : "";

    try {
        if (role != "server" && role != "client")
            throw std::runtime_error("give server or client, then the server's address and port");
        (role == "server" ? serve : call)(argv[2], argv[3]);
    } catch (const std::exception &error) {
        std::cerr << "write_read: " << error.what() << '\n';
        return 1;
    }
}
