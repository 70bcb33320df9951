// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Gathers frames into a batch, and gives it to TCP in one call.
 *
 * TCP always takes the batch by reference. Small payloads are copied, once, with
 * their headers into pages of ours; large ones are the program's own pages, between
 * a header and a trailer on a framing page.
 */
#include "kmod/base/compat.h"
#include "kmod/mem/keys.h"
#include "kmod/tcp/conn.h"
#include "kmod/tcp/copy.h"
#include "kmod/tcp/tx.h"

/* Kept for an ack and a Terminate, each of which may straddle two pages. */
#define LAST_PIECES	4
/* A batch that has copied this much goes on in pages of a higher order. */
#define BULK_COPY	SZ_16K

static struct zwk_conn *conn_of(struct zw_qp *core)
{
	return zwk_qp_of(core)->conn;
}

static void add_piece(struct zwk_tx *tx, struct page *page, u32 offset,
		      u32 len)
{
	struct bio_vec *next = &tx->pieces[tx->size.pieces];

	if (tx->size.pieces && next[-1].bv_page == page &&
	    next[-1].bv_offset + next[-1].bv_len == offset) {
		next[-1].bv_len += len;
	} else if (tx->size.pieces < tx->limit.pieces) {
		get_page(page);
		*next = (struct bio_vec) {
			.bv_page = page,
			.bv_offset = offset,
			.bv_len = len,
		};
		tx->size.pieces++;
	} else {
		tx->failed = true;
		return;
	}
	tx->size.bytes += len;
}

static void drop_stage(struct page_frag *stage)
{
	if (stage->page)
		put_page(stage->page);
	*stage = (struct page_frag) {};
}

/* Between batches the stage is one page at most, since an idle QP keeps it. */
static noinline bool refill_stage(struct zwk_tx *tx, gfp_t gfp)
{
	struct page_frag *stage = &tx->stage;

	if (stage->page && page_ref_count(stage->page) == 1) {
		stage->offset = 0;
		return true;
	}
	/* First, because the kernel's refill keeps the old size when it fails. */
	drop_stage(stage);
	if (tx->size.bytes - tx->size.zc_bytes >= BULK_COPY)
		return skb_page_frag_refill(1, stage, gfp);
	stage->page = alloc_page(gfp);
	stage->size = stage->page ? PAGE_SIZE : 0;
	return stage->page;
}

/* Where the next copy goes, with *@len cut to the room there; NULL after a failure. */
static void *find_room(struct zwk_conn *conn, u32 *len)
{
	struct zwk_tx *tx = &conn->tx;
	struct page_frag *stage = &tx->stage;

	if (!tx->failed && stage->offset == stage->size)
		tx->failed = !refill_stage(tx, zwk_conn_gfp(conn));
	if (tx->failed)
		return NULL;
	*len = min_t(u32, *len, stage->size - stage->offset);
	return page_address(stage->page) + stage->offset;
}

static void add_staged(struct zwk_tx *tx, const void *copy, u32 len, u32 *crc)
{
	if (crc)
		*crc = zw_host_crc32c(*crc, copy, len);
	add_piece(tx, tx->stage.page, tx->stage.offset, len);
	tx->stage.offset += len;
}

static void add_copy(struct zwk_conn *conn, const u8 *from, u32 len, u32 *crc)
{
	while (len) {
		u32 piece = len;
		void *to = find_room(conn, &piece);

		if (!to)
			return;
		zwk_copy(to, from, piece);
		add_staged(&conn->tx, to, piece, crc);
		from += piece;
		len -= piece;
	}
}

static void copy_region(struct zwk_conn *conn, struct zw_mr *region, u64 addr,
			u32 len, u32 *crc)
{
	while (len) {
		u32 piece = len;
		void *to = find_room(conn, &piece);
		const void *from;

		if (!to || !zwk_region_enter(region, addr, piece, false)) {
			conn->tx.failed = true;
			return;
		}
		from = zwk_region_map(region, addr, &piece);
		zwk_copy(to, from, piece);
		zwk_region_leave(region);
		add_staged(&conn->tx, to, piece, crc);
		addr += piece;
		len -= piece;
	}
}

static void add_framing(struct zwk_conn *conn, const u8 *from, u32 len,
			enum zwk_framing_part part)
{
	struct zwk_tx *tx = &conn->tx;
	struct page *page;
	u32 offset;

	if (!tx->zerocopy) {
		add_copy(conn, from, len, NULL);
		return;
	}
	page = zwk_framing_write(&conn->framing, part, from, len, &offset,
				 zwk_conn_gfp(conn));
	if (page)
		add_piece(tx, page, offset, len);
	else
		tx->failed = true;
}

