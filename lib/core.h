// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The protocol core, for C++.
#pragma once

#include <zw_platform.h>

extern "C" {
#include "core/backoff.h"
#include "core/caps.h"
#include "core/crc32c.h"
#include "core/gid.h"
#include "core/keepalive.h"
#include "core/qp_state.h"
#include "core/srq.h"
#include "core/ud.h"
#include "core/waits.h"
#include "core/wqe.h"
}
