// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * QP1 of a RoCE link, which carries ib_cm's management datagrams (MADs). It is a UD QP with
 * a port of its own, and anyone can send to it.
 *
 * ib_mad never posts a failed receive again, and holds one for up to a second while it answers
 * what nobody serves. So QP1 takes only ib_cm's messages. ib_cm waits over 4 s before it
 * repeats one, so one that finds no receive stays in the socket.
 */
#include "kmod/base/params.h"
#include "kmod/cm/gsi.h"
#include "kmod/cm/ibcm.h"
#include "kmod/net/sock.h"
#include "kmod/qp.h"
#include "kmod/sched/progress.h"
#include "kmod/sched/wake.h"

struct own_mad {
	struct list_head node;
	struct ib_mad mad;
};

static struct zwk_qp *find_qp1(struct zwk_device *device)
{
	struct zwk_qp *qp = zwk_qp_find(zwk_gsi_index(&device->ib));

	/* Before its registration, a device has no index of its own. */
	if (!qp || qp->device == device)
		return qp;
	zwk_qp_put(qp);
	return NULL;
}

/* Between a MAD and the pieces behind a vector's header. */
static void copy_mad(struct ib_mad *mad, const struct zwk_vector *vector, bool to_vector)
{
	u8 *at = (u8 *)mad;

	for (u32 i = 1; i < vector->count; at += vector->pieces[i++].iov_len) {
		const struct kvec *piece = &vector->pieces[i];

		memcpy(to_vector ? piece->iov_base : at, to_vector ? at : piece->iov_base,
		       piece->iov_len);
	}
}

/* Returns false if it has to wait for a receive. */
static bool place(struct zwk_qp *qp, const struct zw_datagram *datagram, int ifindex,
		  struct ib_mad *mad)
{
	struct zwk_vector vector;
	struct zw_cursor sink;

	if (qp->core.state == ZW_IDLE && !zw_host_recv_count(&qp->core))
		return false;
	zwk_ud_note_vlan(qp, &datagram->to.gid, ifindex);
	if (zw_datagram_open(&qp->core, qp->core.attr.qkey, datagram, &sink)) {
		zwk_vector_init(&vector, NULL);
		zwk_vector_add(&vector, sink, sizeof(*mad));
		copy_mad(mad, &vector, true);
		zw_datagram_placed(&qp->core, datagram);
	}
	return true;
}

static bool is_for_cm(const struct ib_mad_hdr *header)
{
	return header->base_version == IB_MGMT_BASE_VERSION &&
	       header->mgmt_class == IB_MGMT_CLASS_CM && header->method == IB_MGMT_METHOD_SEND;
}

static int deliver(struct zwk_udp_rx *rx, const struct zw_datagram *datagram)
{
	struct in6_addr gid = zwk_address_of(datagram->to.gid);
	struct in6_addr from = zwk_address_of(datagram->source);
	struct zw_datagram bare = *datagram;
	u8 header[ZW_DATAGRAM_HEADER];
	struct zwk_mad in = {};
	struct kvec pieces[] = { { header, sizeof(header) }, { &in, datagram->length } };
	struct zwk_qp *qp;
	bool placed;

	if (datagram->to.qp_number != ZW_GSI_QP ||
	    (datagram->length != sizeof(in.mad) && datagram->length != sizeof(in)) ||
	    !zwk_gids_include(rx->device, &gid) ||
	    !zwk_udp_rx_peek(rx, pieces, ARRAY_SIZE(pieces), sizeof(header) + datagram->length) ||
	    !is_for_cm(&in.mad.mad_hdr))
		return -ENOENT;
	if (!zwk_ibcm_receiving(rx->device, &in, &from))
		return 0;
	qp = find_qp1(rx->device);
	if (!qp)
		return -ENOENT;
	bare.length = sizeof(in.mad);
	zwk_qp_lock(qp);
	placed = place(qp, &bare, rx->sock->sk->sk_bound_dev_if, &in.mad);
	zwk_qp_unlock(qp);
	zwk_qp_put(qp);
	return placed ? 0 : -EAGAIN;
}

static const struct zwk_udp_ops gsi_ops = {
	.deliver = deliver,
};

void zwk_gsi_receive(struct zwk_device *device, const struct ib_mad *mads, int count)
{
	struct zwk_gsi *gsi = device->gsi;
	struct zwk_qp *qp;
	LIST_HEAD(copies);

	for (int i = 0; i < count; i++) {
		struct own_mad *own = kmalloc(sizeof(*own), GFP_NOIO | __GFP_NOFAIL);

		own->mad = mads[i];
		list_add_tail(&own->node, &copies);
	}
	spin_lock(&gsi->lock);
	list_splice_tail(&copies, &gsi->own_mads);
	spin_unlock(&gsi->lock);
	qp = find_qp1(device);
	if (qp) {
		zwk_wake(qp);
		zwk_qp_put(qp);
	}
}

