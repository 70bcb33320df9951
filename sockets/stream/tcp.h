// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A connection's TCP socket, through a descriptor of the layer's own. No call here blocks.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>

#include "sockets/base/system.h"
#include "sockets/rdma/wire.h"
#include "sockets/stream/cursor.h"

namespace zwarp::sockets {

constexpr linger reset_at_close{1, 0};
// Programs that close their standard streams expect to get those numbers back.
constexpr int lowest_own_fd = 10;

class Tcp {
public:
    explicit Tcp(int programs_fd);

    [[nodiscard]] int fd() const { return fd_.get(); }
    [[nodiscard]] bool is_established() const;
    [[nodiscard]] bool is_connecting() const;
    [[nodiscard]] short poll() const;
    // Whether no more bytes will come.
    [[nodiscard]] bool has_ended() const;
    // Only marks and devices can be read back.
    [[nodiscard]] bool shows_policy() const;
    [[nodiscard]] bool has_path_mtu_of(int other) const;
    // How many bytes the kernel can be made to take at once, whether or not the peer reads.
    [[nodiscard]] size_t capacity() const;
    [[nodiscard]] size_t unacknowledged() const;
    // What the kernel holds, a proof included.
    [[nodiscard]] size_t queued() const;
    // What the program could read of that.
    [[nodiscard]] size_t unread() const;

    // Takes the two positions from the kernel, which also knows of other processes' calls.
    void find_positions(bool is_client);
    [[nodiscard]] uint64_t bytes_read() const { return read_; }
    [[nodiscard]] uint64_t bytes_written() const { return written_; }
    [[nodiscard]] bool has_unseen_writes() const;

    // These return a number of bytes, 0 for the end of the file, or minus an errno value.
    ssize_t read(Cursor &into, size_t most, int flags);
    ssize_t peek(Cursor &into, size_t skip, size_t most);
    ssize_t write(Cursor &from, int flags);
    // Returns whether enough bytes had come.
    bool discard_until(uint64_t position);

    // Bytes of the layer's, which go out before any more of the program's.
    void queue_urgent_byte(uint8_t byte);
    void queue_token(const wire::Token &token);
    void send_again(std::string bytes);
    void send_pending();
    [[nodiscard]] size_t pending() const { return pending_.size() - pending_sent_; }
    [[nodiscard]] bool takes_writes() const { return pending() == 0 && !holds_writes; }
    bool holds_writes = false;

    // The next bytes may be the peer's proof: the urgent byte, or after that the server's token.
    void expect_proof(const wire::Secret &challenge);
    // The peer says that it has sent it.
    void confirm_proof() { is_proof_confirmed_ = true; }
    void expect_no_proof() { challenge_.reset(); }
    // Takes it out of the stream, or finds that the next bytes are the program's.
    void strip_proof();
    // Whether reading has to wait until that is known.
    [[nodiscard]] bool is_held() const { return challenge_.has_value(); }
    // Where this is set, an urgent byte of another value is the program's.
    std::optional<uint8_t> wanted_byte;
    std::optional<uint8_t> urgent_byte;
    std::optional<wire::Secret> secret;
    // The handshake goes on once the program has read this far.
    uint64_t awaited_position = 0;

    [[nodiscard]] bool resets_at_close() const;
    // Closing it then resets the connection.
    void reset_on_close();
    // The program's next call gets ECONNRESET, and so does the peer.
    void reset();

    // One that the kernel has told, as it does only once, and the program has yet to hear.
    int error = 0;

private:
    [[nodiscard]] std::string look(size_t size) const;
    void strip_urgent_byte();
    void strip_token(const wire::Secret &challenge);
    void send_with_larger_buffer();
    void drop_pending();

    Fd fd_;
    uint64_t read_ = 0, written_ = 0;
    bool is_client_ = false;
    std::string pending_;
    size_t pending_sent_ = 0;
    int pending_flags_ = 0;
    std::optional<linger> programs_linger_;
    std::optional<wire::Secret> challenge_;
    bool is_proof_confirmed_ = false;
};

// Reads messages of known sizes from a socket of the layer's own, in whatever pieces they come.
class Reader {
public:
    enum Result { whole, partial, ended };

    Result receive(const Fd &socket, void *message, size_t size);

private:
    size_t received_ = 0;
};

// Marks, devices and keys say where a connection's packets go, or how they are protected. The iWARP
// connection would not have them, so such a socket stays on TCP.
constexpr const char *policy_reason = "it has a mark, a bound device, a key or an IPsec policy";

// It is very long if none has been measured.
Time shortest_round_trip(int fd);

// No two sockets ever have the same. It is 0 for any other file.
inline uint64_t cookie_of(int fd)
{
    return socket_option<uint64_t>(fd, SOL_SOCKET, SO_COOKIE);
}

} // namespace zwarp::sockets
