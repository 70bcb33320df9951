// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "bytes.h"
#include "port_mapper.h"

/* The first byte has the protocol's version, the message's type and the IP version. */
#define TYPE_MASK	0x30
#define IP_VERSION_MASK	0x0f

enum type {
	REQUEST = 0x00,
	ACCEPT = 0x10,
	ACKNOWLEDGE = 0x20,
	REJECT = 0x30,
};

/* Where each field is. Only a request has the active side's mapped port and address. */
enum field {
	KIND = 1,
	MAPPED_ACTIVE_PORT = 2,
	LISTENER_PORT = 4,
	ACTIVE_PORT = 6,
	HANDLE = 8,
	ACTIVE_ADDRESS = 16,
	LISTENER_ADDRESS = 32,
	MAPPED_ACTIVE_ADDRESS = 48,
};

/* Other mappers repeat a handle unread, so that is where a request names its port space. */
#define HANDLE_MAGIC	0x7a77
#define HANDLE_SPACE	0x70
#define KIND_ROCE	0x7a

static const u8 ipv4_prefix[12] = { [10] = 0xff, 0xff };

static bool has_type(const u8 *message, u32 length, enum type type)
{
	return (length == ZW_MAPPER_REQUEST_SIZE || length == ZW_MAPPER_REPLY_SIZE) &&
	       (message[0] & TYPE_MASK) == type &&
	       ((message[0] & IP_VERSION_MASK) == 4 || (message[0] & IP_VERSION_MASK) == 6);
}

static void make_reply(u8 *message, enum type type)
{
	message[0] = (message[0] & ~TYPE_MASK) | type;
	zw_put16(message + MAPPED_ACTIVE_PORT, 0);
}

bool zw_mapper_answer(u8 *message, u32 length)
{
	if (!has_type(message, length, REQUEST))
		return false;
	make_reply(message, ACCEPT);
	return true;
}

static bool names_space(const u8 *message)
{
	return zw_get16(message + HANDLE) == HANDLE_MAGIC &&
	       (u8)(message[HANDLE + 2] - HANDLE_SPACE) < ZW_SPACES;
}

struct zw_service zw_mapper_service(const u8 *reply)
{
	u32 skipped = (reply[0] & IP_VERSION_MASK) == 4 ? sizeof(ipv4_prefix) : 0;
	struct zw_service service = {
		.port = zw_get16(reply + LISTENER_PORT),
		.space = names_space(reply) ? reply[HANDLE + 2] - HANDLE_SPACE : ZW_SPACE_TCP,
	};

	memcpy(service.address.raw, ipv4_prefix, skipped);
	memcpy(service.address.raw + skipped, reply + LISTENER_ADDRESS,
	       sizeof(service.address) - skipped);
	return service;
}

void zw_mapper_redirect(u8 *reply, u16 port)
{
	zw_put16(reply + LISTENER_PORT, port);
	if (names_space(reply))
		reply[KIND] = KIND_ROCE;
}

/* An IPv4 address is at the start of its field. Returns the IP version. */
static u8 put_address(u8 *field, const struct zw_gid *gid)
{
	u32 skipped = memcmp(gid->raw, ipv4_prefix, sizeof(ipv4_prefix)) ? 0 : sizeof(ipv4_prefix);

	memcpy(field, gid->raw + skipped, sizeof(gid->raw) - skipped);
	return skipped ? 4 : 6;
}

void zw_query_init(struct zw_query *query, u64 handle, const struct zw_gid *local,
		   u16 local_port, const struct zw_gid *remote, u16 remote_port)
{
	u8 *request = query->request;

	*query = (struct zw_query) { .due = ZW_QUERY_TIME };
	request[0] = REQUEST | put_address(request + LISTENER_ADDRESS, remote);
	zw_put16(request + LISTENER_PORT, remote_port);
	put_address(request + ACTIVE_ADDRESS, local);
	zw_put16(request + ACTIVE_PORT, local_port);
	put_address(request + MAPPED_ACTIVE_ADDRESS, local);
	zw_put16(request + MAPPED_ACTIVE_PORT, local_port);
	zw_put64(request + HANDLE, handle);
}

void zw_query_lead(struct zw_query *query, u8 space, u32 patience, bool roce_only)
{
	zw_put16(query->request + HANDLE, HANDLE_MAGIC);
	query->request[HANDLE + 2] = HANDLE_SPACE + space;
	query->patience = patience;
	query->roce_only = roce_only;
}

bool zw_query_step(struct zw_query *query, u32 now, bool connect_failed)
{
	if (query->over || (now < query->due && (query->started || !connect_failed)))
		return false;
	if (!query->started)
		query->start = now;
	query->started = true;
	/* A datagram may be lost, and a listener may come late. */
	query->due = now + 20 + (now - query->start) / 2;
	return true;
}

bool zw_query_is_awaited(const struct zw_query *query, u32 now)
{
	return query->started && !query->over && !query->rejected && !query->patience &&
	       now - query->start < ZW_QUERY_TIME;
}

/* A mapper may name another address too. We keep to the host that the program named. */
bool zw_query_take(struct zw_query *query, u8 *message, u32 length, u16 *port)
{
	bool accepted = has_type(message, length, ACCEPT);

	if ((!accepted && !has_type(message, length, REJECT)) ||
	    zw_get64(message + HANDLE) != zw_get64(query->request + HANDLE))
		return false;
	query->rejected = !accepted || !zw_get16(message + LISTENER_PORT);
	if (query->rejected)
		return false;
	query->over = true;
	query->roce = query->patience && message[KIND] == KIND_ROCE;
	*port = zw_get16(message + LISTENER_PORT);
	make_reply(message, ACKNOWLEDGE);
	return true;
}
