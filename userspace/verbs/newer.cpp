// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The calls that rdma-core has gained since 44, and that need nothing new of a device.
//
// The headers at hand may or may not declare them. So they have names and types of our own here,
// and get their real names as symbols.
#include <cstdlib>
#include <memory>

#include "userspace/mem/mr.h"

namespace zwarp::user {

// struct ibv_buf, which is opaque.
struct Buffer {
    ibv_pd *pd;
    size_t size;
    std::unique_ptr<void, void (*)(void *)> memory;
};

constexpr uint64_t has_iova = 1, has_address = 2, has_fd = 4, has_fd_offset = 8, has_buffer = 32;

// struct ibv_mr_init_attr. It has grown, so a member exists only if the mask names it.
struct MrInitAttr {
    size_t length;
    int access;
    uint64_t mask;
    uint64_t iova;
    void *address;
    int fd;
    uint64_t fd_offset;
    void *dma_handle;
    Buffer *buffer;
};

ibv_mr *reg_mr_ex(ibv_pd *pd, const MrInitAttr *attr) asm("ibv_reg_mr_ex");
void *alloc_buf(ibv_pd *pd, size_t size, Buffer **buffer) asm("ibv_alloc_buf");
void free_buf(Buffer *buffer) asm("ibv_free_buf");
ibv_mr *reg_buf_mr(ibv_pd *pd, Buffer *buffer, void *address, size_t length,
                   int access) asm("ibv_reg_buf_mr");
int export_buf_dmabuf_fd(Buffer *buffer) asm("ibv_export_buf_dmabuf_fd");
int query_port_speed(ibv_context *context, uint32_t port, uint64_t *speed) asm("ibv_query_port_speed");
const char *wr_opcode_str(unsigned opcode) asm("ibv_wr_opcode_str");

namespace {

void check_request(const ibv_pd *pd, const MrInitAttr &attr)
{
    constexpr uint64_t dmabuf = has_fd | has_fd_offset | has_iova;

    require((attr.mask & ~(dmabuf | has_address | has_buffer)) == 0 && attr.mask != dmabuf, EOPNOTSUPP);
    require((attr.mask & (has_address | has_fd | has_fd_offset)) == has_address, EINVAL);
    if ((attr.mask & has_buffer) == 0)
        return;
    require(attr.buffer != nullptr && attr.buffer->pd == pd, EINVAL, "the buffer is not this PD's");

    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(attr.address) - reinterpret_cast<uintptr_t>(attr.buffer->memory.get());

    require(offset <= attr.buffer->size && attr.length <= attr.buffer->size - offset, EINVAL,
            "the region is not within its buffer");
}

} // namespace

ibv_mr *reg_mr_ex(ibv_pd *pd, const MrInitAttr *attr)
{
    if (error_of([&] { check_request(pd, *attr); }) != 0)
        return nullptr;

    const bool is_moved = (attr->mask & has_iova) != 0;

    return ibv_reg_mr_iova2(pd, attr->address, attr->length,
                            is_moved ? attr->iova : reinterpret_cast<uintptr_t>(attr->address), attr->access);
}

void *alloc_buf(ibv_pd *pd, size_t size, Buffer **buffer)
{
    return made_by([&] {
        void *memory = nullptr;

        require(posix_memalign(&memory, getpagesize(), size) == 0, ENOMEM);

        Buffer made{pd, size, {memory, free}};

        *buffer = new Buffer(std::move(made));
        return memory;
    });
}

void free_buf(Buffer *buffer)
{
    delete buffer;
}

ibv_mr *reg_buf_mr(ibv_pd *pd, Buffer *buffer, void *address, size_t length, int access)
{
    MrInitAttr attr{};

    attr.length = length;
    attr.access = access;
    attr.mask = has_address | has_buffer;
    attr.address = address;
    attr.buffer = buffer;
    return reg_mr_ex(pd, &attr);
}

// No buffer is a dma-buf.
int export_buf_dmabuf_fd(Buffer * /*buffer*/)
{
    errno = ENODATA;
    return -1;
}

// In units of 100 Mb/s: the one lane of QDR that ibv_query_port() gives.
int query_port_speed(ibv_context * /*context*/, uint32_t port, uint64_t *speed)
{
    return error_of([&] {
        require(port == 1, EINVAL);
        *speed = 100;
    });
}

const char *wr_opcode_str(unsigned opcode)
{
    static constexpr std::array names{"rdma-write",
                                      "rdma-write-with-imm",
                                      "send",
                                      "send-with-imm",
                                      "rdma-read",
                                      "atomic-cmp-and-swp",
                                      "atomic-fetch-and-add",
                                      "local-inv",
                                      "bind-mw",
                                      "send-with-inv",
                                      "tso",
                                      "driver1",
                                      "unknown",
                                      "unknown",
                                      "flush",
                                      "atomic-write"};

    return opcode < names.size() ? names[opcode] : "unknown";
}

} // namespace zwarp::user
