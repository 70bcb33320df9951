// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// One end, with any parameters, against a peer that may send anything.
//
// The input is a run of steps. A step that sends a frame starts from one that is right for the moment,
// with live keys and numbers, and may damage it before or after its markers and CRC are added.
#include <algorithm>

#include "tests/core/marking.h"
#include "tests/fuzz/input.h"

namespace zwarp::model {
namespace {

constexpr u32 first_key = 0xa000;
constexpr u32 sink_stag = 0x7a770001;
constexpr u16 last_flag = 0x4000;

Bytes ulpdu_of(const Frame &frame)
{
    const Bytes header = frame.header();
    Bytes ulpdu(header.begin() + 2, header.end());

    append(ulpdu, frame.payload);
    return ulpdu;
}

class Victim : Endpoint {
public:
    explicit Victim(Input &input);

    void step();
    void check_and_finish();

private:
    // What the peer knows of its own stream.
    struct Peer {
        Bytes in_flight;
        u64 position = 0;
        u32 send_msn = 1, read_msn = 1, atomic_msn = 1;
        u32 send_offset = 0, response_offset = 0;
    };

    void start();
    Mr &choose_mr();
    zw_bound_sge choose_sge(u32 size_bits);
    Remote choose_remote(u32 size);
    Request choose_request();

    Frame choose_send();
    Frame choose_response();
    Frame choose_ack();
    Frame choose_extension();
    Frame choose_frame();
    void damage(Bytes &bytes);
    void send(const Frame &frame);

    void deliver(size_t most);
    void show_early();
    void drain(size_t most);
    void disturb();
    void page();

