// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Each part compiles only if the kernel has the feature; see Kbuild. */

#ifdef PROBE_CREATE_CQ_ATTRS
#include <rdma/ib_verbs.h>

static inline int probe(const struct ib_device_ops *ops,
			struct uverbs_attr_bundle *attrs)
{
	return ops->create_cq(NULL, NULL, attrs);
}
#endif

#ifdef PROBE_HRTIMER_SETUP
#include <linux/hrtimer.h>

static inline void probe(struct hrtimer *timer)
{
	hrtimer_setup(timer, NULL, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
}
#endif

#ifdef PROBE_SENDPAGE
#include <net/tcp.h>

static inline int probe(struct sock *sk, struct page *page)
{
	return tcp_sendpage_locked(sk, page, 0, 1, 0);
}
#endif

#ifdef PROBE_USE_TASK_FRAG
#include <net/sock.h>

static inline bool probe(struct sock *sk)
{
	return sk->sk_use_task_frag;
}
#endif

#ifdef PROBE_UBUF_OPS
#include <linux/skbuff.h>

static inline bool probe(struct ubuf_info *ubuf)
{
	return ubuf->ops->complete;
}
#endif
