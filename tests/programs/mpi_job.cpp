// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An MPI job that checks every element that it receives. MPI itself ends the job if a call fails.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <mpi.h>

namespace {

using Values = std::vector<unsigned>;

struct Place {
    int rank = 0;
    int size = 0;
};

// No two senders, receivers or positions have the same run of values.
Values message(int from, int to, int count)
{
    Values values(count);

    for (int index = 0; index < count; index++)
        values[index] = (index + 1) * 2654435761U + from * 40503U + to;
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
        const int to = (self.rank + distance) % self.size;
        const int from = (self.rank + self.size - distance) % self.size;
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

} // namespace

int main(int argc, char **argv)
{
    Place self;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self.size);
    // From what fits in a header to what takes a rendezvous.
    for (const int count : {1, 1000, 1 << 17}) {
        exchange_with_each(self, count);
        broadcast(self, count);
        reduce(self, count);
    }
    std::printf("rank %d of %d verified\n", self.rank, self.size);
    MPI_Finalize();
}
