// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Offers the socket's bytes to the core where they lie, in their skbs.
 *
 * The core leaves a frame alone until it can check its CRC. Left in the socket,
 * such a part could fill the window and never be completed, so it is taken out by
 * reference, as a clone. A peer that sends tiny segments would make those pin far
 * more memory than they carry, so past a bound the bytes are copied instead.
 */
#include <net/tcp.h>

#include "copy.h"
#include "link.h"
#include "region.h"

/* Holds the largest frame from a card that spends a page on each packet. */
#define HELD_MEMORY_MAX	SZ_256K
#define STAGE_SIZE	SKB_WITH_OVERHEAD(PAGE_SIZE)

struct held {
	u32 offset, length;
	bool staged;
};

static struct held *held(struct sk_buff *skb)
{
	return (struct held *)skb->cb;
}

static struct zwk_input *input_of(struct zw_qp *core)
{
	return &zwk_qp_of(core)->link->input;
}

/* The sequence number of the first byte that the core has not taken. */
static u32 first_untaken(const struct zwk_input *input)
{
	return input->early->copied_seq - input->held_bytes;
}

static noinline struct sk_buff *locate_early(struct zwk_input *input, u32 *at, u32 *len)
{
	struct rb_node *node = input->early->out_of_order_queue.rb_node;
	u32 seq = first_untaken(input) + *at;
	struct sk_buff *skb = NULL;

	while (node) {
		if (after(TCP_SKB_CB(rb_to_skb(node))->seq, seq)) {
			node = node->rb_left;
		} else {
			skb = rb_to_skb(node);
			node = node->rb_right;
		}
	}
	*at = seq - TCP_SKB_CB(skb)->seq;
	*len = min(*len, skb->len - *at);
	return skb;
}

/* Turns *@at into an offset in its skb, and cuts *@len to what lies there. */
static struct sk_buff *locate(struct zwk_input *input, u32 *at, u32 *len)
{
	struct sk_buff *skb;

	if (input->early)
		return locate_early(input, at, len);
	if (*at >= input->held_bytes) {
		*at += input->offset - input->held_bytes;
		return input->skb;
	}
	for (skb = input->held.next; *at >= held(skb)->length; skb = skb->next)
		*at -= held(skb)->length;
	*len = min(*len, held(skb)->length - *at);
	*at += held(skb)->offset;
	return skb;
}

/* A card may put payload in a device's memory, which has no pages. */
static bool is_readable(const struct sk_buff *skb)
{
	const struct skb_shared_info *info = skb_shinfo(skb);
	const struct sk_buff *part;

	for (int i = 0; i < info->nr_frags; i++)
		if (!skb_frag_page(&info->frags[i]))
			return false;
	skb_walk_frags(skb, part)
		if (!is_readable(part))
			return false;
	return true;
}

/* Returns the bytes at @offset, and how many are contiguous. */
static const u8 *find_run(struct sk_buff *skb, u32 offset, u32 *len)
{
	for (;;) {
		const struct skb_shared_info *info = skb_shinfo(skb);

		*len = skb_headlen(skb) - offset;
		if (offset < skb_headlen(skb))
			return skb->data + offset;
		offset -= skb_headlen(skb);
		for (int i = 0; i < info->nr_frags; i++) {
			const skb_frag_t *frag = &info->frags[i];

			if (offset < skb_frag_size(frag)) {
				*len = skb_frag_size(frag) - offset;
				return skb_frag_address(frag) + offset;
			}
			offset -= skb_frag_size(frag);
		}
		for (skb = info->frag_list; offset >= skb->len; skb = skb->next)
			offset -= skb->len;
	}
}

static noinline void move_view(struct zwk_input *input, u32 at)
{
	u32 offset = at, len = U32_MAX, run;
	struct sk_buff *skb = locate(input, &offset, &len);
	const u8 *bytes = find_run(skb, offset, &run);

	input->view = (struct zwk_view) { bytes, at, min(len, run) };
}

/* Returns the bytes at @at, and cuts *@len to those that are contiguous. */
static const u8 *look_at(struct zwk_input *input, u32 at, u32 *len)
{
	const struct zwk_view *view = &input->view;

	if (at - view->at >= view->len)
		move_view(input, at);
	*len = min(*len, view->len - (at - view->at));
	return view->bytes + (at - view->at);
}

void zw_host_rx_read(struct zw_qp *core, u32 at, void *to, u32 len)
{
	while (len) {
		u32 piece = len;
		const u8 *from = look_at(input_of(core), at, &piece);

		zwk_copy(to, from, piece);
		at += piece;
		to += piece;
		len -= piece;
	}
}

u32 zw_host_rx_crc(struct zw_qp *core, u32 at, u32 len, u32 crc)
{
	while (len) {
		u32 piece = len;
		const u8 *from = look_at(input_of(core), at, &piece);

		crc = zw_host_crc32c(crc, from, piece);
		at += piece;
		len -= piece;
	}
	return crc;
}

bool zw_host_rx_place(struct zw_qp *core, u32 at, struct zw_mr *region,
		      u64 addr, u32 len)
{
	if (!zwk_region_enter(region))
		return false;
	while (len) {
		u32 piece = len;
		void *to = zwk_region_map(region, addr, &piece);

		zw_host_rx_read(core, at, to, piece);
		at += piece;
		addr += piece;
		len -= piece;
	}
	zwk_region_leave(region);
	return true;
}