static void zc_add_page(struct zwk_tx *tx, struct page *page, u32 offset,
			u32 len, u32 *crc)
{
	if (crc)
		*crc = zw_host_crc32c(*crc, page_address(page) + offset, len);
	add_piece(tx, page, offset, len);
	tx->size.zc_bytes += len;
}

/* A sum starts slowly, so neighbouring pages have one between them. */
static u32 sum_pinned(struct zw_mr *region, u64 addr, u32 len, u32 crc)
{
	while (len) {
		u32 piece = len;
		const void *start = zwk_region_map(region, addr, &piece);

		crc = zw_host_crc32c(crc, start, piece);
		addr += piece;
		len -= piece;
	}
	return crc;
}

static noinline void zc_add_pinned(struct zwk_tx *tx, struct zw_mr *region,
				   u64 addr, u32 len, u32 *crc)
{
	u32 offset;
	struct page **page = zwk_region_pages(region, addr, &offset);

	if (crc)
		*crc = sum_pinned(region, addr, len, *crc);
	for (; len && !tx->failed; page++, offset = 0) {
		u32 piece = min_t(u32, len, PAGE_SIZE - offset);

		zc_add_page(tx, *page, offset, piece, NULL);
		len -= piece;
	}
}

/* A reference keeps no slab object alive. */
static struct page *zc_page(const void *start)
{
	struct page *page;

	if (!virt_addr_valid(start))
		return NULL;
	page = virt_to_page(start);
	return sendpage_ok(page) ? page : NULL;
}

static noinline void zc_add_kernel(struct zwk_conn *conn, struct zw_mr *region,
				   u64 addr, u32 len, u32 *crc)
{
	struct zwk_tx *tx = &conn->tx;

	while (len && !tx->failed) {
		u32 piece = len;
		const void *start = zwk_region_map(region, addr, &piece);
		struct page *page;

		piece = min_t(u32, piece, PAGE_SIZE - offset_in_page(start));
		if (!zwk_region_enter(region, addr, piece, false)) {
			tx->failed = true;
			return;
		}
		page = zc_page(start);
		if (page)
			zc_add_page(tx, page, offset_in_page(start), piece, crc);
		zwk_region_leave(region);
		if (!page) {
			copy_region(conn, region, addr, piece, crc);
			tx->size.zc_copied_bytes += piece;
		}
		addr += piece;
		len -= piece;
	}
}

/* Takes bytes off the end of the batch until it has this size. */
static void cut_back(struct zwk_tx *tx, const struct zwk_extent *size)
{
	u32 excess = tx->size.bytes - size->bytes;

	while (tx->size.pieces > size->pieces) {
		struct bio_vec *last = &tx->pieces[--tx->size.pieces];

		excess -= last->bv_len;
		put_page(last->bv_page);
	}
	if (excess)
		tx->pieces[size->pieces - 1].bv_len -= excess;
	tx->size = *size;
}

u32 zw_host_tx_mss(struct zw_qp *core)
{
	return tcp_sk(conn_of(core)->sk)->mss_cache;
}

u32 zw_host_tx_unacknowledged(struct zw_qp *core)
{
	const struct zwk_conn *conn = conn_of(core);
	const struct tcp_sock *tcp = tcp_sk(conn->sk);

	return tcp->write_seq - tcp->snd_una + conn->tx.size.bytes;
}

bool zw_host_tx_can_zc(struct zw_qp *core)
{
	struct zwk_conn *conn = conn_of(core);
	struct dst_entry *route;
	bool gathers;

	if (!zw_qp_is_extended(core) && time_before(jiffies, conn->zc_list.copy_until))
		return false;
	/* TCP itself always claims scatter-gather, and has the stack copy later. */
	rcu_read_lock();
	route = __sk_dst_get(conn->sk);
	gathers = !route || (READ_ONCE(route->dev)->features & NETIF_F_SG);
	rcu_read_unlock();
	return gathers;
}

bool zw_host_tx_begin(struct zw_qp *core, const u8 *header, u32 len, bool zerocopy)
{
	struct zwk_conn *conn = conn_of(core);
	struct zwk_tx *tx = &conn->tx;

	if (tx->size.bytes >= tx->limit.bytes)
		return false;
	if (zerocopy && !zw_qp_is_extended(core) && !zwk_zc_open(conn))
		return false;
	tx->before = tx->size;
	tx->zerocopy = zerocopy;
	tx->failed = false;
	add_framing(conn, header, len, ZWK_FRAMING_HEADER);
	return true;
}

