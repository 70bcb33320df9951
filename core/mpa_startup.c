// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "mpa_startup.h"
#include "rdmap_terminate.h"
#include "work.h"

#define KEY_SIZE	16
#define AT_FLAGS	16
#define AT_REVISION	17
#define AT_LENGTH	18

#define FLAG_MARKERS	0x80
#define FLAG_CRC	0x40
#define FLAG_REJECT	0x20
#define FLAG_ENHANCED	0x10
/* Offer and answer differ, because some peers echo reserved bits. */
#define RESERVED_MASK	0x0f
#define OFFER		0x05
#define OFFER_WITH_BLOCK 0x06
#define ANSWER		0x02

#define WORDS_SIZE	4
#define IRD_PEER_TO_PEER 0x8000
#define IRD_RTR_SEND	0x4000
#define ORD_RTR_WRITE	0x8000
#define ORD_RTR_READ	0x4000
#define DEPTH_MASK	0x3fff
#define NO_NEGOTIATION	0x3fff

/* The block: magic (4), version, size of the block, features (2). */
#define BLOCK_MAGIC	0x7a777270U
#define BLOCK_SIZE	8
#define FEATURE_CM_PARAMS 0x0001

static const char request_key[] = "MPA ID Req Frame";
static const char reply_key[] = "MPA ID Rep Frame";

void zw_startup_init(struct zw_startup *peer, bool initiator)
{
	memset(peer, 0, sizeof(*peer));
	peer->initiator = initiator;
}

u32 zw_startup_wanted(const struct zw_startup *peer)
{
	u32 size = ZW_STARTUP_HEADER;

	if (peer->received >= size)
		size += zw_get16(peer->frame + AT_LENGTH);
	return zw_min(size, ZW_STARTUP_MAX) - peer->received;
}

static const u8 *take_private(struct zw_startup *peer, u32 len)
{
	const u8 *start = peer->private_data;

	peer->private_data += len;
	peer->private_length -= len;
	return start;
}

/* Without the whole block, the pattern was some plain peer's accident. */
static void parse_block(struct zw_startup *peer)
{
	const u8 *block = peer->private_data;

	if (peer->private_length < BLOCK_SIZE ||
	    zw_get32(block) != BLOCK_MAGIC || !block[4] ||
	    block[5] < BLOCK_SIZE || block[5] > peer->private_length)
		return;
	peer->extension = zw_min(block[4], ZW_EXTENSION_VERSION);
	if ((zw_get16(block + 6) & FEATURE_CM_PARAMS) && block[5] >= BLOCK_SIZE + ZW_CM_PARAMS_SIZE)
		zw_cm_params_decode(&peer->cm, block + BLOCK_SIZE);
	take_private(peer, block[5]);
}

static enum zw_startup_result parse(struct zw_startup *peer)
{
	u8 flags = peer->frame[AT_FLAGS];

	peer->private_data = peer->frame + ZW_STARTUP_HEADER;
	peer->private_length = peer->received - ZW_STARTUP_HEADER;
	peer->enhanced = peer->frame[AT_REVISION] == 2 &&
			 (flags & FLAG_ENHANCED);
	peer->ird = ZW_MAX_READS;
	peer->ord = ZW_MAX_READS;

	if (peer->enhanced) {
		if (peer->private_length < WORDS_SIZE)
			return ZW_STARTUP_MALFORMED;
		peer->ird_word = zw_get16(take_private(peer, 2));
		peer->ord_word = zw_get16(take_private(peer, 2));
		peer->ird = zw_min(peer->ird_word & DEPTH_MASK, ZW_MAX_READS);
		peer->ord = zw_min(peer->ord_word & DEPTH_MASK, ZW_MAX_READS);
		if ((flags & RESERVED_MASK) == (peer->initiator ? ANSWER : OFFER_WITH_BLOCK))
			parse_block(peer);
		if (!peer->initiator && (flags & RESERVED_MASK) == OFFER)
			peer->extension = ZW_EXTENSION_VERSION;
	}

