// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Preloaded, this gives a program UCX's memory hooks, as a registration cache would.
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include <ucm/api/ucm.h>

namespace {

std::atomic<unsigned> unmappings;

[[gnu::constructor]] void install()
{
    const auto count = [](ucm_event_type_t, ucm_event_t *, void *) { unmappings++; };

    // UCX tries each kind of call, and fails if it does not hear of one.
    if (ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, count, nullptr) != UCS_OK)
        std::abort();
    unmappings = 0;
}

[[gnu::destructor]] void report()
{
    std::printf("UCX saw %u unmappings\n", unmappings.load());
}

} // namespace
