/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* UD QPs and their address handles. */
#ifndef ZWK_UDP_UD_H
#define ZWK_UDP_UD_H

#include <linux/uio.h>
#include <rdma/ib_verbs.h>

#include "core/direct.h"
#include "kmod/udp/rx.h"

/* What the UD QPs on one port share. */
struct zwk_ud_port {
	struct zwk_udp_rx rx;
	struct socket *local;	/* sends to the host's other interfaces */
	struct zw_ports range;
};

/* The address itself travels in each request. */
struct zwk_ah {
	struct ib_ah ib;
};

/* A header and its payload, of which each SGE may cross a page's edge. */
struct zwk_vector {
	struct kvec pieces[1 + 2 * ZW_MAX_SGE];
	u32 count;
	u32 bytes;
};

void zwk_vector_init(struct zwk_vector *vector, u8 *header);
void zwk_vector_add(struct zwk_vector *vector, struct zw_cursor cursor, u32 len);

int zwk_create_ah(struct ib_ah *ibah, struct rdma_ah_init_attr *init,
		  struct ib_udata *udata);
int zwk_destroy_ah(struct ib_ah *ibah, u32 flags);

/* @sock is bound, and stays the caller's. */
void zwk_ud_port_start(struct zwk_ud_port *port, struct zwk_device *device, struct socket *sock);

extern const struct zwk_transport zwk_ud_transport;

#endif
