/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_BASE_PARAMS_H
#define ZWK_BASE_PARAMS_H

#include "core/keepalive.h"
#include "core/direct.h"

/* Fills in what the module's parameters decide for a new connection. */
void zwk_params(struct zw_mpa_params *params);
/* In seconds; 0 if there is no limit. */
u32 zwk_param_peer_timeout(void);
struct zw_ports zwk_param_ports(void);

#endif