static void append(struct zwk_input *input, struct sk_buff *skb,
		   struct held part)
{
	*held(skb) = part;
	__skb_queue_tail(&input->held, skb);
	input->held_bytes += part.length;
	input->held_memory += skb->truesize;
}

/* This and hold() take from the current skb, and return how much. */
static u32 stage(struct zwk_qp *qp, u32 offset, u32 len)
{
	struct zwk_input *input = &qp->link->input;
	struct sk_buff *skb = skb_peek_tail(&input->held);

	if (!skb || !held(skb)->staged || !skb_tailroom(skb)) {
		skb = alloc_skb(STAGE_SIZE, zwk_link_gfp(qp->link));
		if (!skb)
			return 0;
		append(input, skb, (struct held) { .staged = true });
	}
	len = min_t(u32, len, skb_tailroom(skb));
	if (skb_copy_bits(input->skb, offset, skb_put(skb, len), len)) {
		zw_qp_fail(&qp->core, ZW_ERR_LOCAL);
		return len;
	}
	held(skb)->length += len;
	input->held_bytes += len;
	zw_host_count(&qp->core, ZW_RX_STAGED_BYTES, len);
	return len;
}

static u32 hold(struct zwk_qp *qp, u32 offset, u32 len)
{
	struct zwk_input *input = &qp->link->input;
	struct sk_buff *clone;

	if (input->held_memory >= HELD_MEMORY_MAX)
		return stage(qp, offset, len);
	clone = skb_clone(input->skb, zwk_link_gfp(qp->link));
	if (!clone)
		return 0;
	append(input, clone, (struct held) { offset, len });
	return len;
}

static void drop_held(struct zwk_input *input, u32 len)
{
	input->held_bytes -= len;
	while (len) {
		struct sk_buff *skb = skb_peek(&input->held);

		if (len < held(skb)->length) {
			held(skb)->offset += len;
			held(skb)->length -= len;
			return;
		}
		len -= held(skb)->length;
		input->held_memory -= skb->truesize;
		__skb_unlink(skb, &input->held);
		consume_skb(skb);
	}
}

/* Returns how many of the @len bytes behind the held ones the core took. */
static inline u32 offer(struct zwk_qp *qp, u32 len)
{
	struct zwk_input *input = &qp->link->input;
	u32 taken, from_held;

	input->view.len = 0;
	taken = zw_rx_run(&qp->core, input->held_bytes + len);
	from_held = min(taken, input->held_bytes);
	drop_held(input, from_held);
	return taken - from_held;
}

static int take_skb(read_descriptor_t *desc, struct sk_buff *skb,
		    unsigned int offset, size_t len)
{
	struct zwk_qp *qp = desc->arg.data;
	struct zwk_input *input = &qp->link->input;
	u32 taken;

	if (zw_rx_stalled(&qp->core))
		return 0;
	/* A failed QP takes all that it is offered, and reads none of it. */
	if (unlikely(!is_readable(skb)))
		zw_qp_fail(&qp->core, ZW_ERR_LOCAL);
	input->skb = skb;
	input->offset = offset;
	taken = offer(qp, len);
	if (taken < len && !zw_rx_stalled(&qp->core)) {
		taken += hold(qp, offset + taken, len - taken);
		if (!taken)
			desc->error = -ENOMEM;
	}
	desc->count -= min_t(size_t, desc->count, taken);
	return taken;
}

enum zwk_input_result zwk_input_run(struct zwk_qp *qp, u32 budget)
{
	read_descriptor_t desc = { .arg.data = qp, .count = budget };
	struct sock *sk = qp->link->sk;

	if (zw_rx_stalled(&qp->core)) {
		if (!zw_host_recv_count(&qp->core))
			return ZWK_INPUT_DONE;
		zw_rx_resume(&qp->core);
		offer(qp, 0);
	}
	if (skb_queue_empty(&sk->sk_receive_queue))
		return ZWK_INPUT_DONE;
	/* Urgent data has no place in iWARP, and TCP would not read past it. */
	if (tcp_sk(sk)->urg_data) {
		zw_qp_fail(&qp->core, ZW_ERR_MALFORMED);
		return ZWK_INPUT_DONE;
	}

	tcp_read_sock(sk, &desc, take_skb);
	if (desc.error)
		return ZWK_INPUT_NO_MEMORY;
	if (desc.count || skb_queue_empty(&sk->sk_receive_queue))
		return ZWK_INPUT_DONE;
	return ZWK_INPUT_MORE;
}

void zwk_input_early(struct zwk_qp *qp)
{
	struct zwk_input *input = &qp->link->input;
	struct tcp_sock *tcp = tcp_sk(qp->link->sk);
	struct sk_buff *skb = skb_rb_first(&tcp->out_of_order_queue);

	input->early = tcp;
	input->view.len = 0;
	while (skb) {
		u32 start = TCP_SKB_CB(skb)->seq, end;

		/* Each byte of a run is in the last skb that starts at or before it. */
		do {
			/* It fails the QP when its turn comes. */
			if (!is_readable(skb))
				goto out;
			end = TCP_SKB_CB(skb)->seq + skb->len;
			skb = skb_rb_next(skb);
		} while (skb && !after(TCP_SKB_CB(skb)->seq, end));
		if (after(start, tcp->copied_seq))
			zw_rx_early(&qp->core, start - first_untaken(input), end - start);
	}
out:
	input->early = NULL;
}
