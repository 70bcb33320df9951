// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A place in the buffers that a program has passed to a call.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace zwarp::sockets {

class Cursor {
public:
    Cursor(const iovec *pieces, size_t count) : piece_(pieces)
    {
        // As the kernel limits one call.
        constexpr size_t most = 0x7ffff000;

        for (size_t index = 0; index < count; index++)
            left_ += std::min(pieces[index].iov_len, most - left_);
    }

    [[nodiscard]] size_t left() const { return left_; }
    [[nodiscard]] size_t done() const { return done_; }

    void skip(size_t size)
    {
        walk(size, [](char *, size_t) {});
    }

    void fill_from(const char *source, size_t size)
    {
        walk(size, [&source](char *part, size_t length) {
            memcpy(part, source, length);
            source += length;
        });
    }

    void drain_to(char *target, size_t size)
    {
        walk(size, [&target](char *part, size_t length) {
            memcpy(target, part, length);
            target += length;
        });
    }

    // Up to `most` of the next bytes, for sendmsg() or recvmsg().
    class Message : public msghdr {
    public:
        explicit Message(Cursor ahead, size_t most = SIZE_MAX) : msghdr{}
        {
            msg_iov = pieces_.data();
            for (most = std::min(most, ahead.left()); size < most && msg_iovlen < pieces_.size();
                 msg_iovlen++)
                size += (pieces_[msg_iovlen] = ahead.take(most - size)).iov_len;
        }
        Message(const Message &) = delete;

        size_t size = 0;

    private:
        std::array<iovec, 64> pieces_;
    };

private:
    iovec take(size_t most)
    {
        for (; offset_ == piece_->iov_len; offset_ = 0)
            piece_++;

        const iovec part{static_cast<char *>(piece_->iov_base) + offset_,
                         std::min(most, piece_->iov_len - offset_)};

        offset_ += part.iov_len;
        left_ -= part.iov_len;
        done_ += part.iov_len;
        return part;
    }

    template <typename Action>
    void walk(size_t size, Action action)
    {
        while (size != 0) {
            const iovec part = take(size);

            action(static_cast<char *>(part.iov_base), part.iov_len);
            size -= part.iov_len;
        }
    }

    const iovec *piece_;
    size_t offset_ = 0, left_ = 0, done_ = 0;
};

} // namespace zwarp::sockets
