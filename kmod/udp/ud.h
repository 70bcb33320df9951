/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* UD QPs. */
#ifndef ZWK_UDP_UD_H
#define ZWK_UDP_UD_H

#include <linux/uio.h>
#include <rdma/ib_verbs.h>

#include "core/direct.h"
#include "kmod/udp/uppers.h"

/* What the UD QPs on one port share. */
struct zwk_ud_port {
	struct zwk_udp_rx rx;
	struct socket *local;	/* sends by other interfaces, and to the host's own */
	struct zw_ports range;
};

/* A header and its payload, of which each SGE may cross a page's edge. */
struct zwk_vector {
	struct kvec pieces[1 + 2 * ZW_MAX_SGE];
	u32 count;
	u32 bytes;
};

void zwk_vector_init(struct zwk_vector *vector, u8 *header);
void zwk_vector_add_piece(struct zwk_vector *vector, const void *start, u32 len);
void zwk_vector_add(struct zwk_vector *vector, struct zw_cursor cursor, u32 len);

/* Starts @vector with @header, and adds the request's payload. */
void zwk_ud_gather(struct zwk_qp *qp, const struct zw_request *req, u8 *header,
		   struct zwk_vector *vector);
/* Returns false if it is to be tried again later. A failure is counted and logged. */
bool zwk_ud_transmit(struct zwk_qp *qp, const struct zw_destination *to,
		     struct zwk_vector *vector);
/* A transport's advance. @send returns as zwk_ud_transmit() does. */
bool zwk_ud_send(struct zwk_qp *qp, bool (*send)(struct zwk_qp *qp, const struct zw_request *req));
/* Before a ULP's receive completes: it is told the VLAN of the GID that was addressed. */
void zwk_ud_note_vlan(struct zwk_qp *qp, const struct zw_gid *gid, int ifindex);

/* @sock is bound, and stays the caller's. @ops is NULL but for QP1. */
int zwk_ud_port_start(struct zwk_ud_port *port, struct zwk_device *device, struct socket *sock,
		      const struct zwk_udp_ops *ops, int cpu);
void zwk_ud_port_stop(struct zwk_ud_port *port);

extern const struct zwk_transport zwk_ud_transport;

#endif
