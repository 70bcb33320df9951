// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/delay.h>

#include "rig.h"

#define PATIENCE_MS	60000

static const struct rdma_conn_param usual = {
	.responder_resources = 4,
	.initiator_depth = 4,
	.retry_count = 7,
	.rnr_retry_count = 7,
};

bool rig_check(struct rig *rig, bool held, const char *condition, int line)
{
	if (!held)
		pr_err("line %d: not so: %s\n", line, condition);
	rig->failed |= !held;
	return held;
}

static void cq_event(struct ib_cq *cq, void *context)
{
	struct end *end = context;

	WRITE_ONCE(end->interrupted, current);
	atomic_inc(&end->cq_events);
}

static int make_memory(struct end *end)
{
	sg_init_table(end->list, PIECES);
	for (int i = 0; i < PIECES; i++) {
		u8 *piece = i % 2 ? (u8 *)__get_free_page(GFP_KERNEL) :
				    kmalloc(PIECE_SIZE, GFP_KERNEL);

		if (!piece)
			return -ENOMEM;
		end->pieces[i] = piece;
		get_random_bytes(piece, PIECE_SIZE);
		sg_set_buf(&end->list[i], piece, PIECE_SIZE);
	}
	if (!ib_dma_map_sg(end->id->device, end->list, PIECES, DMA_BIDIRECTIONAL))
		return -EIO;
	for (int i = 0; i < PIECES; i++)
		end->sges[i] = (struct ib_sge) { sg_dma_address(&end->list[i]), PIECE_SIZE,
						 end->pd->local_dma_lkey };
	return 0;
}

static int make_objects(struct end *end)
{
	struct ib_cq_init_attr cq_attr = { .cqe = 4 * DEPTH, .comp_vector = 1 };
	struct ib_qp_init_attr attr = {
		.cap = { DEPTH, DEPTH, PIECES, PIECES, 64 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};

	end->pd = ib_alloc_pd(end->id->device, 0);
	if (IS_ERR(end->pd))
		return PTR_ERR(end->pd);
	end->cq = ib_create_cq(end->id->device, cq_event, NULL, end, &cq_attr);
	if (IS_ERR(end->cq))
		return PTR_ERR(end->cq);
	end->mr = ib_alloc_mr(end->pd, IB_MR_TYPE_MEM_REG, PIECES);
	if (IS_ERR(end->mr))
		return PTR_ERR(end->mr);
	attr.send_cq = end->cq;
	attr.recv_cq = end->cq;
	return make_memory(end) ?: rdma_create_qp(end->id, end->pd, &attr);
}

static int cm_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rdma_conn_param param = usual;
	struct end *end = id->context;

	/* Storage targets accept from within the handler too. */
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		end->id = id;
		if (!make_objects(end) && !rdma_accept(id, &param))
			return 0;
	}
	end->event = event->event;
	complete(&end->heard);
	return 0;
}

static int await_event(struct end *end, enum rdma_cm_event_type event)
{
	if (!wait_for_completion_timeout(&end->heard, msecs_to_jiffies(PATIENCE_MS)))
		return -ETIMEDOUT;
	return end->event == event ? 0 : -EPROTO;
}

struct rdma_cm_id *rig_route(struct rig *rig, struct end *end)
{
	struct rdma_cm_id *id;
	int err;

