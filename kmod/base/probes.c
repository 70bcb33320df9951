// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Each part compiles only if the kernel has the feature; see Kbuild. */

#ifdef PROBE_BHASH2
#include <net/inet_hashtables.h>

static inline bool probe(const struct inet_bind_bucket *port)
{
	return hlist_empty(&port->bhash2);
}
#endif

#ifdef PROBE_CREATE_CQ_ATTRS
#include <rdma/ib_verbs.h>

static inline int probe(const struct ib_device_ops *ops,
			struct uverbs_attr_bundle *attrs)
{
	return ops->create_cq(NULL, NULL, attrs);
}
#endif

#ifdef PROBE_DMAH
#include <rdma/ib_verbs.h>

static inline struct ib_mr *probe(const struct ib_device_ops *ops)
{
	return ops->reg_user_mr(NULL, 0, 0, 0, 0, NULL, NULL);
}
#endif

#ifdef PROBE_GUP_VMAS
#include <linux/mm.h>

static inline long probe(struct mm_struct *mm)
{
	return get_user_pages_remote(mm, 0, 0, 0, NULL, NULL, NULL);
}
#endif

#ifdef PROBE_HRTIMER_SETUP
#include <linux/hrtimer.h>

static inline void probe(struct hrtimer *timer)
{
	hrtimer_setup(timer, NULL, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
}
#endif

#ifdef PROBE_NAME_TYPE
#include <rdma/ib_verbs.h>

static inline enum rdma_nl_name_assign_type probe(const struct ib_device *ibdev)
{
	return ibdev->name_assign_type;
}
#endif

#ifdef PROBE_PORT_EVENTS
#include <rdma/ib_verbs.h>

static inline bool probe(const struct ib_device_ops *ops)
{
	return ops->report_port_event;
}
#endif

#ifdef PROBE_RESIZE_USER_CQ
#include <rdma/ib_verbs.h>

static inline bool probe(const struct ib_device_ops *ops)
{
	return ops->resize_user_cq;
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

#ifdef PROBE_UMEM_GET_VA
#include <rdma/ib_verbs.h>
#include <rdma/ib_umem.h>

static inline struct ib_umem *probe(struct ib_device *ibdev)
{
	return ib_umem_get_va(ibdev, 0, 0, 0);
}
#endif
