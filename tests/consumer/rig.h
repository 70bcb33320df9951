/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Two kernel QPs, connected through rdma_cm. Here they post and poll with interrupts off. */
#ifndef CONSUMER_RIG_H
#define CONSUMER_RIG_H

#include <rdma/rdma_cm.h>

#define DEPTH		8
#define PIECES		12
#define PIECE_SIZE	PAGE_SIZE
#define TOTAL		(PIECES * PIECE_SIZE)

struct end {
	struct rdma_cm_id *id;
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_mr *mr;
	struct completion heard;
	enum rdma_cm_event_type event;
	atomic_t cq_events;
	struct task_struct *interrupted;	/* by the last of them */
	/* Whole pages, in turn from the slab and from the page allocator. */
	u8 *pieces[PIECES];
	struct ib_sge sges[PIECES];
	struct scatterlist list[PIECES];
};

struct rig {
	struct sockaddr_storage from, to;
	struct rdma_cm_id *listener;
	struct end a, b;	/* a calls b */
	bool failed;
};

#define EXPECT(rig, condition) rig_check(rig, condition, #condition, __LINE__)
bool rig_check(struct rig *rig, bool held, const char *condition, int line);

/* rig_close() undoes these, also after a failure. The first leaves a with a QP. */
int rig_open(struct rig *rig);
int rig_connect(struct rig *rig);
void rig_close(struct rig *rig);
/* Returns an id with a route to b, and no QP. */
struct rdma_cm_id *rig_route(struct rig *rig, struct end *end);

int end_post(struct end *end, const struct ib_send_wr *wr);
int end_post_receive(struct end *end, u64 id, int pieces);
/* Returns the next completion, or one with IB_WC_GENERAL_ERR if none comes. */
struct ib_wc end_await(struct end *end);
/* Posts a signalled request, and returns its completion. */
struct ib_wc end_do(struct end *end, struct ib_send_wr *wr);
/* Registers all its pieces under a new key, but for @offset bytes at the start. */
struct ib_wc end_register(struct end *end, unsigned int offset, int access);

static inline u8 *end_byte(const struct end *end, u32 at)
{
	return end->pieces[at / PIECE_SIZE] + at % PIECE_SIZE;
}

#endif