static void place_own(struct zwk_qp *qp)
{
	/* With addresses, ib_cm might wait for a dead peer's neighbour entry in order to answer. */
	static const struct zw_datagram datagram = {
		.source_qp = ZW_GSI_QP,
		.qkey = IB_QP1_QKEY,
		.length = sizeof(struct ib_mad),
		.flags = ZW_WORK_DATAGRAM,
	};
	struct zwk_gsi *gsi = qp->device->gsi;
	struct own_mad *own, *next;
	LIST_HEAD(waiting);

	spin_lock(&gsi->lock);
	list_splice_init(&gsi->own_mads, &waiting);
	spin_unlock(&gsi->lock);
	list_for_each_entry_safe(own, next, &waiting, node) {
		if (!place(qp, &datagram, 0, &own->mad)) {
			zwk_wake_by(qp, jiffies + 1);
			break;
		}
		list_del(&own->node);
		kfree(own);
	}
	spin_lock(&gsi->lock);
	list_splice(&waiting, &gsi->own_mads);
	spin_unlock(&gsi->lock);
}

/* What cannot be sent counts as sent, since ib_mad could not recover QP1 from an error. */
static bool send_mad(struct zwk_qp *qp, const struct zw_request *req)
{
	struct in6_addr peer = zwk_address_of(zw_gid_from_isatap(req->destination.gid));
	u8 header[ZW_DATAGRAM_HEADER];
	struct zwk_vector vector;
	struct zwk_mad out = {};

	if (req->length != sizeof(out.mad))
		return true;
	zwk_ud_gather(qp, req, header, &vector);
	copy_mad(&out.mad, &vector, false);
	zwk_ibcm_sending(qp->device, &out, &peer);
	zwk_vector_init(&vector, header);
	zwk_vector_add_piece(&vector, &out, out.token ? sizeof(out) : sizeof(out.mad));
	if (!zwk_ud_transmit(qp, &req->destination, &vector))
		return false;
	if (zwk_ibcm_follow(qp->device, &out.mad))
		zwk_ud_transmit(qp, &req->destination, &vector);
	return true;
}

static bool advance(struct zwk_qp *qp)
{
	if (qp->core.state == ZW_IDLE)
		place_own(qp);
	return zwk_ud_send(qp, send_mad);
}

const struct zwk_transport zwk_gsi_transport = {
	.advance = advance,
};

int zwk_gsi_open(struct zwk_device *device)
{
	struct zwk_gsi *gsi = kzalloc(sizeof(*gsi), GFP_KERNEL);
	struct net_device *netdev = device->netdev;
	struct socket *sock;
	u16 number;
	int err;

	if (!gsi)
		return -ENOMEM;
	spin_lock_init(&gsi->lock);
	INIT_LIST_HEAD(&gsi->own_mads);
	gsi->port.range = zwk_param_ports();
	number = zw_port_of(gsi->port.range, ZW_GSI_QP);
	sock = zwk_device_socket(device, SOCK_DGRAM, netdev->ifindex, &zwk_kernel_owner);
	err = PTR_ERR_OR_ZERO(sock);
	if (err)
		goto free;
	err = zwk_sock_bind_any(sock, number);
	if (err) {
		pr_err("%s: cannot bind UDP port %u for a RoCE link: %pe. A link below it may serve it already; otherwise see the ports parameter\n",
		       netdev->name, number, ERR_PTR(err));
		goto close;
	}
	device->gsi = gsi;
	err = zwk_ud_port_start(&gsi->port, device, sock, &gsi_ops, WORK_CPU_UNBOUND);
	if (!err)
		return 0;
	device->gsi = NULL;
close:
	zwk_sock_close(sock);
free:
	kfree(gsi);
	return err;
}

void zwk_gsi_close(struct zwk_device *device)
{
	struct zwk_gsi *gsi = device->gsi;
	struct own_mad *own, *next;

	if (!gsi)
		return;
	zwk_ud_port_stop(&gsi->port);
	zwk_sock_close(gsi->port.rx.sock);
	list_for_each_entry_safe(own, next, &gsi->own_mads, node)
		kfree(own);
	kfree(gsi);
	device->gsi = NULL;
}
