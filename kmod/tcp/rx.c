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

#include "kmod/mem/keys.h"
#include "kmod/tcp/conn.h"
#include "kmod/tcp/copy.h"
#include "kmod/tcp/rx.h"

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

static struct zwk_rx *rx_of(struct zw_qp *core)
{
	return &zwk_qp_of(core)->conn->rx;
}

/* The sequence number of the first byte that the core has not taken. */
static u32 first_untaken(const struct zwk_rx *rx)
{
	return rx->early->copied_seq - rx->held_bytes;
}

static noinline struct sk_buff *locate_early(struct zwk_rx *rx, u32 *at, u32 *len)
{
	struct rb_node *node = rx->early->out_of_order_queue.rb_node;
	u32 seq = first_untaken(rx) + *at;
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
static struct sk_buff *locate(struct zwk_rx *rx, u32 *at, u32 *len)
{
	struct sk_buff *skb;

	if (rx->early)
		return locate_early(rx, at, len);
	if (*at >= rx->held_bytes) {
		*at += rx->offset - rx->held_bytes;
		return rx->skb;
	}
	for (skb = rx->held.next; *at >= held(skb)->length; skb = skb->next)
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

static noinline void move_view(struct zwk_rx *rx, u32 at)
{
	u32 offset = at, len = U32_MAX, run;
	struct sk_buff *skb = locate(rx, &offset, &len);
	const u8 *bytes = find_run(skb, offset, &run);

	rx->view = (struct zwk_view) { bytes, at, min(len, run) };
}

/* Returns the bytes at @at, and cuts *@len to those that are contiguous. */
static const u8 *look_at(struct zwk_rx *rx, u32 at, u32 *len)
{
	const struct zwk_view *view = &rx->view;

	if (at - view->at >= view->len)
		move_view(rx, at);
	*len = min(*len, view->len - (at - view->at));
	return view->bytes + (at - view->at);
}

void zw_host_rx_read(struct zw_qp *core, u32 at, void *to, u32 len)
{
	while (len) {
		u32 piece = len;
		const u8 *from = look_at(rx_of(core), at, &piece);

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
		const u8 *from = look_at(rx_of(core), at, &piece);

		crc = zw_host_crc32c(crc, from, piece);
		at += piece;
		len -= piece;
	}
	return crc;
}

bool zw_host_rx_place(struct zw_qp *core, u32 at, struct zw_mr *region,
		      u64 addr, u32 len)
{
	if (!zwk_region_enter(region, addr, len, true))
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

static void append(struct zwk_rx *rx, struct sk_buff *skb,
		   struct held part)
{
	*held(skb) = part;
	__skb_queue_tail(&rx->held, skb);
	rx->held_bytes += part.length;
	rx->held_memory += skb->truesize;
}

/* This and hold() take from the current skb, and return how much. */
static u32 stage(struct zwk_qp *qp, u32 offset, u32 len)
{
	struct zwk_rx *rx = &qp->conn->rx;
	struct sk_buff *skb = skb_peek_tail(&rx->held);

	if (!skb || !held(skb)->staged || !skb_tailroom(skb)) {
		skb = alloc_skb(STAGE_SIZE, zwk_conn_gfp(qp->conn));
		if (!skb)
			return 0;
		append(rx, skb, (struct held) { .staged = true });
	}
	len = min_t(u32, len, skb_tailroom(skb));
	if (skb_copy_bits(rx->skb, offset, skb_put(skb, len), len)) {
		zw_qp_fail(&qp->core, ZW_ERR_LOCAL);
		return len;
	}
	held(skb)->length += len;
	rx->held_bytes += len;
	zw_host_count(&qp->core, ZW_RX_STAGED_BYTES, len);
	return len;
}

static u32 hold(struct zwk_qp *qp, u32 offset, u32 len)
{
	struct zwk_rx *rx = &qp->conn->rx;
	struct sk_buff *clone;

	if (rx->held_memory >= HELD_MEMORY_MAX)
		return stage(qp, offset, len);
	clone = skb_clone(rx->skb, zwk_conn_gfp(qp->conn));
	if (!clone)
		return 0;
	append(rx, clone, (struct held) { offset, len });
	return len;
}

static void drop_held(struct zwk_rx *rx, u32 len)
{
	rx->held_bytes -= len;
	while (len) {
		struct sk_buff *skb = skb_peek(&rx->held);

		if (len < held(skb)->length) {
			held(skb)->offset += len;
			held(skb)->length -= len;
			return;
		}
		len -= held(skb)->length;
		rx->held_memory -= skb->truesize;
		__skb_unlink(skb, &rx->held);
		consume_skb(skb);
	}
}

/* Returns how many of the @len bytes behind the held ones the core took. */
static inline u32 offer(struct zwk_qp *qp, u32 len)
{
	struct zwk_rx *rx = &qp->conn->rx;
	u32 taken, from_held;

	rx->view.len = 0;
	taken = zw_rx_run(&qp->core, rx->held_bytes + len);
	from_held = min(taken, rx->held_bytes);
	drop_held(rx, from_held);
	return taken - from_held;
}

static int take_skb(read_descriptor_t *desc, struct sk_buff *skb,
		    unsigned int offset, size_t len)
{
	struct zwk_qp *qp = desc->arg.data;
	struct zwk_rx *rx = &qp->conn->rx;
	u32 taken;

	if (zw_rx_stalled(&qp->core))
		return 0;
	/* A failed QP takes all that it is offered, and reads none of it. */
	if (unlikely(!is_readable(skb)))
		zw_qp_fail(&qp->core, ZW_ERR_LOCAL);
	rx->skb = skb;
	rx->offset = offset;
	taken = offer(qp, len);
	if (taken < len && !zw_rx_stalled(&qp->core)) {
		taken += hold(qp, offset + taken, len - taken);
		if (!taken)
			desc->error = -ENOMEM;
	}
	desc->count -= min_t(size_t, desc->count, taken);
	return taken;
}

enum zwk_rx_result zwk_rx_run(struct zwk_qp *qp, u32 budget)
{
	read_descriptor_t desc = { .arg.data = qp, .count = budget };
	struct sock *sk = qp->conn->sk;

	if (zw_rx_stalled(&qp->core)) {
		if (!zw_rx_resume(&qp->core))
			return ZWK_RX_DONE;
		offer(qp, 0);
	}
	if (skb_queue_empty(&sk->sk_receive_queue))
		return ZWK_RX_DONE;
	/* Urgent data has no place in iWARP, and TCP would not read past it. */
	if (tcp_sk(sk)->urg_data) {
		zw_qp_fail(&qp->core, ZW_ERR_MALFORMED);
		return ZWK_RX_DONE;
	}

	tcp_read_sock(sk, &desc, take_skb);
	if (desc.error)
		return ZWK_RX_NO_MEMORY;
	if (desc.count || skb_queue_empty(&sk->sk_receive_queue))
		return ZWK_RX_DONE;
	return ZWK_RX_MORE;
}

void zwk_rx_early(struct zwk_qp *qp)
{
	struct zwk_rx *rx = &qp->conn->rx;
	struct tcp_sock *tcp = tcp_sk(qp->conn->sk);
	struct sk_buff *skb = skb_rb_first(&tcp->out_of_order_queue);

	rx->early = tcp;
	rx->view.len = 0;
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
			zw_rx_early(&qp->core, start - first_untaken(rx), end - start);
	}
out:
	rx->early = NULL;
}
