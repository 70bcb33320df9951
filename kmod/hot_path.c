// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * All that a message passes through, as one translation unit. A small message meets a
 * hundred short functions, most of them with the socket locked; here the compiler can
 * inline them, across the core's interface to its host too.
 */
#include "kmod/hot_path.h"

#include "core/extension.c"
#include "core/mpa_rx.c"
#include "core/mpa_tx.c"
#include "core/mr.c"
#include "core/rdmap_requester.c"
#include "core/rdmap_responder.c"
#include "core/rdmap_rx.c"
#include "core/rdmap_tx.c"
#include "core/rdmap_wr.c"
#include "core/rq.c"
#include "core/sq.c"
#include "core/wire.c"
#include "core/wqe.c"
#include "kmod/device/stats.c"
#include "kmod/mem/keys.c"
#include "kmod/queue/cq.c"
#include "kmod/queue/wqe.c"
#include "kmod/sched/busy_poll.c"
#include "kmod/sched/coalesce.c"
#include "kmod/sched/progress.c"
#include "kmod/sched/sched.c"
#include "kmod/sched/wake.c"
#include "kmod/tcp/keepalive.c"
#include "kmod/tcp/rx.c"
#include "kmod/tcp/tx.c"
#include "kmod/tcp/zerocopy.c"
