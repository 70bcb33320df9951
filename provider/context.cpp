// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/context.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "provider/command.h"

namespace zwarp {

int open_context(ibv_context *context)
{
    Context &ours = *static_cast<Context *>(context);
    zw_context_req driver_request{.abi_version = ZW_ABI_VERSION, .reserved = 0};
    zw_context_resp driver_response{};
    uint32_t vectors = 0;

    if (const int error = get_context(context, vectors, &driver_request, &driver_response)) {
        if (error == EOPNOTSUPP)
            (void)std::fprintf(
                stderr,
                "zwarp: cannot open %s: the loaded module and this provider come from different "
                "versions of zwarp. Install both from one version, and reload the module.\n",
                context->device->name);
        return error;
    }

    void *page = mmap(nullptr, sizeof(zw_busy_poll), PROT_READ, MAP_SHARED, driver_response.doorbell_fd, 0);

    if (page == MAP_FAILED) {
        const int error = errno;

        close(driver_response.doorbell_fd);
        return error;
    }
    // The library makes the descriptor for events itself.
    context->num_comp_vectors = static_cast<int>(vectors);
    ours.doorbell_fd = driver_response.doorbell_fd;
    ours.busy_poll = static_cast<zw_busy_poll *>(page);
    return 0;
}

void close_context(ibv_context *context)
{
    const Context &ours = *static_cast<Context *>(context);

    munmap(ours.busy_poll, sizeof(zw_busy_poll));
    close(ours.doorbell_fd);
}

// A failure is not the poster's to handle: its requests are in the ring and cannot
// be taken back. It means that the device has gone, which an event reports.
void ring_doorbell(const ibv_context *context, unsigned long doorbell, uint32_t number)
{
    ioctl(static_cast<const Context *>(context)->doorbell_fd, doorbell, static_cast<unsigned long>(number));
}

} // namespace zwarp
