// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/mapping.h"

#include <sys/mman.h>

#include <cerrno>

namespace zwarp {

Mapping::~Mapping()
{
    unmap();
}

void Mapping::unmap()
{
    if (memory_ != nullptr)
        munmap(memory_, info_.mmap_length);
}

int Mapping::map(const ibv_context *context, const zw_ring_info &info, size_t entry_size)
{
    if (!Ring::holds(info, entry_size))
        return EPROTO;

    void *memory = mmap(nullptr, info.mmap_length, PROT_READ | PROT_WRITE, MAP_SHARED, context->cmd_fd,
                        static_cast<off_t>(info.mmap_offset));
    if (memory == MAP_FAILED)
        return errno;

    unmap();
    memory_ = memory;
    info_ = info;
    return 0;
}

} // namespace zwarp
