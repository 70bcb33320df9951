/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* UD QPs and their address handles. */
#ifndef ZWK_DATAGRAMS_H
#define ZWK_DATAGRAMS_H

#include <linux/uio.h>
#include <rdma/ib_verbs.h>

#include "inbox.h"

/* The address itself travels in each request. */
struct zwk_ah {
	struct ib_ah ib;
};

/* A header and its payload, of which each span may cross a page's edge. */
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

/* With the engine locked. Returns whether there is more to do at once. */
bool zwk_datagrams_send(struct zwk_qp *qp);
zwk_inbox_handler zwk_datagram_unicast;

#endif
