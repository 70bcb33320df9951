// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <deque>

#include "tests/core/host/base.h"

namespace zwarp::model {

// One direction of a stream. It refers to zero-copy payload, and reads it only when that is taken.
class Wire {
public:
    // Starts a batch. A frame that would make it larger than room is refused, at one end or the other.
    void open_batch(size_t room);
    bool begin_frame(View header, bool zc);
    void add_payload(View bytes, bool may_refer);
    // The frame starts at this position of the stream.
    bool end_frame(View trailer, u64 position);

    Bytes take(size_t most = unlimited);
    // What a later take() will find, this far from the front.
    Bytes peek(size_t skip, size_t most) const;
    bool empty() const { return pieces_.empty(); }
    // Bytes not yet taken.
    size_t size() const { return size_; }
    // The position behind the last frame that was taken whole.
    u64 last_taken() const { return last_taken_; }

    // Reaches the framing of zero-copy frames, as far as it has not been taken.
    void poison();

private:
    enum class Kind { other, zc_header, zc_trailer };

    struct Piece {
        Bytes copy{};
        View zc{};
        Kind kind = Kind::other;
        u64 ends_frame = 0;

        View bytes() const { return copy.empty() ? zc : copy; }
    };

    std::deque<Piece> pieces_;
    size_t size_ = 0, taken_of_first_ = 0;
    u64 last_taken_ = 0;

    std::vector<Piece> frame_;
    size_t room_ = 0;
    bool zc_ = false;
};

} // namespace zwarp::model