	if (peer->initiator && (flags & FLAG_REJECT))
		return ZW_STARTUP_REJECTED;
	return ZW_STARTUP_DONE;
}

enum zw_startup_result zw_startup_received(struct zw_startup *peer, u32 len)
{
	const char *key = peer->initiator ? reply_key : request_key;
	const u8 *frame = peer->frame;

	peer->received += len;
	if (memcmp(frame, key, zw_min(peer->received, KEY_SIZE)))
		return ZW_STARTUP_MALFORMED;
	if (peer->received < ZW_STARTUP_HEADER)
		return ZW_STARTUP_MORE;
	if ((frame[AT_REVISION] != 1 && frame[AT_REVISION] != 2) ||
	    zw_get16(frame + AT_LENGTH) > ZW_STARTUP_MAX - ZW_STARTUP_HEADER)
		return ZW_STARTUP_MALFORMED;
	return zw_startup_wanted(peer) ? ZW_STARTUP_MORE : parse(peer);
}

struct outline {
	const char *key;
	u8 flags;
	u8 revision;
	u16 ird_word, ord_word;
	const struct zw_cm_params *cm;	/* or NULL */
};

static u32 put_block(const struct zw_cm_params *cm, u8 *to)
{
	zw_put32(to, BLOCK_MAGIC);
	to[4] = ZW_EXTENSION_VERSION;
	to[5] = BLOCK_SIZE + (cm ? ZW_CM_PARAMS_SIZE : 0);
	zw_put16(to + 6, cm ? FEATURE_CM_PARAMS : 0);
	if (cm)
		zw_cm_params_encode(cm, to + BLOCK_SIZE);
	return to[5];
}

static u32 compose(const struct outline *outline,
		   const struct zw_mpa_params *params, u8 *to)
{
	u32 size = ZW_STARTUP_HEADER;

	memcpy(to, outline->key, KEY_SIZE);
	to[AT_FLAGS] = outline->flags | (params->crc ? FLAG_CRC : 0) |
		       (params->markers || params->early ? FLAG_MARKERS : 0);
	to[AT_REVISION] = outline->revision;
	if (outline->flags & FLAG_ENHANCED) {
		zw_put16(to + size, outline->ird_word);
		zw_put16(to + size + 2, outline->ord_word);
		size += WORDS_SIZE;
	}
	if ((outline->flags & RESERVED_MASK) == ANSWER ||
	    (outline->flags & RESERVED_MASK) == OFFER_WITH_BLOCK)
		size += put_block(outline->cm, to + size);
	if (params->private_length)
		memcpy(to + size, params->private_data, params->private_length);
	size += params->private_length;
	zw_put16(to + AT_LENGTH, size - ZW_STARTUP_HEADER);
	return size;
}

u32 zw_startup_request(const struct zw_mpa_params *params, u8 *to)
{
	struct outline outline = {
		.key = request_key,
		.revision = params->revision,
		.ird_word = IRD_PEER_TO_PEER | IRD_RTR_SEND | params->ird,
		.ord_word = ORD_RTR_WRITE | ORD_RTR_READ | params->ord,
		.cm = &params->cm,
	};
	u8 offer = params->cm.present ? OFFER_WITH_BLOCK : OFFER;

	if (params->revision == 2)
		outline.flags = FLAG_ENHANCED | (params->strict ? 0 : offer);
	return compose(&outline, params, to);
}

static bool peer_to_peer(const struct zw_startup *peer)
{
	return peer->ird_word & IRD_PEER_TO_PEER;
}

/* The cheapest of the kinds that the peer named. */
static u8 choose_rtr(const struct zw_startup *peer)
{
	if (!peer_to_peer(peer))
		return 0;
	if (peer->ord_word & ORD_RTR_WRITE)
		return ZW_RTR_WRITE;
	if (peer->ord_word & ORD_RTR_READ)
		return ZW_RTR_READ;
	return peer->ird_word & IRD_RTR_SEND ? ZW_RTR_SEND : 0;
}

static bool negotiates(u16 word)
{
	return (word & DEPTH_MASK) != NO_NEGOTIATION;
}

