// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Seeded random traffic. ZWARP_SEED=n starts at that seed, and ZWARP_SEEDS=n sets how many are tried.
#include <cstdio>
#include <cstdlib>

#include "tests/core/workload.h"

namespace zwarp::model {
namespace {

// How to repeat the run that is under way, if any.
std::string recipe;

void print_recipe()
{
    if (!recipe.empty())
        std::fprintf(stderr, "%s\n", recipe.c_str());
}

u64 setting(const char *name, u64 otherwise)
{
    const char *value = std::getenv(name);
    return value ? std::strtoull(value, nullptr, 0) : otherwise;
}

void for_seeds(u64 count, const std::function<void(u64 seed)> &property)
{
    const u64 first = setting("ZWARP_SEED", 1), end = first + setting("ZWARP_SEEDS", count);

    for (u64 seed = first; seed < end && !testing::Test::HasFailure(); seed++) {
        recipe = "To repeat: ZWARP_SEED=" + std::to_string(seed) + " ZWARP_SEEDS=1 --gtest_filter=Property." +
                 testing::UnitTest::GetInstance()->current_test_info()->name();
        SCOPED_TRACE(recipe);
        property(seed);
    }
    recipe.clear();
}

// The lowest two bits choose extensions and CRC, the next two the number of Reads, and two more the
// transport.
Mode mode_of(u64 seed)
{
    Mode mode{bool(seed & 1), bool(seed & 2), u16(1 << seed / 4 % 4)};

    if (mode.extended)
        mode.transport = std::array{ZW_IWARP, ZW_RC, ZW_IWARP, ZW_UC}[seed / 16 % 4];
    else
        mode.rfc7306 = seed & 16;
    return mode;
}

// Everything about it follows from the seed, so equal ones can be made and then treated differently.
struct Scene : Connection {
    Scene(u64 seed, u32 requests, u32 size_bits) : Scene(mode_of(seed), seed, requests, size_bits) {}
    Scene(const Mode &mode, u64 seed, u32 requests, u32 size_bits)
        : Connection(mode), random(seed), forth(a, b, random, requests, size_bits),
          back(b, a, random, requests, size_bits)
    {
        for (Endpoint *end : {&a, &b}) {
            end->mss = random_mss();
            end->setup.srq_pd = random.one_in(3) && !mode.xrc ? end->pd : nullptr;
        }
    }

    u32 random_mss() { return std::array{536, 1448, 1461, 8948, 65483}[random.below(5)]; }
    Workload &load(const Endpoint &end) { return &end == &a ? forth : back; }

    void check_completions()
    {
        for (Endpoint *end : {&a, &b}) {
            end->on_completion = [this, end](const zw_completion &done) {
                if (is_receive(done))
                    load(peer_of(*end)).receive_completed(done);
                else
                    load(*end).request_completed(done);
            };
        }
    }

    void random_step()
    {
        Endpoint &end = random.one_in(2) ? a : b;

        switch (random.below(8)) {
        case 0:
        case 1:
            load(end).post_request();
            break;
        case 2:
            if (random.one_in(2))
                load(end).post_receive();
            break;
        case 3:
            end.transmit(random.size(18));
            break;
        case 4:
            end.mss = random_mss();
            end.transmit();
            break;
        case 5:
            end.acknowledge();
            break;
        default:
            peer_of(end).receive(end.wire.take(random.size(19)));
        }
    }

    void post_all()
    {
        forth.post_all();
        back.post_all();
    }

