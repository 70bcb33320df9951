// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * All that a message passes through, as one translation unit. A small message meets a
 * hundred short functions, most of them with the socket locked; here the compiler can
 * inline them, across the core's interface to its host too.
 */
#include "data_path.h"

#include "../core/extension.c"
#include "../core/frame.c"
#include "../core/inbound.c"
#include "../core/region.c"
#include "../core/request.c"
#include "../core/responder.c"
#include "../core/response.c"
#include "../core/rq.c"
#include "../core/rx.c"
#include "../core/sq.c"
#include "../core/tx.c"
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
