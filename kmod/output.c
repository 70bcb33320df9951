// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Gathers frames into a batch, and gives it to TCP in one call.
 *
 * TCP always takes the batch by reference. Small payloads are copied, once, with
 * their headers into pages of ours; large ones are the program's own pages, between
 * a header and a trailer on a seal page.
 */
#include "compat.h"
#include "copy.h"
#include "link.h"
#include "region.h"

/* Kept for a report and a Terminate, each of which may straddle two pages. */
#define LAST_PIECES	4
/* A batch that has copied this much goes on in pages of a higher order. */
#define BULK_COPY	SZ_16K

static struct zwk_link *link_of(struct zw_qp *core)
{
	return zwk_qp_of(core)->link;
}

static void add_piece(struct zwk_output *output, struct page *page, u32 offset,
		      u32 len)
{
	struct bio_vec *next = &output->pieces[output->size.pieces];

	if (output->size.pieces && next[-1].bv_page == page &&
	    next[-1].bv_offset + next[-1].bv_len == offset) {
		next[-1].bv_len += len;
	} else if (output->size.pieces < output->limit.pieces) {
		get_page(page);
		*next = (struct bio_vec) {
			.bv_page = page,
			.bv_offset = offset,
			.bv_len = len,
		};
		output->size.pieces++;
	} else {
		output->failed = true;
		return;
	}
	output->size.bytes += len;
}

static void drop_stage(struct page_frag *stage)
{
	if (stage->page)
		put_page(stage->page);
	*stage = (struct page_frag) {};
}

/* Between batches the stage is one page at most, since an idle QP keeps it. */
static noinline bool refill_stage(struct zwk_output *output, gfp_t gfp)
{
	struct page_frag *stage = &output->stage;

	if (stage->page && page_ref_count(stage->page) == 1) {
		stage->offset = 0;
		return true;
	}
	/* First, because the kernel's refill keeps the old size when it fails. */
	drop_stage(stage);
	if (output->size.bytes - output->size.lent_bytes >= BULK_COPY)
		return skb_page_frag_refill(1, stage, gfp);
	stage->page = alloc_page(gfp);
	stage->size = stage->page ? PAGE_SIZE : 0;
	return stage->page;
}

/* Where the next copy goes, with *@len cut to the room there; NULL after a failure. */
static void *find_room(struct zwk_link *link, u32 *len)
{
	struct zwk_output *output = &link->output;
	struct page_frag *stage = &output->stage;

	if (!output->failed && stage->offset == stage->size)
		output->failed = !refill_stage(output, zwk_link_gfp(link));
	if (output->failed)
		return NULL;
	*len = min_t(u32, *len, stage->size - stage->offset);
	return page_address(stage->page) + stage->offset;
}

static void add_staged(struct zwk_output *output, const void *copy, u32 len, u32 *crc)
{
	if (crc)
		*crc = zw_host_crc32c(*crc, copy, len);
	add_piece(output, output->stage.page, output->stage.offset, len);
	output->stage.offset += len;
}

static void add_copy(struct zwk_link *link, const u8 *from, u32 len, u32 *crc)
{
	while (len) {
		u32 piece = len;
		void *to = find_room(link, &piece);

		if (!to)
			return;
		zwk_copy(to, from, piece);
		add_staged(&link->output, to, piece, crc);
		from += piece;
		len -= piece;
	}
}

static void copy_region(struct zwk_link *link, struct zw_mr *region, u64 addr,
			u32 len, u32 *crc)
{
	while (len) {
		u32 piece = len;
		void *to = find_room(link, &piece);
		const void *from;

		if (!to || !zwk_region_enter(region)) {
			link->output.failed = true;
			return;
		}
		from = zwk_region_map(region, addr, &piece);
		zwk_copy(to, from, piece);
		zwk_region_leave(region);
		add_staged(&link->output, to, piece, crc);
		addr += piece;
		len -= piece;
	}
}

static void add_framing(struct zwk_link *link, const u8 *from, u32 len,
			enum zwk_seal_part part)
{
	struct zwk_output *output = &link->output;
	struct page *page;
	u32 offset;

	if (!output->lending) {
		add_copy(link, from, len, NULL);
		return;
	}
	page = zwk_seals_write(&link->seals, part, from, len, &offset,
			       zwk_link_gfp(link));
	if (page)
		add_piece(output, page, offset, len);
	else
		output->failed = true;
}

