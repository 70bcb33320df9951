/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* All that differs between kernels. The rest is written for the newest. */
#ifndef ZWK_BASE_COMPAT_H
#define ZWK_BASE_COMPAT_H

#include <net/tcp.h>
#include <rdma/uverbs_ioctl.h>

#include "kmod/base/probes.h"

#ifndef __flatten
#define __flatten __attribute__((__flatten__))
#endif

#ifndef ns_ref_read
#define ns_ref_read(space) refcount_read(&(space)->ns.count)
#endif

#ifndef ZWK_HAVE_UMEM_GET_VA
#define ib_umem_get_va ib_umem_get
#endif

#ifdef ZWK_HAVE_GUP_VMAS
#define zwk_get_user_pages(mm, start, count, flags, pages, locked) \
	get_user_pages_remote(mm, start, count, flags, pages, NULL, locked)
#else
#define zwk_get_user_pages get_user_pages_remote
#endif

/* For the last parameters of reg_user_mr. */
#ifdef ZWK_HAVE_DMAH
#define zwk_after_dmah(parameter) struct ib_dmah *dmah, parameter
#else
#define zwk_after_dmah(parameter) parameter
#endif

#ifndef ZWK_HAVE_NAME_TYPE
static inline void ib_mark_name_assigned_by_user(struct ib_device *ibdev)
{
}
#endif

/* Keeps ib_core from repeating each port event that the driver reports. */
#ifdef ZWK_HAVE_PORT_EVENTS
static inline void zwk_ignore_port_event(struct ib_device *ibdev,
					 struct net_device *netdev, unsigned long event)
{
}

static inline void zwk_claim_port_events(struct ib_device *ibdev)
{
	ibdev->ops.report_port_event = zwk_ignore_port_event;
}
#else
static inline void zwk_claim_port_events(struct ib_device *ibdev)
{
}
#endif

#ifdef ZWK_HAVE_RESIZE_USER_CQ
#define zwk_cq_size unsigned int
#else
#define zwk_cq_size int
#define resize_user_cq resize_cq
#endif

#ifdef ZWK_HAVE_CREATE_CQ_ATTRS
#define zwk_cq_call uverbs_attr_bundle

static inline struct ib_udata *zwk_cq_udata(struct zwk_cq_call *call)
{
	return call ? &call->driver_udata : NULL;
}
#else
#define zwk_cq_call ib_udata

static inline struct ib_udata *zwk_cq_udata(struct zwk_cq_call *call)
{
	return call;
}
#endif

#ifndef ZWK_HAVE_HRTIMER_SETUP
static inline void hrtimer_setup(struct hrtimer *timer,
				 enum hrtimer_restart (*function)(struct hrtimer *),
				 clockid_t clock, enum hrtimer_mode mode)
{
	hrtimer_init(timer, clock, mode);
	timer->function = function;
}
#endif

#ifdef ZWK_HAVE_UBUF_OPS
static inline void zwk_ubuf_set_ops(struct ubuf_info *ubuf,
				    const struct ubuf_info_ops *ops)
{
	ubuf->ops = ops;
}
#else
struct ubuf_info_ops {
	void (*complete)(struct sk_buff *skb, struct ubuf_info *ubuf,
			 bool zerocopy);
};

static inline void zwk_ubuf_set_ops(struct ubuf_info *ubuf,
				    const struct ubuf_info_ops *ops)
{
	ubuf->callback = ops->complete;
}
#endif

/* Whether @test holds for a socket that has the port. This needs the bucket's lock. */
static inline bool zwk_any_bound(const struct inet_bind_bucket *port,
				 bool (*test)(const struct sock *sk))
{
	struct sock *sk;
#ifdef ZWK_HAVE_BHASH2
	struct inet_bind2_bucket *address;

	hlist_for_each_entry(address, &port->bhash2, bhash_node)
		sk_for_each_bound(sk, &address->owners)
			if (test(sk))
				return true;
#else

	sk_for_each_bound(sk, &port->owners)
		if (test(sk))
			return true;
#endif
	return false;
}

/* Without the flag, sk_allocation decides, and a connection's never has __GFP_FS. */
static inline void zwk_sock_use_own_frag(struct sock *sk)
{
#ifdef ZWK_HAVE_USE_TASK_FRAG
	sk->sk_use_task_frag = false;
#endif
}

/* tcp_sendmsg_locked() for whole bio_vecs, passed by reference. */
#ifndef ZWK_HAVE_SENDPAGE
static inline int zwk_tcp_splice(struct sock *sk, struct msghdr *msg, u32 len)
{
	msg->msg_flags |= MSG_SPLICE_PAGES;
	return tcp_sendmsg_locked(sk, msg, len);
}
#else
/* These kernels may define MSG_SPLICE_PAGES, but their TCP ignores it. */
static inline int zwk_tcp_splice(struct sock *sk, struct msghdr *msg, u32 len)
{
	const struct bio_vec *piece = msg->msg_iter.bvec;
	struct sk_buff *tail;
	int sent = 0;

	for (; sent < len; piece++) {
		int flags = msg->msg_flags;
		int ret;

		if (sent + piece->bv_len < len)
			flags |= MSG_MORE | MSG_SENDPAGE_NOTLAST;
		ret = tcp_sendpage_locked(sk, piece->bv_page, piece->bv_offset,
					  piece->bv_len, flags);
		if (ret < 0)
			return sent ?: ret;
		sent += ret;
		if (ret < piece->bv_len)
			return sent;
	}
	tail = tcp_write_queue_tail(sk);
	if (tail && (msg->msg_flags & MSG_EOR))
		TCP_SKB_CB(tail)->eor = 1;
	return sent;
}
#endif

#endif
