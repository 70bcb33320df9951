/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_UDP_UPPERS_H
#define ZWK_UDP_UPPERS_H

#include "kmod/udp/rx.h"

/*
 * As zwk_udp_rx_start() and its end, on every interface that the device serves. If that fails on
 * one, it says why, and listens on the others.
 */
int zwk_udp_listen(struct zwk_udp_rx *base, struct zwk_device *device, struct socket *sock,
		   const struct zwk_udp_ops *ops, int cpu);
void zwk_udp_unlisten(struct zwk_udp_rx *base);
void zwk_udp_follow_gids(struct zwk_device *device);

#endif