static void lend_page(struct zwk_output *output, struct page *page, u32 offset,
		      u32 len, u32 *crc)
{
	if (crc)
		*crc = zw_host_crc32c(*crc, page_address(page) + offset, len);
	add_piece(output, page, offset, len);
	output->size.lent_bytes += len;
}

static noinline void lend_pinned(struct zwk_output *output, struct zw_mr *region,
				 u64 addr, u32 len, u32 *crc)
{
	u32 offset;
	struct page **page = zwk_region_pages(region, addr, &offset);

	for (; len && !output->failed; page++, offset = 0) {
		u32 piece = min_t(u32, len, PAGE_SIZE - offset);

		lend_page(output, *page, offset, piece, crc);
		len -= piece;
	}
}

/* A reference keeps no slab object alive. */
static struct page *lendable_page(const void *start)
{
	struct page *page;

	if (!virt_addr_valid(start))
		return NULL;
	page = virt_to_page(start);
	return sendpage_ok(page) ? page : NULL;
}

static noinline void lend_kernel(struct zwk_link *link, struct zw_mr *region,
				 u64 addr, u32 len, u32 *crc)
{
	struct zwk_output *output = &link->output;

	while (len && !output->failed) {
		u32 piece = len;
		const void *start = zwk_region_map(region, addr, &piece);
		struct page *page;

		piece = min_t(u32, piece, PAGE_SIZE - offset_in_page(start));
		if (!zwk_region_enter(region)) {
			output->failed = true;
			return;
		}
		page = lendable_page(start);
		if (page)
			lend_page(output, page, offset_in_page(start), piece, crc);
		zwk_region_leave(region);
		if (!page) {
			copy_region(link, region, addr, piece, crc);
			output->size.unlent_bytes += piece;
		}
		addr += piece;
		len -= piece;
	}
}

/* Takes bytes off the end of the batch until it has this size. */
static void cut_back(struct zwk_output *output, const struct zwk_extent *size)
{
	u32 excess = output->size.bytes - size->bytes;

	while (output->size.pieces > size->pieces) {
		struct bio_vec *last = &output->pieces[--output->size.pieces];

		excess -= last->bv_len;
		put_page(last->bv_page);
	}
	if (excess)
		output->pieces[size->pieces - 1].bv_len -= excess;
	output->size = *size;
}

u32 zw_host_tx_mss(struct zw_qp *core)
{
	return tcp_sk(link_of(core)->sk)->mss_cache;
}

u32 zw_host_tx_unacknowledged(struct zw_qp *core)
{
	const struct zwk_link *link = link_of(core);
	const struct tcp_sock *tcp = tcp_sk(link->sk);

	return tcp->write_seq - tcp->snd_una + link->output.size.bytes;
}

bool zw_host_tx_can_zc(struct zw_qp *core)
{
	struct zwk_link *link = link_of(core);
	struct dst_entry *route;
	bool gathers;

	if (!core->ext.on && time_before(jiffies, link->loans.copy_until))
		return false;
	/* TCP itself always claims scatter-gather, and has the stack copy later. */
	rcu_read_lock();
	route = __sk_dst_get(link->sk);
	gathers = !route || (READ_ONCE(route->dev)->features & NETIF_F_SG);
	rcu_read_unlock();
	return gathers;
}

bool zw_host_tx_begin(struct zw_qp *core, const u8 *header, u32 len, bool lend)
{
	struct zwk_link *link = link_of(core);
	struct zwk_output *output = &link->output;

	if (output->size.bytes >= output->limit.bytes)
		return false;
	if (lend && !core->ext.on && !zwk_loan_open(link))
		return false;
	output->before = output->size;
	output->lending = lend;
	output->failed = false;
	add_framing(link, header, len, ZWK_SEAL_HEADER);
	return true;
}

void zw_host_tx_bytes(struct zw_qp *core, const u8 *from, u32 len, u32 *crc)
{
	add_copy(link_of(core), from, len, crc);
}

void zw_host_tx_mr(struct zw_qp *core, struct zw_mr *region, u64 addr,
		   u32 len, u32 *crc)
{
	struct zwk_link *link = link_of(core);

	if (!link->output.lending)
		copy_region(link, region, addr, len, crc);
	else if (zwk_region_is_pinned(region))
		lend_pinned(&link->output, region, addr, len, crc);
	else
		lend_kernel(link, region, addr, len, crc);
}

