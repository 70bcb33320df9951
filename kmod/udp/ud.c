// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <net/ipv6.h>
#include <rdma/ib_addr.h>

#include "kmod/mem/keys.h"
#include "kmod/net/route.h"
#include "kmod/qp.h"
#include "kmod/sched/progress.h"
#include "kmod/sched/wake.h"
#include "kmod/udp/ud.h"

#define BUDGET	64

static_assert(ZW_DATAGRAM_MAX <= PAGE_SIZE);

int zwk_create_ah(struct ib_ah *ibah, struct rdma_ah_init_attr *init,
		  struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(ibah->device);
	struct in6_addr local, remote;

	return zwk_check_udata(&device->ib, udata, 0) ?:
	       zwk_resolve_path(device, init->ah_attr, true, &local, &remote) ?:
	       zwk_device_charge(&device->ib, &device->ahs, ZW_MAX_AH,
				 "address handles", false);
}

int zwk_destroy_ah(struct ib_ah *ibah, u32 flags)
{
	atomic_dec(&zwk_device(ibah->device)->ahs);
	return 0;
}

static void add_piece(struct zwk_vector *vector, const void *start, u32 len)
{
	vector->pieces[vector->count++] = (struct kvec) { (void *)start, len };
	vector->bytes += len;
}

void zwk_vector_init(struct zwk_vector *vector, u8 *header)
{
	vector->count = 0;
	vector->bytes = 0;
	add_piece(vector, header, ZW_DATAGRAM_HEADER);
}

void zwk_vector_add(struct zwk_vector *vector, struct zw_cursor cursor, u32 len)
{
	while (len) {
		u64 addr;
		u32 left = zw_cursor_next(&cursor, len, &addr);

		for (len -= left; left;) {
			u32 piece = left;
			void *start = zwk_region_map(cursor.sge->mr, addr, &piece);

			add_piece(vector, start, piece);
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
		struct in_pktinfo info = { .ipi_spec_dst.s_addr = source->s6_addr32[3] };

		add_control(msg, SOL_IP, IP_PKTINFO, &info, sizeof(info));
		add_control(msg, SOL_IP, IP_TOS, &class, sizeof(class));
		if (multicast)
			add_control(msg, SOL_IP, IP_TTL, &hops, sizeof(hops));
	} else {
		struct in6_pktinfo info = {
			.ipi6_addr = *source,
			.ipi6_ifindex = ipv6_iface_scope_id(source, ifindex),
		};

		add_control(msg, SOL_IPV6, IPV6_PKTINFO, &info, sizeof(info));
		add_control(msg, SOL_IPV6, IPV6_TCLASS, &class, sizeof(class));
		if (multicast)
			add_control(msg, SOL_IPV6, IPV6_HOPLIMIT, &hops, sizeof(hops));
	}
}

static struct socket *socket_towards(struct zwk_qp *qp, const struct in6_addr *source,
				     const struct in6_addr *target)
{
	struct sock *sk = qp->ud->rx.sock->sk;
	int theirs = zwk_route_within_host(sock_net(sk), sk->sk_bound_dev_if, source, target);

	return theirs && theirs != sk->sk_bound_dev_if ? qp->ud->local : qp->ud->rx.sock;
}

static int transmit(struct zwk_qp *qp, const struct zw_destination *to,
		    struct zwk_vector *vector)
{
	int ifindex = qp->device->netdev->ifindex;
	struct sockaddr_storage address;
	struct controls controls = {};
	struct msghdr msg = {
		.msg_name = &address,
		.msg_control = &controls,
		.msg_flags = MSG_DONTWAIT,
	};
	struct in6_addr source, target;
	struct zw_gid gid = to->gid;

	if (!zwk_gid_address(qp->device, to->source_index, &source))
		return -EADDRNOTAVAIL;
	if (to->qp_number == ZW_MULTICAST_QP)
		gid = zw_multicast_address(&gid, ipv6_addr_v4mapped(&source));
	memcpy(&target, &gid, sizeof(target));
	if (ipv6_addr_v4mapped(&source) != ipv6_addr_v4mapped(&target))
		return -EAFNOSUPPORT;

	zwk_sock_address(&address, &target,
			 zw_port_of(qp->ud->range, to->qp_number), ifindex);
	msg.msg_namelen = rdma_addr_size_kss(&address);
	steer(&msg, &source, ifindex, to);
	return zwk_route_check(qp->ud->rx.sock->sk, &source, &address) ?:
	       kernel_sendmsg(socket_towards(qp, &source, &target), &msg, vector->pieces,
			      vector->count, vector->bytes);
}

/* Returns false if it is to be tried again later. */
static bool send_one(struct zwk_qp *qp, const struct zw_request *req)
{
	u8 header[ZW_DATAGRAM_HEADER];
	struct zwk_vector vector;
	int ret;

	if (req->length > ib_mtu_enum_to_int(zwk_device_mtu(qp->device))) {
		zw_sq_give_up(&qp->core, ZW_LOCAL_LENGTH_ERROR);
		return true;
	}
	zw_datagram_encode(req, qp->ib->qp_num, qp->core.attr.qkey, header);
	zwk_vector_init(&vector, header);
	if (req->inline_data)
		add_piece(&vector, req->inline_data, req->length);
	else
		zwk_vector_add(&vector, (struct zw_cursor) { req->sges, 0 },
			       req->length);

	ret = transmit(qp, &req->destination, &vector);
	if (ret == -EAGAIN)
		return false;
	if (ret < 0) {
		ibdev_notice_ratelimited(qp->ib->device,
					 "QP %u: cannot send to %pI6c: %pe\n",
					 qp->ib->qp_num, &req->destination.gid,
					 ERR_PTR(ret));
		zwk_history_error(qp, ZWK_UNSENT, ret);
		zwk_count(qp->device, ZW_DATAGRAMS_DROPPED, 1);
	} else {
		zwk_count(qp->device, ZW_TX_COPIED_BYTES, req->length);
	}
	zw_sq_skip(&qp->core);
	return true;
}

static bool ud_send(struct zwk_qp *qp)
{
	int budget;

	if (qp->core.attr.qp_state < ZW_QPS_RTS || qp->core.state != ZW_IDLE)
		return false;
	for (budget = BUDGET; budget; budget--) {
		const struct zw_request *req = zw_sq_head(&qp->core);

		if (req && !send_one(qp, req)) {
			zwk_wake_by(qp, jiffies + 1);
			return false;
		}
		zw_sq_retire(&qp->core);
		if (!req)
			return false;
	}
	return true;
}

const struct zwk_transport zwk_ud_transport = {
	.advance = ud_send,
};

static bool deliver_unicast(struct zwk_udp_rx *rx, const struct zw_datagram *datagram)
{
	struct zwk_qp *qp = zwk_qp_find(datagram->to.qp_number);
	struct in6_addr gid;
	bool ours;

	if (!qp)
		return false;
	memcpy(&gid, &datagram->to.gid, sizeof(gid));
	ours = qp->ud && &qp->ud->rx == rx && zwk_gids_include(qp->device, &gid);
	if (ours)
		zwk_udp_rx_deliver(rx, qp, datagram);
	zwk_qp_put(qp);
	return ours;
}

void zwk_ud_port_start(struct zwk_ud_port *port, struct zwk_device *device, struct socket *sock)
{
	/* Nothing reads it. */
	sock_set_rcvbuf(port->local->sk, 0);
	zwk_udp_rx_start(&port->rx, device, sock, deliver_unicast);
}
