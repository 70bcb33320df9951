// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "direct.h"
#include "mpa_connect.h"
#include "waits.h"

/* Programs tell their peer to connect and only then listen; perftest is one. */
#define RECONNECT_TIME	(1000 * ZW_MSEC)
#define RECONNECT_PAUSE	(20 * ZW_MSEC)

static int send_frame(void *sock, const u8 *frame, u32 len)
{
	int err = zw_host_startup_send(sock, frame, len);

	return err == -EPIPE ? -ECONNRESET : err;
}

int zw_startup_read(void *sock, struct zw_startup *peer, enum zw_startup_result *result)
{
	while (*result == ZW_STARTUP_MORE) {
		int got = zw_host_startup_recv(sock, peer->frame + peer->received,
					       zw_startup_wanted(peer));

		if (got == -EAGAIN)
			return -EINPROGRESS;
		if (got <= 0)
			return got ? got : -ECONNRESET;
		*result = zw_startup_received(peer, got);
	}
	return 0;
}

/* The first bytes on a connected socket always fit, if there is memory. */
static int send_reply(void *sock, const u8 *frame, u32 len)
{
	int err = send_frame(sock, frame, len);

	return err == -EAGAIN ? -ENOMEM : err;
}

int zw_passive_accept(void *sock, const struct zw_startup *peer,
		      const struct zw_mpa_params *params, struct zw_negotiated *negotiated)
{
	u8 frame[ZW_STARTUP_MAX];

	return send_reply(sock, frame, zw_startup_accept(peer, params, negotiated, frame));
}

int zw_passive_reject(void *sock, const struct zw_startup *peer,
		      const struct zw_mpa_params *params)
{
	u8 frame[ZW_STARTUP_MAX];

	return send_reply(sock, frame, zw_startup_reject(peer, params, frame));
}

static bool may_reconnect(const struct zw_connect *connect, u64 now)
{
	return connect->kind == ZW_CONNECT_CM && now - connect->since <= RECONNECT_TIME;
}

static int reconnect_later(struct zw_connect *connect, int err, u64 now)
{
	if (!may_reconnect(connect, now))
		return err;
	connect->paused_until = now + RECONNECT_PAUSE + (now - connect->since) / 2;
	return -EINPROGRESS;
}

static int open_socket(struct zw_connect *connect, u64 now)
{
	int err = zw_host_connect(connect, connect->port, !may_reconnect(connect, now));

	connect->requested = false;
	connect->paused_until = 0;
	connect->asking = false;
	connect->result = ZW_STARTUP_MORE;
	zw_startup_init(&connect->peer, true);
	/* A connection between the same two ends may still be closing. */
	if (err == -EADDRNOTAVAIL)
		return reconnect_later(connect, err, now);
	return err ? err : -EINPROGRESS;
}

static int begin_attempt(struct zw_connect *connect, u64 now)
{
	struct zw_query *query = &connect->query;

	if (!query->patience)
		return open_socket(connect, now);
	connect->asking = true;
	connect->paused_until = now + query->patience * ZW_MSEC;
	query->over = false;
	query->roce = false;
	query->due = 0;
	return -EINPROGRESS;
}

/* The mapper has answered, or will not. */
static int stop_asking(struct zw_connect *connect, u64 now)
{
	connect->asking = false;
	if (connect->query.roce_only && !connect->query.roce)
		return reconnect_later(connect, -ECONNREFUSED, now);
	return open_socket(connect, now);
}

int zw_connect_start(struct zw_connect *connect, const struct zw_qp *qp,
		     enum zw_connect_kind kind, const struct zw_mpa_params *params, u16 port,
		     u64 now)
{
	connect->qp = qp;
	connect->kind = kind;
	connect->port = port;
	connect->since = now;
	connect->query.over |= kind != ZW_CONNECT_CM;
	connect->params = *params;
	connect->params.private_data = connect->private_data;
	if (params->private_length)
		memcpy(connect->private_data, params->private_data, params->private_length);
	connect->outcome = begin_attempt(connect, now);
	return connect->outcome == -EINPROGRESS ? 0 : connect->outcome;
}

static int send_request(struct zw_connect *connect)
{
	bool looped = connect->kind == ZW_CONNECT_LOOP;
	u8 frame[ZW_STARTUP_MAX];
	u32 len;
	int err;

	connect->params.cm.present = connect->query.roce;
	len = zw_startup_request(&connect->params, frame);
	err = send_frame(connect->sock, frame, looped ? 0 : len);
	if (err)
		return err == -EAGAIN ? -EINPROGRESS : err;
	connect->requested = true;
	if (looped)
		connect->result = ZW_STARTUP_DONE;
	return 0;
}

