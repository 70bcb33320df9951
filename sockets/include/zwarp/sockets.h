/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * RDMA on a connected TCP socket. Link with -lzwarp-sockets.
 *
 * The descriptor stays a socket, and its byte stream goes on beside the operations here. Those
 * are asynchronous: each that is accepted gives one completion, and its memory is the layer's
 * until then. Sends, Writes, Reads and adverts start and complete in the order of their calls,
 * and so do receives among themselves.
 *
 * All return -1 and set errno on failure:
 *   ENOTCONN  the descriptor is not, or is no longer, carried over iWARP
 *   EINVAL    no such buffer, or a range that is not inside its buffer or advert, or over 1 GiB
 *   EACCES    the buffer or advert lacks the access that the operation needs
 *   EAGAIN    ZWARP_MAX_OPERATIONS have not been collected yet
 */
#ifndef ZWARP_SOCKETS_H
#define ZWARP_SOCKETS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { ZWARP_MAX_OPERATIONS = 256 };

/* What the peer may do to a buffer. It can do so anywhere in it, once it has learnt of any part. */
enum zwarp_access {
    ZWARP_READABLE = 1, /* for the peer's zwarp_read() */
    ZWARP_WRITABLE = 2  /* for its zwarp_write(), and for our own zwarp_receive() and zwarp_read() */
};

enum zwarp_operation {
    ZWARP_SEND,
    ZWARP_RECEIVE,
    ZWARP_WRITE,
    ZWARP_READ,
    ZWARP_ADVERTISE,
    ZWARP_PEER_ADVERT /* not asked for: the peer has called zwarp_advertise() */
};

/* A range of the peer's memory. */
struct zwarp_advert {
    uint64_t address;
    uint64_t length;
    uint32_t key;
    uint32_t access;
};

struct zwarp_completion {
    uint64_t tag; /* as given to the call; for ZWARP_PEER_ADVERT, to the peer's */
    enum zwarp_operation operation;
    /* 0; EMSGSIZE, at both ends, if a message was longer than its receive; ECANCELED if the
     * connection has left iWARP, in which case the operation may or may not have happened. */
    int error;
    size_t length;
    struct zwarp_advert advert; /* for ZWARP_PEER_ADVERT */
};

/*
 * Waits until the connection is carried over iWARP. The peer must use its end meanwhile, with any
 * call. Time-outs are in milliseconds, and -1 is none. Also fails with ETIMEDOUT and EINTR.
 */
int zwarp_upgrade(int fd, int timeout);

/* Returns the buffer's number on this connection. close() deregisters all of them. */
int zwarp_register(int fd, void *address, size_t length, unsigned access);
/* Fails with EBUSY while one of our own operations uses the buffer. */
int zwarp_deregister(int fd, int buffer);

/* A message goes straight into the peer's oldest receive, and waits until there is one. */
int zwarp_send(int fd, int buffer, size_t offset, size_t length, uint64_t tag);
int zwarp_receive(int fd, int buffer, size_t offset, size_t length, uint64_t tag);

/* Tells the peer of a range that it may Read or Write. It may leave 1,024 adverts uncollected. */
int zwarp_advertise(int fd, int buffer, size_t offset, size_t length, uint64_t tag);

/*
 * The peer's program takes no part in these. What is sent after a Write has completed, on the
 * stream too, arrives behind it.
 */
int zwarp_write(int fd, int buffer, size_t offset, size_t length, const struct zwarp_advert *to,
                uint64_t to_offset, uint64_t tag);
int zwarp_read(int fd, int buffer, size_t offset, size_t length, const struct zwarp_advert *from,
               uint64_t from_offset, uint64_t tag);

/*
 * Returns the number of completions stored, which is 0 after the time-out. Also fails with EINTR.
 * While there are any, poll() and epoll report POLLPRI, and select() an exception.
 */
int zwarp_collect(int fd, struct zwarp_completion *completions, int capacity, int timeout);

#ifdef __cplusplus
}
#endif

#endif