    Random random;
    Workload forth, back;
};

void receive_in_pieces(Endpoint &end, View bytes, Random &random, u32 size_bits)
{
    while (!bytes.empty()) {
        const size_t size = std::min<size_t>(bytes.size(), size_bits ? random.size(size_bits) : 1);

        end.receive(bytes.first(size));
        bytes = bytes.subspan(size);
    }
}

// What a program could see.
auto visible(const Endpoint &end)
{
    Bytes memory;

    for (const auto &[key, mr] : end.mrs)
        append(memory, mr.bytes());
    return std::tuple(outcomes(end.requests_done), outcomes(end.receives_done), memory);
}

// The start of each frame, and the end of the last.
std::vector<size_t> boundaries(View stream)
{
    std::vector<size_t> starts{0};

    for (const Frame &frame : parse(stream, false))
        starts.push_back(starts.back() + frame.size());
    return starts;
}

// Changes a byte, most often in a header. Returns the start of its frame.
size_t corrupt(Bytes &stream, const std::vector<size_t> &starts, Random &random)
{
    const size_t frame = random.below(starts.size() - 1), size = starts[frame + 1] - starts[frame];
    const size_t at = starts[frame] + random.below(random.one_in(4) ? size : std::min<size_t>(size, 48));

    stream[at] ^= random.one_in(2) ? 1 << random.below(8) : 1 + random.below(255);
    return starts[frame];
}

TEST(Property, AnySplitOfTheStreamGivesTheSameResult)
{
    for_seeds(120, [](u64 seed) {
        const bool bytewise = seed % 3 == 0, damaged = seed % 5 == 0;
        const u32 size_bits = bytewise ? 10 : 17;
        Scene whole(seed, 12, size_bits), split(seed, 12, size_bits);
        Random &random = split.random;

        whole.post_all();
        split.post_all();
        for (int turn = 0, quiet = 0; quiet < 2; turn++) {
            Endpoint &one = turn % 2 ? whole.b : whole.a, &other = turn % 2 ? split.b : split.a;
            Bytes stream = output(one);

            ASSERT_EQ(output(other), stream);
            quiet = stream.empty() ? quiet + 1 : 0;
            if (damaged && turn == 1 && !stream.empty())
                corrupt(stream, boundaries(stream), random);
            whole.peer_of(one).receive(stream);
            receive_in_pieces(split.peer_of(other), stream, random, bytewise ? 0 : 14);
            one.acknowledge();
            other.acknowledge();
        }
        EXPECT_EQ(std::tuple(visible(whole.a), visible(whole.b)),
                  std::tuple(visible(split.a), visible(split.b)));
    });
}

// Memory is changed while frames are taken off the wire, and changed back.
TEST(Property, SourcesThatChangeInFlightDisturbNothing)
{
    u64 repeats = 0;

    for_seeds(60, [&](u64 seed) {
        Scene scene(seed << 2 | 3, 30, 17);

        scene.check_completions();
        for (int step = 0; step < 1000; step++) {
            Endpoint &end = step % 2 ? scene.a : scene.b;

            scene.random_step();
            if (!scene.random.one_in(8))
                continue;
            for (auto &[key, mr] : end.mrs)
                mr.invert();

            const Bytes taken = end.wire.take(scene.random.size(19));

            for (auto &[key, mr] : end.mrs)
                mr.invert();
            scene.peer_of(end).receive(taken);
        }
        scene.post_all();
        scene.settle();
        scene.forth.expect_finished();
        scene.back.expect_finished();
        repeats += scene.b.counters[ZW_RX_CHANGED_FRAMES] + scene.b.counters[ZW_CRC_ERRORS];
    });
    EXPECT_GT(repeats, 0U);
}

TEST(Property, RandomTrafficEndsWithTheRightDataInTheRightOrder)
{
    for_seeds(160, [](u64 seed) {
        Scene scene(seed, 40, 17);

        scene.check_completions();
        if (scene.random.one_in(2))
            scene.age(UINT32_MAX - scene.random.below(8));
        for (int step = 0; step < 1000; step++)
            scene.random_step();
        scene.post_all();
        scene.settle();
        scene.forth.expect_finished();
        scene.back.expect_finished();
    });
}

TEST(Property, PagesThatComeAndGoAndSrqsThatChangeDisturbNothing)
{
    u64 faults = 0;

    for_seeds(160, [&](u64 seed) {
        Mode mode = mode_of(seed);

        mode.xrc = mode.transport == ZW_RC && seed & 64;
        mode.paged = !mode.xrc || seed & 4;
        mode.a_asks = mode.b_asks = seed % 5 ? Asks::nothing : Asks::markers;

        Scene scene(mode, seed, 30, 17);
        Random &random = scene.random;

        scene.check_completions();
        for (int step = 0; step < 1500; step++) {
            Endpoint &end = random.one_in(2) ? scene.a : scene.b;

            scene.random_step();
            if (random.one_in(3))
                end.serve_faults(random.one_in(2));
            if (random.one_in(30))
                end.evict_pages(random);
        }
        scene.post_all();
        scene.settle();
        scene.forth.expect_finished();
        scene.back.expect_finished();
        faults += scene.b.counters[ZW_PAGE_FAULTS];
    });
    EXPECT_GT(faults, 0U);
}

TEST(Property, WhateverSucceedsBeforeASuddenEndHasTheRightData)
{
    for_seeds(160, [](u64 seed) {
        Scene scene(seed, 20, 17);
        Random &random = scene.random;
        Endpoint &quitter = random.one_in(2) ? scene.a : scene.b;

        // A plain peer without CRC cannot tell that a frame was poisoned.
        quitter.can_zc = quitter.ext.on || quitter.negotiated.crc;
        scene.check_completions();
        for (u32 steps = random.below(400); steps; steps--)
            scene.random_step();
        for (auto &[key, mr] : quitter.mrs)
            if (mr.holders && random.one_in(3))
                quitter.deregister(mr);
        quitter.finish();
        // The program reuses its buffers. Those that the peer writes are still to be checked.
        for (auto &[key, mr] : quitter.mrs)
            if (mr.access == 0 || mr.access == ZW_REMOTE_READ)
                mr.scribble();
        scene.settle();
    });
}

TEST(Property, AReliableFaultComesBackOnItsRequestAndDividesTheQueue)
{
    for_seeds(120, [](u64 seed) {
        Scene scene({.crc = bool(seed & 1), .transport = ZW_RC, .paged = seed % 3 == 0, .xrc = seed % 5 == 0},
                    seed, 20, 17);

        if (!scene.forth.plant_fault(scene.random))
            return;
        scene.check_completions();
        for (u32 steps = scene.random.below(600); steps; steps--)
            scene.random_step();
        scene.post_all();
        scene.settle();
        scene.forth.expect_stopped_by_fault();
    });
}

TEST(Property, ALoopedStreamCarriesRandomTraffic)
{
    for_seeds(40, [](u64 seed) {
        Random random(seed);
        Loop end(seed & 1, 1 << seed / 2 % 4);
        Workload load(end, end, random, 40, 17);

        end.on_completion = [&](const zw_completion &done) {
            is_receive(done) ? load.receive_completed(done) : load.request_completed(done);
        };
        for (int step = 0; step < 200; step++) {
            if (random.one_in(2))
                load.post_request();
            if (random.one_in(8))
                load.post_receive();
            end.transmit(random.size(18));
            end.receive(end.wire.take(random.size(19)));
        }
        load.post_all();
        end.settle();
        load.expect_finished();
        end.on_completion = nullptr;
    });
}

// Message n has n as its immediate, and starts at byte n of the source.
TEST(Property, AnUnreliableMessageArrivesWholeAndInOrderOrNotAtAll)
{
    for_seeds(20, [](u64 seed) {
        constexpr u32 count = 30;
        Connection conn(seed & 1 ? unreliable : unreliable_without_crc);
        const Mr &source = conn.a.add_mr(large + count), &sink = conn.b.add_mr(large);
        std::vector<u32> sizes;
        Random random(seed);
        u32 next = 0;

        conn.b.on_completion = [&](const zw_completion &done) {
            EXPECT_GE(done.immediate, next);
            EXPECT_EQ(sink.bytes(0, done.length), source.bytes(done.immediate, sizes.at(done.immediate)));
            next = done.immediate + 1;
        };
        for (u32 n = 0; n < count; n++) {
            sizes.push_back(random.one_in(2) ? random.below(large) : random.size(10));
            conn.a.post(with_immediate({u8(random.one_in(2) ? ZW_OP_SEND : ZW_OP_WRITE),
                                        {source.sge(n, sizes[n])},
                                        random.one_in(8) ? Remote{} : remote(sink)},
                                       n));
        }
        while (!conn.a.requests.empty() && conn.b.state == ZW_RUNNING) {
            if (random.one_in(4) && conn.b.receives.empty())
                conn.b.post_receive({sink.whole()});
            conn.a.transmit();
            conn.deliver(conn.a, random.below(midway));
            conn.a.receive(output(conn.b));
        }
        conn.settle();
        EXPECT_EQ(conn.b.state, ZW_RUNNING);
        EXPECT_GE(conn.b.receives_done.size() + conn.b.counters[ZW_DATAGRAMS_DROPPED], count);
        conn.b.on_completion = nullptr;
    });
}

// Runs some clean turns, and returns the end whose turn is next.
Endpoint &warm_up(Scene &scene, u32 turns)
{
    Endpoint *end = &scene.a;

    scene.post_all();
    for (; turns; turns--, end = &scene.peer_of(*end)) {
        end->transmit_all();
        scene.deliver(*end);
    }
    return *end;
}

TEST(Property, WithCrcNothingIsPlacedFromACorruptFrameOrAfterIt)
{
    for_seeds(300, [](u64 seed) {
        const u64 with_crc = seed * 4 + 2 + seed % 2;
        Scene hit(with_crc, 12, 13), cut(with_crc, 12, 13);
        Endpoint &sender = warm_up(hit, seed % 3), &twin = warm_up(cut, seed % 3);
        const Bytes clean = output(twin);
        Bytes stream = output(sender);

        if (stream.empty())
            return;
        const size_t good = corrupt(stream, boundaries(clean), hit.random);
        Endpoint &victim = hit.peer_of(sender);

        // A length that has grown is found out only when that many bytes have come.
        append(stream, Bytes(UINT16_MAX + ZW_TRAILER_MAX));
        receive_in_pieces(victim, stream, hit.random, 15);
        cut.peer_of(twin).receive(View(clean).first(good));
        EXPECT_EQ(visible(victim), visible(cut.peer_of(twin)));
        const bool looks_poisoned = victim.ext.on && stream[good + 2] == ZW_DDP_POISON;
        EXPECT_EQ(std::tuple(victim.state, victim.error),
                  std::tuple(ZW_CLOSING, looks_poisoned ? ZW_NO_ERROR : ZW_ERR_CRC));
    });
}

// The host checks bounds, access, guard bytes and references.
TEST(Property, WithoutCrcCorruptionStaysInsideWritableRegions)
{
    for_seeds(1000, [](u64 seed) {
        Scene scene(seed * 4 + seed % 2, 12, seed % 8 ? 11 : 16);
        Random &random = scene.random;
        Endpoint *end = &warm_up(scene, seed % 3);

        for (int turn = 0; turn < 6; turn++, end = &scene.peer_of(*end)) {
            Bytes stream = output(*end);
            const std::vector<size_t> starts = boundaries(stream);

            for (u32 count = stream.empty() ? 0 : random.below(3); count; count--)
                corrupt(stream, starts, random);
            receive_in_pieces(scene.peer_of(*end), stream, random, 13);
            end->acknowledge();
        }
        scene.settle();
    });
}

} // namespace
} // namespace zwarp::model

// A sanitizer ends the program before GoogleTest can print its trace.
extern "C" void __asan_on_error()
{
    zwarp::model::print_recipe();
}

extern "C" void __ubsan_on_report()
{
    zwarp::model::print_recipe();
}
