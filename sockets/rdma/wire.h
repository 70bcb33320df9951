// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What two ends of the sockets layer say to each other. Numbers are in the sender's byte order,
// and an end with another order does not recognise the greeting.
#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>

namespace zwarp::sockets::wire {

constexpr uint64_t magic = 0x036b636f73777a; // "zwsock", version 3

using Secret = std::array<uint8_t, 16>;

// On the control connection, from the client. The addresses are as it sees them.
struct Greeting {
    uint64_t magic;
    Secret challenge;
    in6_addr client, server;
    uint32_t client_port, server_port;
};

// From the end whose turn it is to send a proof: at first unasked, and then in reply to each Ready.
struct Answer {
    uint64_t written;     // to the TCP stream
    uint32_t has_proof;   // the urgent byte, or the token, follows those bytes
    uint16_t rdma_port;   // from the server
    uint16_t urgent_byte; // from the client: the one that it has had
};

// From the other end, once it has read as far as the last Answer says.
struct Ready {
    uint64_t read;
};

// In the TCP stream, from the server: it shows that it can write there, and the client will show
// that it can read there.
struct Token {
    Secret challenge, secret;
};

// rdma_cm's private data, both ways. The proof is the half of the token that the other end chose.
struct PrivateData {
    Secret proof;
    uint64_t ring_address;
    uint32_t ring_key, ring_size;
    uint64_t window; // the most unread bytes that this end could send again at once
};

enum Flag : uint16_t {
    started = 1,   // the stream goes on in the ring, after tcp_offset bytes on TCP
    finished = 2,  // the program has shut down its sending
    caught_up = 4, // the program has read what came on TCP before the ring
    resumed = 8,   // after those tcp_offset bytes, TCP has the stream from the ring's position resumed_at
    farewell = 16, // the sender ends the QP, and asks for what lies beyond `consumed` on TCP
    wants_acknowledgement = 32,
};

// On the control connection, once the handshake is over. Each repeats what the earlier ones said.
struct Notice {
    uint64_t flags;
    uint64_t tcp_offset, resumed_at, consumed;
};

// Each Send has this, then records, then any bytes of the stream that no Write has brought.
struct Header {
    uint64_t tcp_offset;
    uint64_t produced; // bytes put in the receiver's ring
    uint64_t consumed; // bytes taken out of the sender's
    uint32_t heard;    // messages whose receives are posted again
    uint16_t flags;
    uint16_t records;
};

// For the extension. The bytes of a message that is `carried` fill the places of the next records.
struct Record {
    enum Kind : uint16_t { room, filled, too_long, advert, carried };

    Kind kind;
    uint16_t access;
    uint32_t key;
    uint64_t address, length, tag;
};

constexpr size_t message_size = 2048;
// Receives that each end keeps posted.
constexpr unsigned message_slots = 32;

} // namespace zwarp::sockets::wire
