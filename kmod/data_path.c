// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * All that a message passes through, as one translation unit. A small message meets a
 * hundred short functions, most of them with the socket locked; here the compiler can
 * inline them, across the core's interface to its host too.
 */
#include "data_path.h"

#include "../core/extension.c"
#include "../core/mpa_tx.c"
#include "../core/rdmap_rx.c"
#include "../core/mr.c"
#include "../core/rdmap_wr.c"
#include "../core/rdmap_responder.c"
#include "../core/rdmap_requester.c"
#include "../core/rq.c"
#include "../core/mpa_rx.c"
#include "../core/sq.c"
#include "../core/rdmap_tx.c"
#include "../core/wire.c"
#include "agenda.c"
#include "counters.c"
#include "cq.c"
#include "engine.c"
#include "input.c"
#include "loan.c"
#include "output.c"
#include "pace.c"
#include "pass.c"
#include "queues.c"
#include "receives.c"
#include "region.c"
#include "silence.c"
