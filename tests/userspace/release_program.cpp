// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Built against one RELEASE of rdma-core, it uses what that has added since 44, and its vendors' libraries.
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <rdma/rdma_cma.h>
#include <rdma/rsocket.h>
#if RELEASE >= 57
#include <infiniband/hnsdv.h>
#endif

#include <cstring>
#include <initializer_list>

#include "loop.h"

namespace {

constexpr size_t size = 8192;
alignas(size) char source[size];

// Writes to the region at the address that its key gives it, and deregisters it.
void check_region(const Loop &loop, ibv_mr *mr, const void *bytes, uint64_t iova)
{
    static int filling;
    ibv_mr *from = ibv_reg_mr(loop.pd, source, size, 0);

    CHECK(mr != nullptr && mr->addr == bytes && mr->length == size && mr->pd == loop.pd);
    std::memset(source, ++filling, size);
    loop.near.post(request_for(IBV_WR_RDMA_WRITE, iova, mr->rkey), whole(from));
    loop.near.await();
    CHECK(std::memcmp(bytes, source, size) == 0);
    CHECK(ibv_dereg_mr(mr) == 0 && ibv_dereg_mr(from) == 0);
}

void check_region(const Loop &loop, ibv_mr *mr, const void *bytes)
{
    check_region(loop, mr, bytes, reinterpret_cast<uintptr_t>(bytes));
}

void vendors(const Loop &loop)
{
    mlx5dv_context mellanox{};
    mlx5dv_context_attr wishes{};
    efadv_device_attr amazon{};

    CHECK(!mlx5dv_is_supported(loop.context->device));
    CHECK(mlx5dv_query_device(loop.context, &mellanox) == EOPNOTSUPP);
    CHECK(mlx5dv_open_device(loop.context->device, &wishes) == nullptr);
    CHECK(efadv_query_device(loop.context, &amazon, sizeof(amazon)) == EOPNOTSUPP);
#if RELEASE >= 57
    CHECK(!hnsdv_is_supported(loop.context->device));
#endif
}

void refusals(const Loop &loop)
{
    ibv_ece ece{};

    CHECK(ibv_import_pd(loop.context, 0) == nullptr && errno == EOPNOTSUPP);
    CHECK(ibv_query_ece(loop.near.qp, &ece) == EOPNOTSUPP);
    CHECK(rsocket(AF_INET, SOCK_STREAM, 0) == -1 && errno == EOPNOTSUPP);
#if RELEASE >= 59
    ibv_dmah_init_attr hints{};

    CHECK(ibv_alloc_dmah(loop.context, &hints) == nullptr && errno == EOPNOTSUPP);
#endif
#if RELEASE >= 65
    ibv_comp_cntr_caps caps{};
    ibv_comp_cntr_init_attr counter{};

    CHECK(ibv_query_comp_cntr_caps(loop.context, &caps) == EOPNOTSUPP && caps.max_counters == 0);
    CHECK(ibv_create_comp_cntr(loop.context, &counter) == nullptr && errno == EOPNOTSUPP);
#endif
}

void queries(const Loop &loop)
{
    ibv_port_attr port;
    ibv_device_attr_ex device;

    std::memset(&port, 0xff, sizeof(port));
    CHECK(ibv_query_port(loop.context, 1, &port) == 0 && port.state == IBV_PORT_ACTIVE);
    CHECK(ibv_query_device_ex(loop.context, nullptr, &device) == 0 && device.phys_port_cnt_ex == 1);
#if RELEASE >= 57
    CHECK(port.active_speed_ex == 0);
    CHECK(std::strcmp(ibv_wr_opcode_str(IBV_WR_ATOMIC_WRITE), "atomic-write") == 0);
#endif
#if RELEASE >= 63
    uint64_t speed = 0;

    // One lane of 10 Gb/s.
    CHECK(port.active_width == 1 && port.active_speed == 4);
    CHECK(ibv_query_port_speed(loop.context, 1, &speed) == 0 && speed == 100);
    CHECK(ibv_query_port_speed(loop.context, 2, &speed) == EINVAL);
#endif
}

void regions(const Loop &loop)
{
    alignas(size) static char target[size];

    check_region(loop, ibv_reg_mr(loop.pd, target, size, all_access), target);
#if RELEASE >= 59
    ibv_mr_init_attr attr{};

    attr.length = size;
    attr.access = all_access;
    attr.addr = target;
    attr.iova = 4 * size;
    CHECK(ibv_reg_mr_ex(loop.pd, &attr) == nullptr && errno == EINVAL);
    attr.comp_mask = IBV_REG_MR_MASK_ADDR;
    check_region(loop, ibv_reg_mr_ex(loop.pd, &attr), target);
    attr.comp_mask |= IBV_REG_MR_MASK_IOVA;
    check_region(loop, ibv_reg_mr_ex(loop.pd, &attr), target, attr.iova);
    attr.comp_mask |= IBV_REG_MR_MASK_DMAH;
    CHECK(ibv_reg_mr_ex(loop.pd, &attr) == nullptr && errno == EOPNOTSUPP);
    attr.comp_mask = IBV_REG_MR_MASK_FD | IBV_REG_MR_MASK_FD_OFFSET | IBV_REG_MR_MASK_IOVA;
    CHECK(ibv_reg_mr_ex(loop.pd, &attr) == nullptr && errno == EOPNOTSUPP);
#endif
}

void buffers([[maybe_unused]] const Loop &loop)
{
#if RELEASE >= 64
    ibv_pd *other = ibv_alloc_pd(loop.context);
    ibv_mr_init_attr attr{};
    char *start = static_cast<char *>(ibv_alloc_buf(loop.pd, 2 * size, &attr.buf));

    CHECK(start != nullptr && reinterpret_cast<uintptr_t>(start) % 4096 == 0);
    check_region(loop, ibv_reg_buf_mr(loop.pd, attr.buf, start + size, size, all_access), start + size);
    CHECK(ibv_reg_buf_mr(loop.pd, attr.buf, start + size + 1, size, all_access) == nullptr &&
          errno == EINVAL);
    CHECK(ibv_reg_buf_mr(loop.pd, attr.buf, start - 1, size, all_access) == nullptr && errno == EINVAL);
    CHECK(ibv_reg_buf_mr(other, attr.buf, start, size, all_access) == nullptr && errno == EINVAL);
    attr.length = size;
    attr.access = all_access;
    attr.comp_mask = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_BUF;
    attr.addr = start;
    check_region(loop, ibv_reg_mr_ex(loop.pd, &attr), start);
#if RELEASE >= 65
    CHECK(ibv_export_buf_dmabuf_fd(attr.buf) == -1 && errno == ENODATA);
#endif
    ibv_free_buf(attr.buf);
    CHECK(ibv_alloc_buf(loop.pd, SIZE_MAX / 2, &attr.buf) == nullptr && errno == ENOMEM);
    CHECK(ibv_dealloc_pd(other) == 0);
#endif
}

void cm_calls(const Loop & /*loop*/)
{
#if RELEASE >= 60
    rdma_event_channel *channel = rdma_create_event_channel();
    rdma_cm_id *id = nullptr, *synchronous = nullptr;
    rdma_cm_event *event = nullptr;
    rdma_addrinfo *found = nullptr, hints{};

    CHECK(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP) == 0);
    CHECK(rdma_write_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0) == -1 && errno == EINVAL);
    CHECK(rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 5, UINT64_MAX - 1) == 0);
    CHECK(rdma_get_cm_event(channel, &event) == 0 && event->event == RDMA_CM_EVENT_USER);
    CHECK(event->id == id && event->status == 5 && event->param.arg == UINT64_MAX - 1);
    rdma_ack_cm_event(event);

    hints.ai_flags = RAI_SA;
    CHECK(rdma_resolve_addrinfo(id, nullptr, "service", &hints) == -1 && errno == EOPNOTSUPP);
    CHECK(rdma_query_addrinfo(id, &found) == -1 && errno == ENOENT);
    CHECK(rdma_resolve_addrinfo(id, "127.0.0.1", "7", nullptr) == 0);
    CHECK(rdma_resolve_addrinfo(id, "127.0.0.1", "8", nullptr) == -1 && errno == EBUSY);
    CHECK(rdma_get_cm_event(channel, &event) == 0 && event->event == RDMA_CM_EVENT_ADDRINFO_RESOLVED);
    rdma_ack_cm_event(event);
    CHECK(rdma_query_addrinfo(id, &found) == 0);
    CHECK(reinterpret_cast<sockaddr_in *>(found->ai_dst_addr)->sin_port == htons(7));
    rdma_freeaddrinfo(found);

    CHECK(rdma_create_id(nullptr, &synchronous, nullptr, RDMA_PS_TCP) == 0);
    CHECK(rdma_resolve_addrinfo(synchronous, "127.0.0.1", "7", nullptr) == 0);
    CHECK(synchronous->event->event == RDMA_CM_EVENT_ADDRINFO_RESOLVED);
    CHECK(rdma_destroy_id(synchronous) == 0 && rdma_destroy_id(id) == 0);
    rdma_destroy_event_channel(channel);
#endif
}

} // namespace

int main()
{
    // The vendors' constructors have run.
    CHECK(errno == 0);

    const Loop loop;

    for (const auto part : {vendors, refusals, queries, regions, buffers, cm_calls})
        part(loop);
    std::printf("%d done\n", RELEASE);
}
