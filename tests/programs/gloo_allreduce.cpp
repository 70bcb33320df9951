// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// One rank of a Gloo all-reduce over the ibverbs transport. It checks every element of each sum.
#include <cstdlib>
#include <iostream>
#include <span>

#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

namespace {

constexpr int rounds = 3;

int term(int rank, int round, int index)
{
    return (rank + 1) * (index % 65521 + 1) + round;
}

// Gloo's algorithms, its barriers too, do not wait for their last notices to complete, yet abort if they
// are destroyed first. Requests complete in order, so one more exchange with each peer covers those.
void settle(gloo::Context &context)
{
    const int slot = context.nextSlot();

    for (int peer = 0; peer < context.size; peer++) {
        if (peer == context.rank)
            continue;

        int word = 0;
        const auto in = context.getPair(peer)->createRecvBuffer(slot, &word, sizeof(word));
        const auto out = context.getPair(peer)->createSendBuffer(slot, &word, sizeof(word));

        out->send();
        out->waitSend();
        in->waitRecv();
    }
}

template <typename Algorithm>
void reduce(const std::shared_ptr<gloo::Context> &context, int count)
{
    std::vector<int> values(count);
    Algorithm algorithm(context, {values.data()}, count);

    for (int round = 0; round < rounds; round++) {
        for (int index = 0; index < count; index++)
            values[index] = term(context->rank, round, index);
        algorithm.run();
        for (int index = 0; index < count; index++) {
            int sum = 0;

            for (int rank = 0; rank < context->size; rank++)
                sum += term(rank, round, index);
            if (values[index] != sum)
                throw std::runtime_error("wrong sum at " + std::to_string(index));
        }
    }
    settle(*context);
}

[[noreturn]] void run(std::span<char *> arguments)
{
    if (arguments.size() != 5)
        throw std::runtime_error("usage: gloo_allreduce DEVICE RANK RANKS EMPTY_SHARED_FOLDER");

    auto device = gloo::transport::ibverbs::CreateDevice({.name = arguments[1], .port = 1, .index = 0});
    const auto context =
        std::make_shared<gloo::rendezvous::Context>(std::stoi(arguments[2]), std::stoi(arguments[3]));
    gloo::rendezvous::FileStore store(arguments[4]);

    context->connectFullMesh(store, device);
    for (const int count : {8, 100'003}) {
        reduce<gloo::AllreduceRing<int>>(context, count);
        reduce<gloo::AllreduceHalvingDoubling<int>>(context, count);
    }
    std::cout << "rank " << context->rank << " verified" << std::endl;
    // Gloo destroys its QPs without waiting for its own thread, which may still post to them.
    std::exit(EXIT_SUCCESS);
}

} // namespace

int main(int argc, char **argv)
{
    try {
        run({argv, static_cast<std::size_t>(argc)});
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return EXIT_FAILURE;
    }
}