	init_completion(&end->heard);
	id = rdma_create_id(&init_net, cm_event, end, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return id;
	err = rdma_resolve_addr(id, (struct sockaddr *)&rig->from,
				(struct sockaddr *)&rig->to, PATIENCE_MS) ?:
	      await_event(end, RDMA_CM_EVENT_ADDR_RESOLVED) ?:
	      rdma_resolve_route(id, PATIENCE_MS) ?:
	      await_event(end, RDMA_CM_EVENT_ROUTE_RESOLVED);
	if (!err)
		return id;
	rdma_destroy_id(id);
	return ERR_PTR(err);
}

int rig_open(struct rig *rig)
{
	rig->a.id = rig_route(rig, &rig->a);
	return PTR_ERR_OR_ZERO(rig->a.id) ?: make_objects(&rig->a);
}

int rig_connect(struct rig *rig)
{
	struct rdma_conn_param param = usual;

	init_completion(&rig->b.heard);
	rig->listener = rdma_create_id(&init_net, cm_event, &rig->b, RDMA_PS_TCP, IB_QPT_RC);
	return PTR_ERR_OR_ZERO(rig->listener) ?:
	       rdma_bind_addr(rig->listener, (struct sockaddr *)&rig->to) ?:
	       rdma_listen(rig->listener, 1) ?:
	       rdma_connect(rig->a.id, &param) ?:
	       await_event(&rig->a, RDMA_CM_EVENT_ESTABLISHED) ?:
	       await_event(&rig->b, RDMA_CM_EVENT_ESTABLISHED);
}

static void close_end(struct end *end)
{
	if (IS_ERR_OR_NULL(end->id))
		return;
	if (end->id->qp)
		rdma_destroy_qp(end->id);
	if (!IS_ERR_OR_NULL(end->mr))
		ib_dereg_mr(end->mr);
	if (!IS_ERR_OR_NULL(end->cq))
		ib_destroy_cq(end->cq);
	if (!IS_ERR_OR_NULL(end->pd))
		ib_dealloc_pd(end->pd);
	rdma_destroy_id(end->id);
	for (int i = 0; i < PIECES; i += 2) {
		kfree(end->pieces[i]);
		free_page((unsigned long)end->pieces[i + 1]);
	}
}

void rig_close(struct rig *rig)
{
	if (!IS_ERR_OR_NULL(rig->listener))
		rdma_destroy_id(rig->listener);
	close_end(&rig->a);
	close_end(&rig->b);
}

int end_post(struct end *end, const struct ib_send_wr *wr)
{
	unsigned long flags;
	int err;

	local_irq_save(flags);
	err = ib_post_send(end->id->qp, wr, NULL);
	local_irq_restore(flags);
	return err;
}

int end_post_receive(struct end *end, u64 id, int pieces)
{
	struct ib_recv_wr wr = { .wr_id = id, .sg_list = end->sges, .num_sge = pieces };
	unsigned long flags;
	int err;

	local_irq_save(flags);
	err = ib_post_recv(end->id->qp, &wr, NULL);
	local_irq_restore(flags);
	return err;
}

struct ib_wc end_await(struct end *end)
{
	unsigned long flags, deadline = jiffies + msecs_to_jiffies(PATIENCE_MS);
	struct ib_wc wc = { .status = IB_WC_GENERAL_ERR };

	while (time_before(jiffies, deadline)) {
		int found;

		local_irq_save(flags);
		found = ib_poll_cq(end->cq, 1, &wc);
		local_irq_restore(flags);
		if (found)
			break;
		usleep_range(1000, 2000);
	}
	return wc;
}

struct ib_wc end_do(struct end *end, struct ib_send_wr *wr)
{
	wr->send_flags |= IB_SEND_SIGNALED;
	return end_post(end, wr) ? (struct ib_wc) { .status = IB_WC_GENERAL_ERR } :
				   end_await(end);
}

struct ib_wc end_register(struct end *end, unsigned int offset, int access)
{
	struct ib_reg_wr wr = { .wr.opcode = IB_WR_REG_MR, .mr = end->mr, .access = access };

	if (ib_map_mr_sg(end->mr, end->list, PIECES, &offset, PIECE_SIZE) != PIECES)
		return (struct ib_wc) { .status = IB_WC_GENERAL_ERR };
	ib_update_fast_reg_key(end->mr, ib_inc_rkey(end->mr->rkey));
	wr.key = end->mr->rkey;
	return end_do(end, &wr.wr);
}
