// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <net/ipv6.h>
#include <net/l3mdev.h>
#include <rdma/ib_addr.h>

#include "kmod/mem/keys.h"
#include "kmod/net/route.h"
#include "kmod/qp.h"
#include "kmod/sched/progress.h"
#include "kmod/sched/wake.h"
#include "kmod/udp/ud.h"

#define BUDGET	64

static_assert(ZW_DATAGRAM_MAX <= PAGE_SIZE);

void zwk_vector_add_piece(struct zwk_vector *vector, const void *start, u32 len)
{
	vector->pieces[vector->count++] = (struct kvec) { (void *)start, len };
	vector->bytes += len;
}

void zwk_vector_init(struct zwk_vector *vector, u8 *header)
{
	vector->count = 0;
	vector->bytes = 0;
	zwk_vector_add_piece(vector, header, ZW_DATAGRAM_HEADER);
}

void zwk_vector_add(struct zwk_vector *vector, struct zw_cursor cursor, u32 len)
{
	while (len) {
		u64 addr;
		u32 left = zw_cursor_next(&cursor, len, &addr);

		for (len -= left; left;) {
			u32 piece = left;
			void *start = zwk_region_map(cursor.sge->mr, addr, &piece);

			zwk_vector_add_piece(vector, start, piece);
			addr += piece;
			left -= piece;
		}
	}
}

/* Room for the source address, the traffic class and the hop limit. */
struct controls {
	u8 bytes[CMSG_SPACE(sizeof(struct in6_pktinfo)) +
		 2 * CMSG_SPACE(sizeof(int))] __aligned(sizeof(long));
};

static void add_control(struct msghdr *msg, int level, int type, const void *data,
			size_t size)
{
	struct cmsghdr *control = msg->msg_control + msg->msg_controllen;

	*control = (struct cmsghdr) { CMSG_LEN(size), level, type };
	memcpy(CMSG_DATA(control), data, size);
	msg->msg_controllen += CMSG_SPACE(size);
}

/* Programs ask for one hop out of habit, so only multicast heeds the limit. */
static void steer(struct msghdr *msg, const struct in6_addr *source, int ifindex,
		  const struct zw_destination *to)
{
	bool multicast = to->qp_number == ZW_MULTICAST_QP;
	int class = to->traffic_class, hops = to->hop_limit ?: 1;

	if (ipv6_addr_v4mapped(source)) {
		struct in_pktinfo info = {
			.ipi_ifindex = ifindex,
			.ipi_spec_dst.s_addr = source->s6_addr32[3],
		};

		add_control(msg, SOL_IP, IP_PKTINFO, &info, sizeof(info));
		add_control(msg, SOL_IP, IP_TOS, &class, sizeof(class));
		if (multicast)
			add_control(msg, SOL_IP, IP_TTL, &hops, sizeof(hops));
	} else {
		struct in6_pktinfo info = {
			.ipi6_addr = *source,
			.ipi6_ifindex = ifindex,
		};

		add_control(msg, SOL_IPV6, IPV6_PKTINFO, &info, sizeof(info));
		add_control(msg, SOL_IPV6, IPV6_TCLASS, &class, sizeof(class));
		if (multicast)
			add_control(msg, SOL_IPV6, IPV6_HOPLIMIT, &hops, sizeof(hops));
	}
}

/* *@ifindex becomes the interface that the socket has to be told, or 0. */
static struct socket *socket_towards(struct zwk_qp *qp, const struct zwk_source *source,
				     const struct in6_addr *target, int *ifindex)
{
	struct sock *sk = qp->ud->rx.sock->sk;
	int theirs = zwk_route_within_host(sock_net(sk), source->ifindex, &source->address, target);
	int by = theirs ?: source->ifindex;

	*ifindex = ipv6_iface_scope_id(&source->address, source->ifindex);
	if (by == sk->sk_bound_dev_if)
		return qp->ud->rx.sock;
	if (!theirs)
		*ifindex = by;
	return qp->ud->local;
}