    Input &input_;
    Peer peer_;
    Bytes sent_;
    std::array<u32, 2> mw_keys_{};
    std::map<u32, Bytes> frozen_; // by key: regions that must stay as they are
};

Victim::Victim(Input &input) : Endpoint(first_key), input_(input)
{
    setup.transport = input.one_of({ZW_IWARP, ZW_IWARP, ZW_RC, ZW_UC});
    setup.srq_pd = input.rarely() ? pd : nullptr;
    setup.denied = input.rarely() ? input.byte() & ZW_REMOTE_ACCESS : 0;
    can_zc = input.rarely();
    if (setup.transport == ZW_RC && !setup.srq_pd)
        setup.xrc = input.one_of({ZW_NOT_XRC, ZW_NOT_XRC, ZW_XRC_TARGET, ZW_XRC_TARGET, ZW_XRC_INITIATOR});

    add_mr(can_zc ? 2 * ZW_ZC_MIN : 4096);
    add_mr(2048).peer_may_invalidate = true;
    add_mr(600, ZW_LOCAL_WRITE | ZW_BINDABLE);
    const Mr &read_only = add_mr(600, ZW_REMOTE_READ);
    Mr &foreign = add_mr(64);

    if (input.below(3) == 2)
        for (auto &[key, mr] : mrs)
            mr.set_pages(input.one_of({Page::absent, Page::present, Page::going}));
    foreign.pd = &foreign;
    frozen_ = {{read_only.key, read_only.bytes()}, {foreign.key, foreign.bytes()}};
    for (const bool tied : {false, true}) {
        mw_keys_[tied] = add_mw(tied);
        bind(bind_mw(mw_keys_[tied], mrs.at(first_key + 2).sge(first_word, 520)));
    }
    // Another queue pair ends a window in the middle of a Write through it.
    if (input.below(4) == 3) {
        on_placement = [this] {
            if (rx.header.stag == mw_keys_[1])
                invalidate(mw_keys_[1]);
        };
    }
    if (setup.xrc == ZW_XRC_TARGET) {
        pd = nullptr;
        add_srq(1);
        add_srq(2);
        add_srq(3).pd = &mw_keys_;
    }
    start();
}

void Victim::start()
{
    const u8 bits = input_.byte();
    zw_negotiated agreed{};

    agreed.initiator = bits & 1;
    agreed.crc = bits & 2;
    if ((bits & 4) || setup.transport != ZW_IWARP)
        agreed.extension = input_.one_of({ZW_EXTENSION_VERSION, 1, 2});
    agreed.markers_in = bits & 8;
    agreed.early = (bits & 8) && (bits & 0x30) && setup.transport == ZW_IWARP;
    setup.in_order_only = !agreed.early && setup.transport == ZW_IWARP && input_.rarely();
    agreed.markers_out = bits & 0x40;
    agreed.rfc7306 = bits & 0x80;
    agreed.ird = input_.one_of({4, 0, 1, ZW_MAX_READS});
    agreed.ord = input_.one_of({4, 0, 1, ZW_MAX_READS});
    agreed.rtr = input_.one_of({0, ZW_RTR_SEND, ZW_RTR_WRITE, ZW_RTR_READ});

    peer_ = {};
    sent_.clear();
    wire = {};
    input.clear();
    zw_qp_start(this, &agreed);
    transmit_all();
    if (agreed.extension && !agreed.initiator && !input_.rarely())
        send(extension_frame({1, agreed.extension, 0, 0}));
    if (setup.xrc == ZW_XRC_TARGET && !input_.rarely())
        send(extension_frame(hex("03000000 00000001")));
}

Mr &Victim::choose_mr()
{
    return mrs.at(first_key + (input_.rarely() ? input_.below(mrs.size()) : input_.below(2)));
}

zw_bound_sge Victim::choose_sge(u32 size_bits)
{
    const Mr &mr = choose_mr();
    const u32 size = std::min<u32>(input_.size(size_bits), mr.length);

    return mr.sge(input_.below(mr.length - size + 1) + input_.rarely(), size);
}

// Nearly always aligned, and with room for this many bytes if any place has.
Remote Victim::choose_remote(u32 size)
{
    const u8 choice = input_.byte();
    const Mr *mw = choice % 4 == 3 ? find_mr(mw_keys_[choice / 4 % 2]) : nullptr;
    const Mr &mr = mw ? *mw : choose_mr();
    const u64 addr = mr.base + input_.below(mr.length - std::min<u32>(size, mr.length) + 1);

    if (input_.rarely())
        return {input_.flag() ? addr + input_.byte() : -u64{input_.byte()}, mr.key};
    return {std::max(addr & ~u64{7}, mr.base), mr.key};
}

Request Victim::choose_request()
{
    const u8 op = input_.one_of({ZW_OP_READ, ZW_OP_SEND, ZW_OP_WRITE, ZW_OP_READ, ZW_OP_FETCH_ADD,
                                 ZW_OP_COMPARE_SWAP, ZW_OP_BIND, ZW_OP_INVALIDATE});
    Request request{.op = op, .remote = {0x5000, 0x51}};

    if (op == ZW_OP_BIND) {
        const u32 key = mw_keys_[input_.flag()];
        const zw_bound_sge range = choose_sge(11);

        return bind_mw(key, range, input_.byte() & (ZW_REMOTE_ACCESS | ZW_ZERO_BASED));
    }
    if (op == ZW_OP_INVALIDATE)
        return invalidate_mw(mw_keys_[input_.flag()]);
    request.flags = input_.byte() & (ZW_WORK_FENCE | ZW_WORK_SIGNALED | ZW_WORK_SOLICITED);
    request.srq_num = setup.xrc ? input_.below(3) : 0;
    if (op == ZW_OP_WRITE && input_.below(8) == 7)
        request.flags |= ZW_WORK_ATOMIC;
    if (op == ZW_OP_FETCH_ADD || op == ZW_OP_COMPARE_SWAP || (request.flags & ZW_WORK_ATOMIC)) {
        request.sges = {choose_mr().sge(0, sizeof(u64))};
        return request;
    }
    if (op != ZW_OP_READ && input_.below(4) == 3)
        request.flags |= ZW_WORK_IMMEDIATE;
    for (u32 count = 1 + input_.below(2); count; count--)
        request.sges.push_back(choose_sge(can_zc ? 16 : 11));
    return request;
}

Frame Victim::choose_send()
{
    const u8 opcode = input_.one_of({ZW_SEND, ZW_SEND, ZW_SEND_SE, ZW_SEND_INV, ZW_SEND_SE_INV});
    Frame frame = send_frame(peer_.send_msn, noise(input_.size(10), peer_.position));

    frame.control += opcode - ZW_SEND;
    frame.offset = peer_.send_offset;
    if (opcode == ZW_SEND_INV || opcode == ZW_SEND_SE_INV)
        frame.stag = input_.one_of({mw_keys_[1], first_key + 1, mw_keys_[0], first_key});
    if (input_.flag()) {
        frame.control &= ~last_flag;
        peer_.send_offset += frame.payload.size();
    } else {
        peer_.send_offset = 0;
        peer_.send_msn++;
    }
    return frame;
}

// For the oldest request that awaits one, if there is any.
Frame Victim::choose_response()
{
    const zw_request &request = sq.requests[sq.oldest_read % depth];
    const u32 length = sq.reads && !sq.rtr_read ? request.length : 0;
    const u32 left = length - std::min(length, peer_.response_offset);

    if (length && request.op != ZW_OP_READ)
        return atomic_response_frame(peer_.atomic_msn++, request.msn, input_.byte());
    const u32 size = std::min(left, input_.flag() ? input_.size(10) : 2048);
    Frame frame = response_frame({peer_.response_offset, sink_stag}, noise(size, peer_.position));

    peer_.response_offset = size < left ? peer_.response_offset + size : 0;
    if (size < left)
        frame.control &= ~last_flag;
    return frame;
}

Frame Victim::choose_ack()
{
    const u8 flags = input_.byte(), timer = input_.byte();
    const u32 limit = sq.send_msn + input_.below(4), msn = sq.send_msn - input_.below(4);

    return extension_frame(join(
        {{2, flags, timer, 0}, big_endian(wire.last_taken(), 4), big_endian(limit, 4), big_endian(msn, 4)}));
}

// What only zwarp sends: an Atomic Write, an SRQ's number or an ack.
Frame Victim::choose_extension()
{
    const u8 choice = input_.byte();

    if (choice % 4 == 3) {
        Frame frame = write_frame(choose_remote(sizeof(u64)), noise(sizeof(u64), peer_.position));

        frame.control |= ZW_DDP_ATOMIC << 8;
        return frame;
    }
    if (setup.xrc == ZW_XRC_TARGET ? choice % 4 != 0 : input_.rarely())
        return extension_frame({3, 0, 0, 0, 0, 0, 0, input_.one_of<u8>({1, 2, 1, 2, 3, 0, 4})});
    return choose_ack();
}

Frame Victim::choose_frame()
{
    const u32 kind = input_.below(16);

    if (kind < 4) {
        const u32 size = input_.size(11);
        Frame frame = write_frame(choose_remote(size), noise(size, peer_.position));

        frame.control &= kind ? ~0 : ~last_flag;
        return frame;
    }
    if (kind < 7)
        return choose_send();
    if (kind < 9 && (sq.reads || sq.rtr_read))
        return choose_response();
    if (kind < 11) {
        const u32 size = input_.size(can_zc ? 16 : 11);
        return read_frame(peer_.read_msn++, choose_remote(size), size);
    }
    if (kind == 11) {
        const u32 code = input_.one_of({ZW_FETCH_ADD, ZW_COMPARE_SWAP});
        const Remote word = choose_remote(sizeof(u64));

        return atomic_frame(peer_.read_msn++, code, word, {input_.byte(), input_.byte(), 0, input_.byte()});
    }
    if (kind == 12)
        return immediate_frame(peer_.send_msn++, Bytes(ZW_IMMEDIATE_SIZE, 7));
    if (kind < 15 || !input_.rarely())
        return negotiated.extension ? choose_extension() : write_frame({}, {});

    // It quotes the first frame that we sent, or whatever the input has.
    Bytes body = big_endian(input_.number(4), 4);

    append(body, input_.flag() ? View(sent_).first(std::min<size_t>(sent_.size(), 48)) : input_.bytes(48));
    return terminate_frame(body);
}

void Victim::damage(Bytes &bytes)
{
    do {
        const size_t at = input_.flag() ? input_.below(72) : input_.number(2);

        if (!bytes.empty())
            bytes[at % bytes.size()] ^= input_.byte();
    } while (input_.flag());
}

void Victim::send(const Frame &frame)
{
    const u8 fate = input_.byte();
    Bytes bytes = ulpdu_of(frame);

    // DDP's reserved bits, which the extensions use.
    if (fate % 4 == 1)
        bytes[0] |= input_.byte() & (ZW_DDP_ACK_REQ | ZW_DDP_ZC | ZW_DDP_IMMEDIATE | ZW_DDP_LONE);
    if (fate >= 232 && fate < 248)
        damage(bytes);
    if (fate == 248 || fate == 249)
        bytes.resize(input_.size(16));
    bytes = fpdu(bytes);
    if (negotiated.markers_in)
        bytes = mark(peer_.position, bytes);
    if (fate >= 250 && fate < 255)
        damage(bytes);
    if (fate >= 250 && fate < 253)
        crc_field(bytes);
    if (fate == 255) {
        bytes[2] |= ZW_DDP_ZC;
        crc_field(bytes);
        zw_poison_trailer(bytes.data() + bytes.size());
    }
    append(peer_.in_flight, bytes);
    peer_.position += bytes.size();
}

void Victim::deliver(size_t most)
{
    Bytes &in_flight = peer_.in_flight;
    const size_t size = std::min(most, in_flight.size());

    receive(View(in_flight).first(size));
    in_flight.erase(in_flight.begin(), in_flight.begin() + size);
}

void Victim::show_early()
{
    const size_t gap = 1 + input_.size(12);

    if (gap >= peer_.in_flight.size())
        return;
    const View rest = View(peer_.in_flight).subspan(gap);

    receive_early(gap, input_.flag() ? rest : rest.first(std::min<size_t>(rest.size(), input_.size(12))));
}

void Victim::drain(size_t most)
{
    append(sent_, wire.take(most));
    acknowledge();
}

// What a program or its host may do at any moment.
void Victim::disturb()
{
    switch (input_.below(8)) {
    case 0: {
        Mr &mr = mrs.at(first_key + input_.below(2));

        // The windows on a region go before it.
        for (const u32 key : mw_keys_)
            if (Mr *mw = find_mr(key); mw && mw->parent == &mr)
                return;
        deregister(mr);
        frozen_.try_emplace(mr.key, mr.bytes());
        break;
    }
    case 1:
        invalidate(mw_keys_[1]);
        break;
    case 2:
        bind(bind_mw(mw_keys_[1], choose_sge(11)));
        break;
    case 3:
        if (zw_rx_is_faulting(this))
            zw_qp_limit_fault(this, zw_qp_limit_fault(this, 1));
        else if (zw_rx_stalled(this))
            give_up_stall();
        break;
    case 4:
        hang_up();
        if (state == ZW_CLOSED)
            zw_qp_reset(this);
        start();
        break;
    case 5:
        if (const u32 number = 1 + input_.below(3); srqs.contains(number))
            destroy_srq(number);
        break;
    default:
        mss = input_.size(16);
    }
}

void Victim::page()
{
    Mr &mr = choose_mr();

    if (input_.below(4) != 3) {
        serve_faults(input_.flag());
        receive();
    } else if (mr.on_demand) {
        const Page state = input_.one_of({Page::absent, Page::going, Page::going, Page::hole});

        mr.set_pages(state, input_.below(mr.length), 1);
    }
}

void Victim::step()
{
    const u32 choice = input_.below(36);

    if (choice < 12) {
        send(choose_frame());
    } else if (choice < 16) {
        deliver(choice == 12 ? unlimited : input_.size(12));
    } else if (choice < 19) {
        show_early();
    } else if (choice < 22) {
        const auto srq = srqs.find(setup.xrc ? 1 + input_.below(3) : 0);
        const Receive wanted{{choose_sge(8), choice == 19 ? choose_sge(11) : mrs.at(first_key).whole()}};

        if (srq != srqs.end())
            srq->second.receives.push_back(wanted);
        else if (!setup.xrc)
            receives.push_back(wanted);
    } else if (choice < 25) {
        if (setup.xrc != ZW_XRC_TARGET)
            post(choose_request());
        transmit_all();
    } else if (choice < 27) {
        transmit(input_.size(17));
    } else if (choice < 30) {
        transmit_all();
        drain(choice == 27 ? input_.size(17) : unlimited);
    } else if (choice == 30) {
        disturb();
    } else if (choice > 31) {
        page();
    } else if (input_.rarely()) {
        const View raw = input_.bytes(input_.byte());

        append(peer_.in_flight, raw);
        peer_.position += raw.size();
    }
}

// The host checks bounds and access as it goes, and guard bytes and references at its end.
void Victim::check_and_finish()
{
    deliver(unlimited);
    for (transmit_all(); has_fault_to_serve(); transmit_all()) {
        serve_faults();
        receive();
    }
    finish();
    for (const auto &[key, bytes] : frozen_)
        require(mrs.at(key).bytes() == bytes, "memory without a right to write stays as it is");

    // Zero-copy bytes can change or be poisoned after they are summed.
    if (!can_zc) {
        append(sent_, wire.take());
        parse(negotiated.markers_out ? unmark(0, sent_, negotiated.crc) : sent_, false);
    }
}

} // namespace

void fuzz(Input &input)
{
    Victim victim(input);

    while (!input.empty())
        victim.step();
    victim.check_and_finish();
}

} // namespace zwarp::model
