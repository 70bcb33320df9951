/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_CM_QPN_PORT_H
#define ZWK_CM_QPN_PORT_H

#include "core/direct.h"
#include "kmod/udp/ud.h"

struct zwk_listener;
struct zwk_owner;

/* The bound socket that some of a device's QP numbers lead to. */
struct zwk_port {
	struct list_head node;
	struct zwk_device *device;
	struct socket *sock;
	struct zw_ports range;		/* as it was set when this was bound */
	int vrf;			/* likewise, the netdev's */
	u16 number;
	u32 users;

	/* TCP */
	atomic_t waiting;		/* QPs that wait for their peer */
	struct work_struct closer;
	struct mutex lock;		/* guards the next two */
	struct zwk_listener *listener;	/* while listening */
	struct list_head uppers;	/* the same number, on a RoCE link's upper interfaces */

	struct zwk_ud_port ud;
};

/* Returns a port with room for one more QP, whose workers are to run near @cpu. */
struct zwk_port *zwk_port_get(struct zwk_device *device, int type,
			      const struct zwk_owner *owner, int cpu);
void zwk_port_put(struct zwk_port *port);
u32 zwk_port_random_number(const struct zwk_port *port);

/* Binds the device's TCP ports on the interfaces that it serves now, and on no others. */
void zwk_ports_follow_gids(struct zwk_device *device);

/* Returns the port of that number on this interface, which listens until it is given back. */
struct zwk_port *zwk_port_listen(struct zwk_port *port, int ifindex);
/* Any context. */
void zwk_port_unlisten(struct zwk_port *port);

#endif
