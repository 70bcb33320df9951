// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "core/waits.h"
#include "kmod/device/device.h"
#include "kmod/queue/cq.h"
#include "kmod/queue/ulp_poll.h"

static int check_entries(struct ib_device *ibdev, u32 entries)
{
	if (entries && entries <= ZW_MAX_CQE)
		return 0;
	return zwk_refuse(ibdev, -EINVAL, "a CQ has 1 to %d entries, not %u",
			  ZW_MAX_CQE, entries);
}

/* Nearly all programs pass 0 for want of a choice, and must not crowd round one CPU. */
static int cpu_of_vector(u32 vector, bool ulp)
{
	int cpu;

	if (!vector && !ulp)
		return WORK_CPU_UNBOUND;
	/* No CPU can go offline meanwhile. */
	preempt_disable();
	cpu = cpumask_local_spread(vector, NUMA_NO_NODE);
	preempt_enable();
	return cpu;
}

int zwk_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
		  struct zwk_cq_call *call)
{
	struct zwk_device *device = zwk_device(ibcq->device);
	struct ib_udata *udata = zwk_cq_udata(call);
	struct zwk_cq *cq = zwk_cq(ibcq);
	struct zw_cq_resp resp;
	int err;

	err = zwk_check_udata(&device->ib, udata, 0);
	if (err)
		return err;
	if (attr->flags & ~IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION)
		return zwk_refuse(&device->ib, -EOPNOTSUPP,
				  "CQ flags %#x are not supported", attr->flags);
	err = check_entries(&device->ib, attr->cqe) ?:
	      zwk_device_charge(&device->ib, &device->cqs, ZW_MAX_CQ, "CQs", !udata);
	if (err)
		return err;

	err = zwk_ring_create(&cq->ring, udata, attr->cqe,
			      sizeof(struct zw_completion_entry), &resp.ring);
	if (err)
		goto uncharge;
	spin_lock_init(&cq->lock);
	INIT_LIST_HEAD(&cq->spilled);
	spin_lock_init(&cq->busy_poll.lock);
	INIT_LIST_HEAD(&cq->busy_poll.nodes);
	cq->busy_poll.first = &cq->ring.core.header->busy_poll;
	cq->timestamps = attr->flags;
	cq->cpu = cpu_of_vector(attr->comp_vector, !udata);
	ibcq->cqe = cq->ring.core.entries;
	err = zwk_respond(udata, &resp, sizeof(resp));
	if (err)
		goto destroy_ring;
	return 0;

destroy_ring:
	zwk_ring_destroy(&cq->ring);
uncharge:
	atomic_dec(&device->cqs);
	return err;
}

static void move_busy_poll(struct zwk_busy_poll *list, u32 *to)
{
	spin_lock_irq(&list->lock);
	*to = READ_ONCE(*list->first);
	list->first = to;
	spin_unlock_irq(&list->lock);
}

/* Leaves in @ring the one that is not in use. */
static int move_to(struct zwk_cq *cq, struct zwk_ring *ring, u32 wanted)
{
	u32 index, head = READ_ONCE(cq->ring.core.header->head);

	lockdep_assert_held(&cq->lock);
	if (cq->tail - head > min(wanted, cq->ring.core.entries) || cq->ring.core.flags)
		return -EINVAL;
	for (index = head; index != cq->tail; index++)
		memcpy(zw_ring_entry(&ring->core, index), zw_ring_entry(&cq->ring.core, index),
		       ring->core.stride);
	ring->core.header->head = head;
	ring->core.header->tail = cq->tail;
	ring->core.header->moved_end = READ_ONCE(cq->ring.core.header->moved_end);
	ring->core.header->arm = READ_ONCE(cq->ring.core.header->arm);
	move_busy_poll(&cq->busy_poll, &ring->core.header->busy_poll);
	swap(cq->ring, *ring);
	cq->ib.cqe = cq->ring.core.entries;
	return 0;
}