bool zw_host_tx_end(struct zw_qp *core, const u8 *trailer, u32 len)
{
	struct zwk_link *link = link_of(core);
	struct zwk_output *output = &link->output;

	add_framing(link, trailer, len, ZWK_SEAL_TRAILER);
	if (output->failed)
		cut_back(output, &output->before);
	return !output->failed;
}

bool zwk_output_fill(struct zwk_qp *qp, u32 budget)
{
	struct zwk_link *link = qp->link;
	struct zwk_output *output = &link->output;
	bool more;

	output->limit.bytes = budget;
	output->limit.pieces = ZWK_BATCH_PIECES - LAST_PIECES;
	more = zw_tx_fill(&qp->core);
	link->aligned = zw_tx_is_aligned(&qp->core);

	if (link->loans.open)
		link->loans.open->bytes = output->size.lent_bytes;
	else if (output->size.lent_bytes)
		zw_host_count(&qp->core, ZW_TX_ZEROCOPY_BYTES,
			      output->size.lent_bytes);
	if (output->size.unlent_bytes)
		zw_host_count(&qp->core, ZW_TX_COPIED_BYTES, output->size.unlent_bytes);
	return more;
}

void zwk_output_fill_last(struct zwk_qp *qp)
{
	struct zwk_output *output = &qp->link->output;

	output->limit.bytes = U32_MAX;
	output->limit.pieces = ZWK_BATCH_PIECES;
	zw_tx_fill(&qp->core);
}

static void drop_sent(struct zwk_link *link, u32 len)
{
	struct zwk_output *output = &link->output;

	output->size.bytes -= len;
	while (len) {
		struct bio_vec *piece = &output->pieces[output->first];

		if (len < piece->bv_len) {
			piece->bv_offset += len;
			piece->bv_len -= len;
			return;
		}
		len -= piece->bv_len;
		put_page(piece->bv_page);
		output->first++;
	}
	if (output->size.bytes)
		return;
	output->size = (struct zwk_extent) {};
	output->first = 0;
	if (output->stage.size > PAGE_SIZE)
		drop_stage(&output->stage);
	if (link->loans.open)
		zwk_loan_close(link);
}

bool zwk_output_push(struct zwk_link *link)
{
	struct zwk_output *output = &link->output;
	struct msghdr msg = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL };
	int sent;

	if (!zwk_output_pending(output))
		return true;
	iov_iter_bvec(&msg.msg_iter, ITER_SOURCE, output->pieces + output->first,
		      output->size.pieces - output->first, output->size.bytes);
	/* The core lays out each batch as the start of a segment. */
	if (link->aligned)
		msg.msg_flags |= MSG_EOR;

	if (link->loans.open) {
		msg.msg_flags |= MSG_ZEROCOPY;
		msg.msg_ubuf = &link->loans.open->ubuf;
		sent = tcp_sendmsg_locked(link->sk, &msg, output->size.bytes);
	} else {
		sent = zwk_tcp_splice(link->sk, &msg, output->size.bytes);
	}
	/* An error that lasts shows in the socket's state. */
	if (sent > 0)
		drop_sent(link, sent);
	return !zwk_output_pending(output);
}

static bool send_fin(struct sock *sk)
{
	u32 end = tcp_sk(sk)->write_seq;
	int state = sk->sk_state;

	sk->sk_prot->shutdown(sk, SEND_SHUTDOWN);
	/* With no memory for a FIN, TCP goes on as if it had sent one. */
	if (tcp_sk(sk)->write_seq == end && sk->sk_state != state) {
		/* Undoes tcp_set_state(), which is not for modules. Pairs with TCP's readers. */
		smp_store_release(&sk->sk_state, state);
		TCP_INC_STATS(sock_net(sk), TCP_MIB_CURRESTAB);
		return false;
	}
	WRITE_ONCE(sk->sk_shutdown, sk->sk_shutdown | SEND_SHUTDOWN);
	return true;
}

bool zwk_output_finish(struct zwk_link *link)
{
	return zwk_output_push(link) &&
	       ((link->sk->sk_shutdown & SEND_SHUTDOWN) || send_fin(link->sk));
}

void zwk_output_drop(struct zwk_link *link)
{
	drop_sent(link, link->output.size.bytes);
}

void zwk_output_destroy(struct zwk_link *link)
{
	zwk_output_drop(link);
	drop_stage(&link->output.stage);
}
