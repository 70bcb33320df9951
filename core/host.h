/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * What the core needs from its host, bound at link time.
 *
 * The core has no sockets, locks, clock or threads. The host makes sure that
 * only one call is under way for a queue pair, and none of these functions may
 * call back into the core. Its zw_platform.h supplies u8 to u64, bool, offsetof(),
 * the mem*() functions, snprintf(), the errno names, and the accesses to shared
 * memory that lib/platform/zw_platform.h lists.
 */
#ifndef ZW_CORE_HOST_H
#define ZW_CORE_HOST_H

#include <zw_platform.h>

struct zw_atomic;
struct zw_completion;
struct zw_connect;
struct zw_qp;
struct zw_receive;
struct zw_mr;
struct zw_request;

/* Work queues */

/*
 * Copies request number @index into @req, whose SGEs have room for the QP's
 * limit, and returns false if it has not been posted. A request that makes no
 * sense is returned with a status and no SGEs. Inline data must stay where it
 * is until the request is retired.
 */
bool zw_host_send_fetch(struct zw_qp *qp, u32 index, struct zw_request *req);
/* The requests before number @index are finished with. */
void zw_host_send_retire(struct zw_qp *qp, u32 index);
u32 zw_host_recv_count(struct zw_qp *qp);
/* Takes the oldest receive off its queue, if there is one. */
bool zw_host_recv_take(struct zw_qp *qp, struct zw_receive *recv);
void zw_host_complete(struct zw_qp *qp, const struct zw_completion *done);
/* Whether the entry that once made that CQ's tail @end has yet to be polled. */
bool zw_host_cq_holds(struct zw_qp *qp, bool recv, u32 end);
/*
 * An XRC target's receives now come from the SRQ with this number, and complete on its CQ.
 * Returns that SRQ's PD; or NULL if the QP's domain has none, and then it has no receives.
 */
const void *zw_host_srq_select(struct zw_qp *qp, u32 number);

/*
 * Start-up. These never wait, and fail with a negative errno: -EAGAIN if TCP is still
 * connecting, or nothing has come. The two that receive return a length.
 */

/*
 * Starts to connect a new socket to @port, and puts it in connect->sock in place of any
 * other. Unless this is the @last try, -EADDRNOTAVAIL leads to another.
 */
int zw_host_connect(struct zw_connect *connect, u16 port, bool last);
/* Sends all of it, or fails. */
int zw_host_startup_send(void *sock, const u8 *from, u32 len);
int zw_host_startup_recv(void *sock, u8 *to, u32 len);
/* To and from the peer's port mapper. The first call opens a UDP socket. */
int zw_host_mapper_send(struct zw_connect *connect, const u8 *from, u32 len);
int zw_host_mapper_recv(struct zw_connect *connect, u8 *to, u32 len);

/* Memory */

/* A region stays usable until it is put; see zw_qp_revoke(). */
struct zw_mr *zw_host_mr_get(struct zw_qp *qp, u32 key);
void zw_host_mr_put(struct zw_mr *mr);
/* These return whether the key, or the request, allowed it. */
bool zw_host_invalidate(struct zw_qp *qp, u32 key, bool by_peer);
bool zw_host_bind(struct zw_qp *qp, const struct zw_request *req);

/*
 * A revocable region may be invalidated through another QP at any moment. From then
 * on this and the two functions that place bytes store nothing, and return false.
 * They also fail while an on-demand region lacks one of the pages.
 */
bool zw_host_atomic(struct zw_mr *mr, const struct zw_atomic *atomic,
		    u64 *old);
/* Nor does a frame that was copied from it after that moment stay in the batch. */
bool zw_host_mr_has_ended(struct zw_mr *mr);

/*
 * On-demand regions. The core asks before each access, which must never wait for a page.
 * If one goes in between, the access fails, or the frame is refused, and the core asks again.
 */
bool zw_host_mr_is_present(struct zw_qp *qp, struct zw_mr *mr, u64 addr, u32 len, bool write);

enum zw_fault_status {
	ZW_FAULT_PENDING,
	ZW_FAULT_OVER,		/* the pages have come, or are to be asked for again */
	ZW_FAULT_FAILED,	/* some of the @len bytes cannot be had */
};

/*
 * A QP has at most one fault for reading and one for writing. The host brings in the @len
 * bytes and, if it can, the @ahead bytes behind them, and then runs the QP.
 */
void zw_host_fault_begin(struct zw_qp *qp, struct zw_mr *mr, u64 addr, u32 len, u32 ahead,
			 bool write);
enum zw_fault_status zw_host_fault_status(struct zw_qp *qp, bool write);
/* Does not wait for one that is pending. */
void zw_host_fault_end(struct zw_qp *qp, bool write);

/* Input: @at is an offset from the first byte that the core has not taken. */

void zw_host_rx_read(struct zw_qp *qp, u32 at, void *to, u32 len);
u32 zw_host_rx_crc(struct zw_qp *qp, u32 at, u32 len, u32 crc);
bool zw_host_rx_place(struct zw_qp *qp, u32 at, struct zw_mr *mr,
		      u64 addr, u32 len);

/* Programs poll on a message's last byte or word. */
#define ZW_LAST_BYTES	8

/* Stores a message's last bytes in ascending order, after all earlier ones. */
bool zw_host_place_last(struct zw_mr *mr, u64 addr, const u8 *from,
			u32 len);

/*
 * Output. Frames are appended to a batch, which the host gives to TCP when
 * zw_tx_fill() returns. Either end of a frame may refuse it for lack of room,
 * and then none of it is in the batch. Payload is copied, and summed into @crc
 * (unless that is NULL) from the copy.
 *
 * The payload of a frame begun with @zc is passed by reference instead. Until
 * the frame is confirmed, the host must be able to poison its header and trailer
 * in flight with zw_poison_header() and zw_poison_trailer().
 */

u32 zw_host_tx_mss(struct zw_qp *qp);
/* Bytes of frames that are known not to have reached the peer's TCP. */
u32 zw_host_tx_unacknowledged(struct zw_qp *qp);
bool zw_host_tx_can_zc(struct zw_qp *qp);
bool zw_host_tx_begin(struct zw_qp *qp, const u8 *header, u32 len, bool zc);
void zw_host_tx_bytes(struct zw_qp *qp, const u8 *from, u32 len, u32 *crc);
void zw_host_tx_mr(struct zw_qp *qp, struct zw_mr *mr, u64 addr,
		   u32 len, u32 *crc);
bool zw_host_tx_end(struct zw_qp *qp, const u8 *trailer, u32 len);

/* Behaves as zw_crc32c(), by the fastest means that the host has. */
u32 zw_host_crc32c(u32 crc, const void *data, size_t len);

/*
 * The host itself counts zero-copy and staged bytes: only it sees their fate. Users keep
 * files of counters in this order, so a new one goes last.
 */
enum zw_counter {
	ZW_TX_ZEROCOPY_BYTES,
	ZW_TX_COPIED_BYTES,
	ZW_RX_PLACED_BYTES,
	ZW_RX_STAGED_BYTES,
	ZW_CRC_ERRORS,
	ZW_TERMINATES_SENT,
	ZW_TERMINATES_RECEIVED,
	ZW_LATE_RECEIVES,
	ZW_DATAGRAMS_DROPPED,
	ZW_RX_EARLY_PLACED_BYTES,
	ZW_PEER_TIMEOUTS,
	ZW_RX_CHANGED_FRAMES,
	ZW_PAGE_FAULTS,
	ZW_COUNTERS
};

void zw_host_count(struct zw_qp *qp, enum zw_counter counter, u32 amount);

#endif
