// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Two cores with valid requests for each other. The input chooses the parameters, and what happens when.
#include "tests/core/workload.h"
#include "tests/fuzz/input.h"

namespace zwarp::model {
namespace {

Mode choose_mode(Input &input)
{
    const u8 bits = input.byte();
    Mode mode{bool(bits & 1), bool(bits & 2), u16(1 << (bits >> 2 & 3)), ZW_IWARP, bool(bits & 16)};

    if (mode.extended)
        mode.transport = input.one_of({ZW_IWARP, ZW_IWARP, ZW_RC, ZW_UC});
    const Asks most = mode.transport == ZW_IWARP ? Asks::early : Asks::markers;

    mode.a_asks = input.one_of({Asks::nothing, Asks::markers, most});
    mode.b_asks = input.one_of({Asks::nothing, Asks::markers, most});
    mode.paged = (bits & 0x60) == 0x60;
    mode.xrc = mode.transport == ZW_RC && (bits & 0x80);
    return mode;
}

class Pair : Connection {
public:
    explicit Pair(Input &input);
    ~Pair() { a.on_completion = b.on_completion = nullptr; }

    void step();
    void run_to_the_end();
    void end_suddenly(bool at_a);

private:
    Workload &load(const Endpoint &end) { return &end == &a ? forth_ : back_; }
    Workload plan(Endpoint &from);
    void show_early(Endpoint &from);

    Input &input_;
    Random random_;
    Workload forth_, back_;
};

Workload Pair::plan(Endpoint &from)
{
    const u32 count = 1 + input_.size(5);

    return {from, peer_of(from), random_, count, input_.rarely() ? 17 : 8 + input_.below(6)};
}

Pair::Pair(Input &input)
    : Connection(choose_mode(input)), input_(input), random_(input.number(4)), forth_(plan(a)), back_(plan(b))
{
    // Frames start at multiples of four.
    if (input.flag())
        age(-4 * (1 + input.below(128)));
    for (Endpoint *end : {&a, &b}) {
        end->setup.srq_pd = input.rarely() && !end->setup.xrc ? end->pd : nullptr;
        end->setup.in_order_only =
            !end->negotiated.early && end->setup.transport == ZW_IWARP && input.rarely();
        end->on_completion = [this, end](const zw_completion &done) {
            if (is_receive(done))
                load(peer_of(*end)).receive_completed(done);
            else
                load(*end).request_completed(done);
        };
    }
}

void Pair::show_early(Endpoint &from)
{
    const size_t gap = 1 + input_.size(14);
    const Bytes bytes = from.wire.peek(gap, input_.flag() ? unlimited : input_.size(14));

    if (!bytes.empty())
        peer_of(from).receive_early(gap, bytes);
}

void Pair::step()
{
    const u8 choice = input_.byte();
    Endpoint &end = choice & 1 ? a : b;

    switch (choice / 2 % 12) {
    case 0:
        for (u32 count = 1 + input_.size(4); count; count--)
            load(end).post_request();
        break;
    case 1:
        for (u32 count = 1 + input_.size(4); count; count--)
            load(end).post_receive();
        break;
    case 2:
        end.mss = input_.flag() ? input_.size(16) : input_.one_of({536, 1448, 1461, 8948, 65483});
        break;
    case 3:
        end.transmit(input_.size(18));
        break;
    case 4:
        end.transmit_all();
        break;
    case 5:
        if (zw_qp_may_prompt_ack(&end) && input_.flag())
            zw_qp_prompt_ack(&end, zw_qp_prompt_ack(&end, 0));
        else
            end.acknowledge();
        break;
    case 6:
    case 7:
        show_early(end);
        break;
    case 8:
        end.serve_faults(input_.flag());
        break;
    case 9:
        end.evict_pages(random_);
        break;
    default:
        peer_of(end).receive(end.wire.take(input_.size(18)));
    }
}

void Pair::run_to_the_end()
{
    forth_.post_all();
    back_.post_all();
    settle();
    forth_.expect_finished();
    back_.expect_finished();

    // Only copies are counted, and whatever follows an RNR NAK is sent again.
    for (Endpoint *end : {&a, &b}) {
        const auto &theirs = peer_of(*end).counters;

        require(!end->negotiated.markers_out || (end->ext.on && theirs[ZW_LATE_RECEIVES]) ||
                    theirs[ZW_RX_PLACED_BYTES] == end->counters[ZW_TX_COPIED_BYTES],
                "each byte is placed once");
    }
}

// What succeeds is checked as it completes.
void Pair::end_suddenly(bool at_a)
{
    (at_a ? a : b).finish();
    settle();
}

} // namespace

void fuzz(Input &input)
{
    const u32 ending = input.below(16);
    Pair pair(input);

    while (!input.empty())
        pair.step();
    if (ending >= 14)
        pair.end_suddenly(ending % 2);
    else
        pair.run_to_the_end();
}

} // namespace zwarp::model