static void agree(const struct zw_startup *peer, const struct zw_mpa_params *params,
		  struct zw_negotiated *negotiated)
{
	*negotiated = (struct zw_negotiated) {
		.ird = params->ird,
		.ord = zw_min(params->ord, peer->ird),
		.rtr = choose_rtr(peer),
		.extension = params->strict ? 0 : peer->extension,
		.initiator = peer->initiator,
		.crc = params->crc || (peer->frame[AT_FLAGS] & FLAG_CRC),
		.markers_in = params->markers || params->early,
		.markers_out = peer->frame[AT_FLAGS] & FLAG_MARKERS,
		.early = params->early,
		.rfc7306 = params->rfc7306,
	};
	/* On InfiniBand those numbers are the programs' affair, as they are by hand. */
	if (peer->cm.present && params->cm.present && negotiated->extension) {
		negotiated->ird = ZW_MAX_READS;
		negotiated->ord = ZW_MAX_READS;
	}
}

static struct outline outline_reply(const struct zw_startup *peer,
				    const struct zw_mpa_params *params,
				    struct zw_negotiated *negotiated)
{
	struct outline outline = {
		.key = reply_key,
		.revision = peer->frame[AT_REVISION],
	};

	agree(peer, params, negotiated);
	if (peer_to_peer(peer) && !negotiated->rtr)
		negotiated->rtr = ZW_RTR_WRITE;
	if (negotiated->rtr == ZW_RTR_READ && !negotiated->ird)
		negotiated->ird = 1;

	outline.flags = (negotiated->crc ? FLAG_CRC : 0) |
			(peer->enhanced ? FLAG_ENHANCED : 0);
	outline.ird_word =
		(negotiates(peer->ord_word) ? negotiated->ird : NO_NEGOTIATION) |
		(negotiated->rtr ? IRD_PEER_TO_PEER : 0) |
		(negotiated->rtr == ZW_RTR_SEND ? IRD_RTR_SEND : 0);
	outline.ord_word =
		(negotiates(peer->ird_word) ? negotiated->ord : NO_NEGOTIATION) |
		(negotiated->rtr == ZW_RTR_WRITE ? ORD_RTR_WRITE : 0) |
		(negotiated->rtr == ZW_RTR_READ ? ORD_RTR_READ : 0);
	return outline;
}

u32 zw_startup_accept(const struct zw_startup *peer,
		      const struct zw_mpa_params *params, struct zw_negotiated *negotiated,
		      u8 *to)
{
	struct outline outline = outline_reply(peer, params, negotiated);

	if (negotiated->extension)
		outline.flags |= ANSWER;
	if (peer->cm.present && params->cm.present)
		outline.cm = &params->cm;
	return compose(&outline, params, to);
}

u32 zw_startup_reject(const struct zw_startup *peer,
		      const struct zw_mpa_params *params, u8 *to)
{
	struct zw_negotiated unused;
	struct outline outline = outline_reply(peer, params, &unused);

	outline.flags |= FLAG_REJECT;
	return compose(&outline, params, to);
}

void zw_startup_conclude(const struct zw_startup *peer,
			 const struct zw_mpa_params *params, struct zw_negotiated *negotiated)
{
	agree(peer, params, negotiated);
	if (!peer->enhanced)
		return;
	if (negotiates(peer->ord_word)) {
		if ((peer->ord_word & DEPTH_MASK) > ZW_MAX_READS)
			negotiated->error = ZW_ERR_INSUFFICIENT_IRD;
		else if (peer->ord > negotiated->ird)
			negotiated->ird = peer->ord;
	}
	if (peer_to_peer(peer) && !negotiated->rtr)
		negotiated->error = ZW_ERR_NO_RTR;
}

void zw_startup_loop(const struct zw_mpa_params *params, struct zw_negotiated *negotiated)
{
	*negotiated = (struct zw_negotiated) {
		.ird = params->ird,
		.ord = params->ord,
		.extension = ZW_EXTENSION_VERSION,
		.initiator = true,
		.crc = params->crc,
		.looped = true,
	};
}