static int transmit(struct zwk_qp *qp, const struct zw_destination *to,
		    struct zwk_vector *vector, struct in6_addr *target)
{
	struct sockaddr_storage address;
	struct controls controls = {};
	struct msghdr msg = {
		.msg_name = &address,
		.msg_control = &controls,
		.msg_flags = MSG_DONTWAIT,
	};
	struct zwk_source source;
	struct socket *sock;
	int ifindex;

	if (!zwk_gid_source(qp->device, to->source_index, &source))
		return -EADDRNOTAVAIL;
	*target = zwk_address_of(zw_datagram_target(to, ipv6_addr_v4mapped(&source.address)));
	if (ipv6_addr_v4mapped(&source.address) != ipv6_addr_v4mapped(target))
		return -EAFNOSUPPORT;
	if (source.isatap)
		zw_datagram_from_isatap(to, vector->pieces[0].iov_base);

	zwk_sock_address(&address, target, zw_port_of(qp->ud->range, to->qp_number),
			 source.ifindex);
	msg.msg_namelen = rdma_addr_size_kss(&address);
	sock = socket_towards(qp, &source, target, &ifindex);
	steer(&msg, &source.address, ifindex, to);
	return zwk_route_check(qp->ud->rx.sock->sk, &source.address, &address) ?:
	       kernel_sendmsg(sock, &msg, vector->pieces, vector->count, vector->bytes);
}

bool zwk_ud_transmit(struct zwk_qp *qp, const struct zw_destination *to,
		     struct zwk_vector *vector)
{
	struct in6_addr target = {};
	int ret = transmit(qp, to, vector, &target);

	if (ret == -EAGAIN)
		return false;
	if (ret < 0) {
		ibdev_notice_ratelimited(qp->ib->device, "QP %u: cannot send to %pI6c: %pe%s\n",
					 qp->ib->qp_num, &to->gid, ERR_PTR(ret),
					 zwk_gid_advice(&target));
		zwk_history_error(qp, ZWK_UNSENT, ret);
		zwk_count(qp->device, ZW_DATAGRAMS_DROPPED, 1);
	} else {
		zwk_count(qp->device, ZW_TX_COPIED_BYTES, vector->bytes - ZW_DATAGRAM_HEADER);
	}
	return true;
}

static void start_datagram(struct zwk_qp *qp, const struct zw_request *req, u8 *header,
			   struct zwk_vector *vector)
{
	zw_datagram_encode(req, qp->ib->qp_num, qp->core.attr.qkey, header);
	zwk_vector_init(vector, header);
}

void zwk_ud_gather(struct zwk_qp *qp, const struct zw_request *req, u8 *header,
		   struct zwk_vector *vector)
{
	start_datagram(qp, req, header, vector);
	if (req->inline_data)
		zwk_vector_add_piece(vector, req->inline_data, req->length);
	else
		zwk_vector_add(vector, (struct zw_cursor) { req->sges, 0 }, req->length);
}

bool zwk_ud_send(struct zwk_qp *qp, bool (*send)(struct zwk_qp *qp, const struct zw_request *req))
{
	int budget;

	if (qp->core.attr.qp_state < ZW_QPS_RTS || qp->core.state != ZW_IDLE)
		return false;
	for (budget = BUDGET; budget; budget--) {
		const struct zw_request *req = zw_sq_head(&qp->core);

		if (req && req->length > ib_mtu_enum_to_int(zwk_device_mtu(qp->device))) {
			zw_sq_give_up(&qp->core, ZW_LOCAL_LENGTH_ERROR);
		} else if (req && !zw_datagram_may_leave(&qp->core, req)) {
			req = NULL;
		} else if (req) {
			if (!send(qp, req)) {
				zwk_wake_by(qp, jiffies + 1);
				return false;
			}
			zw_sq_skip(&qp->core);
		}
		zw_sq_retire(&qp->core);
		if (!req)
			return false;
	}
	return true;
}

