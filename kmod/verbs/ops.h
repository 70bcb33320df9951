/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_VERBS_OPS_H
#define ZWK_VERBS_OPS_H

struct zwk_device;

/* For its kind of link. */
void zwk_ops_set(struct zwk_device *device);

#endif
