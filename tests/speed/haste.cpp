// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Preloaded into perftest, to shorten its set-up. It calls neither function during a run.
#include <cstdint>

// ib_write_bw, alone among the tools, sleeps for a second once it has reached its peer.
extern "C" unsigned sleep(unsigned /*seconds*/)
{
    return 0;
}

// It fills its buffers with one call a byte. Emulated, the C library's takes seconds for 640 QPs.
extern "C" int rand()
{
    static uint32_t state;

    state = state * 1664525 + 1013904223;
    return static_cast<int>(state >> 16);
}