int zwk_resize_cq(struct ib_cq *ibcq, zwk_cq_size entries, struct ib_udata *udata)
{
	struct zwk_cq *cq = zwk_cq(ibcq);
	struct zw_cq_resp resp;
	struct zwk_ring ring;
	int err;

	if (!udata)
		return zwk_refuse(ibcq->device, -EOPNOTSUPP, "the kernel's CQs cannot be resized");
	err = zwk_check_udata(ibcq->device, udata, 0) ?:
	      check_entries(ibcq->device, entries) ?:
	      zwk_ring_create(&ring, udata, entries,
			      sizeof(struct zw_completion_entry), &resp.ring);
	if (err)
		return err;
	err = zwk_respond(udata, &resp, sizeof(resp));
	if (!err) {
		spin_lock_bh(&cq->lock);
		err = move_to(cq, &ring, entries);
		spin_unlock_bh(&cq->lock);
	}
	zwk_ring_destroy(&ring);
	if (err == -EINVAL)
		return zwk_refuse(ibcq->device, err,
				  "a CQ has overrun, or holds more than %d entries",
				  entries);
	return err;
}

int zwk_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata)
{
	zwk_cq_free_spilled(zwk_cq(ibcq));
	zwk_ring_destroy(&zwk_cq(ibcq)->ring);
	atomic_dec(&zwk_device(ibcq->device)->cqs);
	return 0;
}

static void overrun(struct zwk_cq *cq)
{
	struct ib_event event = {
		.device = cq->ib.device,
		.element.cq = &cq->ib,
		.event = IB_EVENT_CQ_ERR,
	};

	lockdep_assert_held(&cq->lock);
	zw_ring_set_flags(&cq->ring.core, ZW_RING_OVERRUN);
	ibdev_notice_ratelimited(cq->ib.device, "a CQ of %u entries overran\n",
				 cq->ring.core.entries);
	if (cq->ib.event_handler)
		cq->ib.event_handler(&event, cq->ib.cq_context);
}

/* The lock also keeps a CQ to one handler at a time, as ULPs expect. */
static void raise_if_armed(struct zwk_cq *cq, bool solicited)
{
	u32 wanted = ZW_ARM_ANY | (solicited ? ZW_ARM_SOLICITED : 0);
	u32 *arm = &cq->ring.core.header->arm;

	lockdep_assert_held(&cq->lock);
	/* Pairs with the consumer's barrier between arming and polling. */
	smp_mb();
	if ((READ_ONCE(*arm) & wanted) && xchg(arm, 0) && cq->ib.comp_handler)
		cq->ib.comp_handler(&cq->ib, cq->ib.cq_context);
}

int zwk_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags)
{
	struct zwk_cq *cq = zwk_cq(ibcq);

	if (!ibcq->uobject)
		return zwk_cq_arm(cq, flags);
	spin_lock_bh(&cq->lock);
	raise_if_armed(cq, false);
	spin_unlock_bh(&cq->lock);
	return 0;
}

static bool put_entry(struct zwk_cq *cq, struct zw_completion_entry *entry)
{
	struct zwk_ring *ring = &cq->ring;

	/* Pairs with the consumer's release of the slots that it has read. */
	if (cq->tail - smp_load_acquire(&ring->core.header->head) >= ring->core.entries ||
	    !list_empty(&cq->spilled))
		return !zwk_ring_is_mapped(ring) && zwk_cq_spill(cq, entry);
	if (cq->timestamps)
		entry->timestamp = ktime_get_ns();
	memcpy(zw_ring_entry(&ring->core, cq->tail), entry, sizeof(*entry));
	/* Publishes the entry, and the data that it announces. */
	smp_store_release(&ring->core.header->tail, cq->tail + 1);
	WRITE_ONCE(cq->tail, cq->tail + 1);
	return true;
}

bool zwk_cq_add(struct zwk_cq *cq, struct zw_completion_entry *entry,
		bool solicited)
{
	bool added;

	spin_lock_bh(&cq->lock);
	if (!cq->ring.core.flags && !put_entry(cq, entry))
		overrun(cq);
	added = !cq->ring.core.flags;
	raise_if_armed(cq, solicited || !added);
	spin_unlock_bh(&cq->lock);
	return added;
}

bool zwk_cq_holds(struct zwk_cq *cq, u32 end)
{
	bool holds;

	spin_lock_bh(&cq->lock);
	holds = zw_cq_ring_holds(&cq->ring.core, end);
	spin_unlock_bh(&cq->lock);
	return holds;
}