void zw_host_tx_bytes(struct zw_qp *core, const u8 *from, u32 len, u32 *crc)
{
	add_copy(conn_of(core), from, len, crc);
}

void zw_host_tx_mr(struct zw_qp *core, struct zw_mr *region, u64 addr,
		   u32 len, u32 *crc)
{
	struct zwk_conn *conn = conn_of(core);

	if (!conn->tx.zerocopy)
		copy_region(conn, region, addr, len, crc);
	else if (zwk_region_is_pinned(region))
		zc_add_pinned(&conn->tx, region, addr, len, crc);
	else
		zc_add_kernel(conn, region, addr, len, crc);
}

bool zw_host_tx_end(struct zw_qp *core, const u8 *trailer, u32 len)
{
	struct zwk_conn *conn = conn_of(core);
	struct zwk_tx *tx = &conn->tx;

	add_framing(conn, trailer, len, ZWK_FRAMING_TRAILER);
	if (tx->failed)
		cut_back(tx, &tx->before);
	return !tx->failed;
}

bool zwk_tx_fill(struct zwk_qp *qp, u32 budget)
{
	struct zwk_conn *conn = qp->conn;
	struct zwk_tx *tx = &conn->tx;
	bool more;

	tx->limit.bytes = budget;
	tx->limit.pieces = ZWK_BATCH_PIECES - LAST_PIECES;
	more = zw_tx_fill(&qp->core);
	conn->aligned = zw_tx_is_aligned(&qp->core);

	if (conn->zc_list.open)
		conn->zc_list.open->bytes = tx->size.zc_bytes;
	else if (tx->size.zc_bytes)
		zw_host_count(&qp->core, ZW_TX_ZEROCOPY_BYTES,
			      tx->size.zc_bytes);
	if (tx->size.zc_copied_bytes)
		zw_host_count(&qp->core, ZW_TX_COPIED_BYTES, tx->size.zc_copied_bytes);
	return more;
}

void zwk_tx_fill_last(struct zwk_qp *qp)
{
	struct zwk_tx *tx = &qp->conn->tx;

	tx->limit.bytes = U32_MAX;
	tx->limit.pieces = ZWK_BATCH_PIECES;
	zw_tx_fill(&qp->core);
}

static void drop_sent(struct zwk_conn *conn, u32 len)
{
	struct zwk_tx *tx = &conn->tx;

	tx->size.bytes -= len;
	while (len) {
		struct bio_vec *piece = &tx->pieces[tx->first];

		if (len < piece->bv_len) {
			piece->bv_offset += len;
			piece->bv_len -= len;
			return;
		}
		len -= piece->bv_len;
		put_page(piece->bv_page);
		tx->first++;
	}
	if (tx->size.bytes)
		return;
	tx->size = (struct zwk_extent) {};
	tx->first = 0;
	if (tx->stage.size > PAGE_SIZE)
		drop_stage(&tx->stage);
	if (conn->zc_list.open)
		zwk_zc_close(conn);
}

bool zwk_tx_push(struct zwk_conn *conn)
{
	struct zwk_tx *tx = &conn->tx;
	struct msghdr msg = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL };
	int sent;

	if (!zwk_tx_pending(tx))
		return true;
	iov_iter_bvec(&msg.msg_iter, ITER_SOURCE, tx->pieces + tx->first,
		      tx->size.pieces - tx->first, tx->size.bytes);
	/* The core lays out each batch as the start of a segment. */
	if (conn->aligned)
		msg.msg_flags |= MSG_EOR;

	if (conn->zc_list.open) {
		msg.msg_flags |= MSG_ZEROCOPY;
		msg.msg_ubuf = &conn->zc_list.open->ubuf;
		sent = tcp_sendmsg_locked(conn->sk, &msg, tx->size.bytes);
	} else {
		sent = zwk_tcp_splice(conn->sk, &msg, tx->size.bytes);
	}
	/* An error that lasts shows in the socket's state. */
	if (sent > 0)
		drop_sent(conn, sent);
	return !zwk_tx_pending(tx);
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

bool zwk_tx_finish(struct zwk_conn *conn)
{
	return zwk_tx_push(conn) &&
	       ((conn->sk->sk_shutdown & SEND_SHUTDOWN) || send_fin(conn->sk));
}

void zwk_tx_drop(struct zwk_conn *conn)
{
	drop_sent(conn, conn->tx.size.bytes);
}

void zwk_tx_destroy(struct zwk_conn *conn)
{
	zwk_tx_drop(conn);
	drop_stage(&conn->tx.stage);
}
