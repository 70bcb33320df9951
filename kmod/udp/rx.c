// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A datagram stays in the socket while its header is read and its payload is copied
 * to each QP that it is for, and is then dropped.
 */
#include <net/ipv6.h>
#include <net/sock.h>

#include "kmod/base/pools.h"
#include "kmod/net/sock.h"
#include "kmod/qp.h"
#include "kmod/udp/rx.h"
#include "kmod/udp/ud.h"

#define BUFFER_SIZE	SZ_2M
#define BUDGET		64

bool zwk_udp_rx_peek(struct zwk_udp_rx *rx, struct kvec *pieces, u32 count, u32 bytes)
{
	struct msghdr msg = {};

	return kernel_recvmsg(rx->sock, &msg, pieces, count, bytes,
			      MSG_DONTWAIT | MSG_PEEK) == bytes;
}

/* A datagram that waits for on-demand memory. */
struct copy {
	struct list_head node;
	struct zw_datagram datagram;
	u8 bytes[];		/* with the header */
};

static void queue_copy(struct zwk_udp_rx *rx, struct zwk_qp *qp, const struct zw_datagram *datagram)
{
	u32 size = ZW_DATAGRAM_HEADER + datagram->length;
	struct copy *copy = kmalloc(struct_size(copy, bytes, size), GFP_KERNEL_ACCOUNT);

	if (!copy || !zwk_udp_rx_peek(rx, &(struct kvec){ copy->bytes, size }, 1, size)) {
		kfree(copy);
		zwk_count(qp->device, ZW_DATAGRAMS_DROPPED, 1);
		return;
	}
	copy->datagram = *datagram;
	list_add_tail(&copy->node, &qp->backlog.datagrams);
	qp->backlog.count++;
	zwk_count(qp->device, ZW_RX_STAGED_BYTES, datagram->length);
}

void zwk_udp_rx_store_backlog(struct zwk_qp *qp)
{
	struct copy *copy, *next;

	list_for_each_entry_safe(copy, next, &qp->backlog.datagrams, node) {
		if (!zw_datagram_store(&qp->core, &copy->datagram, copy->bytes + ZW_DATAGRAM_HEADER))
			return;
		list_del(&copy->node);
		qp->backlog.count--;
		kfree(copy);
		cond_resched();
	}
}

void zwk_udp_rx_deliver(struct zwk_udp_rx *rx, struct zwk_qp *qp,
			const struct zw_datagram *datagram)
{
	u8 header[ZW_DATAGRAM_HEADER];
	struct zwk_vector vector;
	struct zw_cursor sink;

	zwk_qp_lock(qp);
	if (zwk_qp_is_ulp(qp))
		zwk_ud_note_vlan(qp, &datagram->to.gid, rx->sock->sk->sk_bound_dev_if);
	if (qp->core.attr.qp_state < ZW_QPS_RTR) {
		zwk_count(qp->device, ZW_DATAGRAMS_DROPPED, 1);
	} else if (!qp->backlog.count &&
		   zw_datagram_open(&qp->core, qp->core.attr.qkey, datagram, &sink)) {
		zwk_vector_init(&vector, header);
		zwk_vector_add(&vector, sink, datagram->length);
		if (zwk_udp_rx_peek(rx, vector.pieces, vector.count, vector.bytes))
			zw_datagram_placed(&qp->core, datagram);
	} else if (zw_datagram_is_to_wait(&qp->core, datagram, qp->backlog.count)) {
		queue_copy(rx, qp, datagram);
		zwk_udp_rx_store_backlog(qp);
	}
	if (qp->core.state != ZW_IDLE || qp->wq.overrun)
		zwk_sched_run(qp);
	zwk_qp_unlock(qp);
}

/* The one control message that the socket is set to give. */
struct destination {
	struct cmsghdr header;
	union {
		struct in_pktinfo four;
		struct in6_pktinfo six;
	};
} __aligned(sizeof(long));

static void ask_for_destinations(struct socket *sock)
{
	if (sock->sk->sk_family == AF_INET6)
		zwk_sock_option(sock, SOL_IPV6, IPV6_RECVPKTINFO, 1);
	else
		zwk_sock_option(sock, SOL_IP, IP_PKTINFO, 1);
}

static const struct zw_gid *as_gid(struct destination *destination)
{
	if (destination->header.cmsg_level == SOL_IP)
		ipv6_addr_set_v4mapped(destination->four.ipi_addr.s_addr,
				       &destination->six.ipi6_addr);
	return (const void *)&destination->six.ipi6_addr;
}

static void wake_worker(struct zwk_udp_rx *rx, unsigned long delay)
{
	/* A timer would never fire on a CPU that is offline. */
	queue_delayed_work_on(delay ? WORK_CPU_UNBOUND : rx->base->cpu, zwk_user_wq, &rx->work, delay);
}

/* Returns false if there was none, or if it has to wait. */
static bool take_one(struct zwk_udp_rx *rx)
{
	struct sockaddr_storage from;
	struct destination destination = {};
	struct msghdr msg = {
		.msg_name = &from,
		.msg_control = &destination,
		.msg_controllen = sizeof(destination),
	};
	u8 header[ZW_DATAGRAM_HEADER];
	struct kvec vec = { header, sizeof(header) };
	struct zw_datagram datagram;
	struct in6_addr source;
	int size, err = -ENOENT;

	/* This also drops datagrams with a bad checksum. */
	size = kernel_recvmsg(rx->sock, &msg, &vec, 1, sizeof(header),
			      MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC);
	if (size < 0)
		return size != -EAGAIN;
	if (zw_datagram_decode(&datagram, header, size, as_gid(&destination))) {
		source = zwk_sock_gid(&from);
		memcpy(&datagram.source, &source, sizeof(source));
		err = rx->ops->deliver(rx, &datagram);
	}
	if (err == -EAGAIN) {
		wake_worker(rx, 1);
		return false;
	}
	if (err)
		zwk_count(rx->device, ZW_DATAGRAMS_DROPPED, 1);
	msg = (struct msghdr) {};
	kernel_recvmsg(rx->sock, &msg, &vec, 1, 0, MSG_DONTWAIT);
	return true;
}

static void work(struct work_struct *item)
{
	struct zwk_udp_rx *rx = container_of(item, struct zwk_udp_rx, work.work);
	int budget = BUDGET;

	while (take_one(rx)) {
		if (!--budget) {
			wake_worker(rx, 0);
			return;
		}
	}
}

static int socket_woke(wait_queue_entry_t *watch, unsigned int mode, int flags,
		       void *key)
{
	if (!key || (key_to_poll(key) & EPOLLIN))
		wake_worker(container_of(watch, struct zwk_udp_rx, watch), 0);
	return 0;
}

void zwk_udp_rx_start(struct zwk_udp_rx *rx, struct zwk_device *device,
		      struct socket *sock, const struct zwk_udp_ops *ops)
{
	rx->device = device;
	rx->sock = sock;
	rx->ops = ops;
	ask_for_destinations(sock);
	sock_set_rcvbuf(sock->sk, BUFFER_SIZE);
	WRITE_ONCE(sock->sk->sk_sndbuf, BUFFER_SIZE);
	INIT_DELAYED_WORK(&rx->work, work);
	init_waitqueue_func_entry(&rx->watch, socket_woke);
	add_wait_queue(sk_sleep(sock->sk), &rx->watch);
	wake_worker(rx, 0);
}

void zwk_udp_rx_stop(struct zwk_udp_rx *rx)
{
	remove_wait_queue(sk_sleep(rx->sock->sk), &rx->watch);
	cancel_delayed_work_sync(&rx->work);
}
