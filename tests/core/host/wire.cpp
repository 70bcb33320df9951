// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/host/wire.h"

#include <algorithm>
#include <utility>

namespace zwarp::model {

void Wire::open_batch(size_t room)
{
    room_ = room;
}

bool Wire::begin_frame(View header, bool zc)
{
    require(frame_.empty(), "a frame ends before the next begins");
    if (header.size() > room_)
        return false;
    zc_ = zc;
    frame_.push_back({.copy{header.begin(), header.end()}, .kind = zc ? Kind::zc_header : Kind::other});
    return true;
}

void Wire::add_payload(View bytes, bool may_refer)
{
    require(!frame_.empty(), "payload belongs to a frame");
    if (zc_ && may_refer)
        frame_.push_back({.zc = bytes});
    else
        frame_.push_back({.copy{bytes.begin(), bytes.end()}});
}

bool Wire::end_frame(View trailer, u64 position)
{
    std::vector<Piece> frame = std::exchange(frame_, {});
    size_t size = 0;

    frame.push_back({.copy{trailer.begin(), trailer.end()}, .kind = zc_ ? Kind::zc_trailer : Kind::other});
    for (const Piece &piece : frame)
        size += piece.bytes().size();
    if (size > room_)
        return false;
    room_ -= size;
    size_ += size;
    frame.back().ends_frame = position + size;
    for (Piece &piece : frame)
        pieces_.push_back(std::move(piece));
    return true;
}

Bytes Wire::take(size_t most)
{
    Bytes taken;

    while (!pieces_.empty() && taken.size() < most) {
        const Piece &piece = pieces_.front();
        const View rest = piece.bytes().subspan(taken_of_first_);
        const size_t size = std::min(rest.size(), most - taken.size());

        append(taken, rest.first(size));
        taken_of_first_ += size;
        if (size == rest.size()) {
            last_taken_ = std::max(last_taken_, piece.ends_frame);
            taken_of_first_ = 0;
            pieces_.pop_front();
        }
    }
    size_ -= taken.size();
    return taken;
}

Bytes Wire::peek(size_t skip, size_t most) const
{
    Bytes seen;

    skip += taken_of_first_;
    for (auto piece = pieces_.begin(); piece != pieces_.end() && seen.size() < most; ++piece) {
        const View rest = piece->bytes().subspan(std::min(skip, piece->bytes().size()));

        skip -= piece->bytes().size() - rest.size();
        append(seen, rest.first(std::min(rest.size(), most - seen.size())));
    }
    return seen;
}

void Wire::poison()
{
    for (Piece &piece : pieces_) {
        if (piece.kind == Kind::zc_header)
            zw_poison_header(piece.copy.data());
        if (piece.kind == Kind::zc_trailer)
            zw_poison_trailer(piece.copy.data() + piece.copy.size());
        piece.kind = Kind::other;
    }
}

} // namespace zwarp::model