static bool read_region(struct zw_cursor cursor, u8 *to, u32 len)
{
	while (len) {
		u64 addr;
		u32 piece = zw_cursor_next(&cursor, len, &addr);
		struct zw_mr *region = cursor.sge->mr;

		if (!zwk_region_enter(region, addr, piece, false))
			return false;
		for (u32 part; piece; piece -= part, len -= part, addr += part, to += part) {
			const void *from;

			part = piece;
			from = zwk_region_map(region, addr, &part);
			memcpy(to, from, part);
		}
		zwk_region_leave(region);
	}
	return true;
}

/* Sending may sleep, which no access to on-demand memory may. */
static bool send_copy(struct zwk_qp *qp, const struct zw_request *req, u8 *header,
		      struct zwk_vector *vector)
{
	u8 *copy = kmalloc(req->length, GFP_KERNEL_ACCOUNT);
	bool sent = false;

	if (copy && read_region((struct zw_cursor) { req->sges, 0 }, copy, req->length)) {
		start_datagram(qp, req, header, vector);
		zwk_vector_add_piece(vector, copy, req->length);
		sent = zwk_ud_transmit(qp, &req->destination, vector);
	}
	kfree(copy);
	return sent;
}

static bool send_one(struct zwk_qp *qp, const struct zw_request *req)
{
	u8 header[ZW_DATAGRAM_HEADER];
	struct zwk_vector vector;

	if (zw_sges_are_on_demand(req->sges, req->num_sge))
		return send_copy(qp, req, header, &vector);
	zwk_ud_gather(qp, req, header, &vector);
	return zwk_ud_transmit(qp, &req->destination, &vector);
}

static bool advance(struct zwk_qp *qp)
{
	zwk_udp_rx_store_backlog(qp);
	return zwk_ud_send(qp, send_one);
}

const struct zwk_transport zwk_ud_transport = {
	.advance = advance,
};

void zwk_ud_note_vlan(struct zwk_qp *qp, const struct zw_gid *gid, int ifindex)
{
	struct in6_addr address = zwk_address_of(*gid);
	struct zwk_source source;

	qp->wq.vlan = zwk_gid_find(qp->device, &address, ifindex, &source) ? source.vlan :
									     ZWK_NO_VLAN;
}

static int deliver_unicast(struct zwk_udp_rx *rx, const struct zw_datagram *datagram)
{
	struct zwk_qp *qp = zwk_qp_find(datagram->to.qp_number);
	struct in6_addr gid = zwk_address_of(datagram->to.gid);
	bool ours;

	if (!qp)
		return -ENOENT;
	ours = qp->ud && &qp->ud->rx == rx->base && zwk_gids_include(qp->device, &gid);
	if (ours)
		zwk_udp_rx_deliver(rx, qp, datagram);
	zwk_qp_put(qp);
	return ours ? 0 : -ENOENT;
}

static const struct zwk_udp_ops unicast_ops = {
	.deliver = deliver_unicast,
};

int zwk_ud_port_start(struct zwk_ud_port *port, struct zwk_device *device, struct socket *sock,
		      const struct zwk_udp_ops *ops, int cpu)
{
	struct zwk_owner owner = zwk_owner_of(sock);
	int err;

	port->local = zwk_device_socket(device, SOCK_DGRAM, l3mdev_master_ifindex(device->netdev),
					&owner);
	if (IS_ERR(port->local))
		return PTR_ERR(port->local);
	/* Nothing reads it. */
	sock_set_rcvbuf(port->local->sk, 0);
	err = zwk_udp_listen(&port->rx, device, sock, ops ?: &unicast_ops, cpu);
	if (err)
		zwk_ud_port_stop(port);
	return err;
}

void zwk_ud_port_stop(struct zwk_ud_port *port)
{
	zwk_udp_unlisten(&port->rx);
	zwk_sock_close(port->local);
}