/* Returns 0 once there is a reply of any kind. */
static int exchange(struct zw_connect *connect, u64 now)
{
	int err;

	if (now < connect->paused_until)
		return -EINPROGRESS;
	if (connect->paused_until)
		return connect->asking ? stop_asking(connect, now) : begin_attempt(connect, now);
	err = connect->requested ? 0 : send_request(connect);
	if (err)
		return err == -ECONNREFUSED ? reconnect_later(connect, err, now) : err;
	err = zw_startup_read(connect->sock, &connect->peer, &connect->result);
	/* The listener may have just left that port to a TCP service. */
	if (err == -ECONNRESET && connect->params.cm.present)
		return reconnect_later(connect, err, now);
	/* RFC 6581: a peer that knows only revision 1 just closes. */
	if (err == -ECONNRESET && connect->kind == ZW_CONNECT_CM && !connect->peer.received &&
	    connect->params.revision == 2) {
		connect->params.revision = 1;
		return open_socket(connect, now);
	}
	return err;
}

/* An adapter's listener is on another port, and a TCP service may have the one named. */
static void ask_mapper(struct zw_connect *connect, u32 waited, u64 now)
{
	struct zw_query *query = &connect->query;
	u8 message[ZW_MAPPER_ROOM];
	u16 port = connect->port;
	int got = query->started ? zw_host_mapper_recv(connect, message, sizeof(message)) : -EAGAIN;

	if (got >= 0 && zw_query_take(query, message, got, &port))
		zw_host_mapper_send(connect, message, ZW_MAPPER_REPLY_SIZE);
	else if (got < 0 && got != -EAGAIN)
		query->over = true;
	if (zw_query_step(query, waited, zw_connect_is_paused(connect)) &&
	    zw_host_mapper_send(connect, query->request, sizeof(query->request)))
		query->over = true;
	if (port == connect->port)
		return;
	connect->port = port;
	connect->params.revision = 2;
	connect->outcome = open_socket(connect, now);
}

/* Until a listener that looks like RoCE has been found, one may yet come. */
static void follow_mapper(struct zw_connect *connect, u32 waited, u64 now)
{
	struct zw_query *query = &connect->query;
	u8 message[ZW_MAPPER_ROOM];
	u16 port = connect->port;
	int got = query->started ? zw_host_mapper_recv(connect, message, sizeof(message)) : -EAGAIN;
	bool answered;

	query->rejected = got < 0 && got != -EAGAIN;
	if (got >= 0 && zw_query_take(query, message, got, &port) && !query->roce)
		zw_host_mapper_send(connect, message, ZW_MAPPER_REPLY_SIZE);
	answered = query->over || query->rejected;
	query->over = query->roce;
	if (zw_query_step(query, waited, false) &&
	    zw_host_mapper_send(connect, query->request, sizeof(query->request)))
		answered = true;
	if (port == connect->port && !(answered && connect->asking))
		return;
	connect->port = port;
	connect->params.revision = 2;
	connect->outcome = stop_asking(connect, now);
}

static int judge_reply(const struct zw_connect *connect)
{
	const struct zw_startup *peer = &connect->peer;
	bool rejected = connect->result == ZW_STARTUP_REJECTED;

	if (connect->result == ZW_STARTUP_MALFORMED)
		return -EPROTO;
	if (connect->kind == ZW_CONNECT_CM && rejected)
		return -ECONNREFUSED;
	if (connect->kind == ZW_CONNECT_CM)
		return zw_private_data_overflows(peer) ? -EMSGSIZE : 0;
	if (rejected)
		return zw_is_deferral(peer) ? -EAGAIN : -ENXIO;
	return connect->kind == ZW_CONNECT_LOOP || peer->extension ? 0 : -EPROTO;
}

int zw_connect_wait(struct zw_connect *connect, u64 now)
{
	connect->due = connect->since + ZW_STARTUP_TIME * ZW_MSEC;
	if (connect->qp && connect->qp->state != ZW_IDLE)
		return -ECONNABORTED;
	return now < connect->due ? -EINPROGRESS : -ETIMEDOUT;
}

int zw_connect_advance(struct zw_connect *connect, u64 now)
{
	u32 waited = (now - connect->since) / ZW_MSEC;
	int err = zw_connect_wait(connect, now);

	if (err == -ECONNABORTED)
		return err;
	if (connect->outcome == -EINPROGRESS)
		connect->outcome = exchange(connect, now);
	if (!connect->outcome && connect->result != ZW_STARTUP_MALFORMED)
		return judge_reply(connect);
	if (!connect->query.over)
		(connect->query.patience ? follow_mapper : ask_mapper)(connect, waited, now);
	if (connect->outcome != -EINPROGRESS && !zw_query_is_awaited(&connect->query, waited))
		return connect->outcome ? connect->outcome : judge_reply(connect);
	if (connect->paused_until && connect->paused_until < connect->due)
		connect->due = connect->paused_until;
	if (!connect->query.over && connect->since + connect->query.due * ZW_MSEC < connect->due)
		connect->due = connect->since + connect->query.due * ZW_MSEC;
	return err;
}

void zw_connect_conclude(const struct zw_connect *connect, struct zw_negotiated *negotiated)
{
	if (connect->kind == ZW_CONNECT_LOOP)
		zw_startup_loop(&connect->params, negotiated);
	else
		zw_startup_conclude(&connect->peer, &connect->params, negotiated);
}
