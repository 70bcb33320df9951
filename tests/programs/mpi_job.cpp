// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An MPI job that checks every element that it receives. MPI itself ends the job if a call fails.
// With --one-sided it uses windows as well.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

#include <malloc.h>
#include <mpi.h>

namespace {

using Values = std::vector<unsigned>;

struct Place {
    int rank = 0;
    int size = 0;

    int ahead(int distance) const { return (rank + distance) % size; }
    int behind(int distance) const { return (rank + size - distance) % size; }
};

unsigned round_number = 0;

// No two rounds, senders, receivers or positions have the same run of values.
Values message(int from, int to, int count)
{
    Values values(count);

    for (int index = 0; index < count; index++)
        values[index] = (index + 1) * 2654435761U + round_number * 1000003U + from * 40503U + to;
    return values;
}

void expect(const Values &got, const Values &wanted, const char *operation)
{
    if (got == wanted)
        return;
    std::fprintf(stderr, "wrong data from %s of %zu values\n", operation, got.size());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

void exchange_with_each(Place self, int count)
{
    for (int distance = 1; distance < self.size; distance++) {
        const int to = self.ahead(distance);
        const int from = self.behind(distance);
        const Values sent = message(self.rank, to, count);
        Values got(count);

        MPI_Sendrecv(sent.data(), count, MPI_UNSIGNED, to, 0, got.data(), count, MPI_UNSIGNED, from, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        expect(got, message(from, self.rank, count), "MPI_Sendrecv");
    }
}

void broadcast(Place self, int count)
{
    const Values sent = message(0, 0, count);
    Values got = self.rank == 0 ? sent : Values(count);

    MPI_Bcast(got.data(), count, MPI_UNSIGNED, 0, MPI_COMM_WORLD);
    expect(got, sent, "MPI_Bcast");
}

void reduce(Place self, int count)
{
    Values got = message(self.rank, 0, count);
    Values sums(count);

    MPI_Allreduce(MPI_IN_PLACE, got.data(), count, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
    for (int rank = 0; rank < self.size; rank++) {
        const Values terms = message(rank, 0, count);

        for (int index = 0; index < count; index++)
            sums[index] += terms[index];
    }
    expect(got, sums, "MPI_Allreduce");
}

// Each rank puts into the next one's window, and gets from the previous one's.
void put_and_get(Place self, int count)
{
    const Values sent = message(self.rank, self.ahead(1), count);
    Values exposed(count);
    Values got(count);
    MPI_Win window = MPI_WIN_NULL;

    MPI_Win_create(exposed.data(), count * MPI_Aint{sizeof(unsigned)}, sizeof(unsigned), MPI_INFO_NULL,
                   MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(sent.data(), count, MPI_UNSIGNED, self.ahead(1), 0, count, MPI_UNSIGNED, window);
    MPI_Win_fence(0, window);
    expect(exposed, message(self.behind(1), self.rank, count), "MPI_Put");
    MPI_Get(got.data(), count, MPI_UNSIGNED, self.behind(1), 0, count, MPI_UNSIGNED, window);
    MPI_Win_fence(0, window);
    expect(got, message(self.behind(2), self.behind(1), count), "MPI_Get");
    MPI_Win_free(&window);
}

// All draw from a counter of rank 0's, which must give each number out once.
void draw_tickets(Place self)
{
    constexpr int draws = 5;
    const uint64_t one = 1;
    uint64_t counter = 0;
    Values drawn(static_cast<size_t>(self.size) * draws);
    MPI_Win window = MPI_WIN_NULL;

    MPI_Win_create(&counter, sizeof(counter), sizeof(counter), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int draw = 0; draw < draws; draw++) {
        uint64_t ticket = 0;

        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Fetch_and_op(&one, &ticket, MPI_UINT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_unlock(0, window);
        drawn.at(ticket)++;
    }
    MPI_Win_free(&window);
    MPI_Allreduce(MPI_IN_PLACE, drawn.data(), self.size * draws, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
    expect(drawn, Values(drawn.size(), 1), "MPI_Fetch_and_op");
}

} // namespace

int main(int argc, char **argv)
{
    const bool one_sided = argc > 1 && std::string_view(argv[1]) == "--one-sided";
    Place self;

    // Each large buffer is unmapped when freed, and a later one has new pages at its address.
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self.size);
    // From what fits in a header to what takes a rendezvous.
    for (const int count : {1, 1000, 1 << 17, 1 << 17}) {
        round_number++;
        exchange_with_each(self, count);
        broadcast(self, count);
        reduce(self, count);
        if (one_sided)
            put_and_get(self, count);
    }
    if (one_sided)
        draw_tickets(self);
    std::printf("rank %d of %d verified\n", self.rank, self.size);
    MPI_Finalize();
}
