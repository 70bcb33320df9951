// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Two MPI ranks unmap and free memory that their library's cache still has registered.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <mpi.h>
#include <sys/mman.h>

namespace {

constexpr int half = 4 << 20;

// Rank 0 sends to rank 1, and both do something else meanwhile.
template <typename Action>
void pass(int rank, char *buffer, int size, char value, Action meanwhile)
{
    MPI_Request request = MPI_REQUEST_NULL;

    std::fill_n(buffer, size, rank == 0 ? value : 0);
    if (rank == 0)
        MPI_Isend(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
    else
        MPI_Irecv(buffer, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
    meanwhile();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (std::count(buffer, buffer + size, value) != size)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

} // namespace

int main(int argc, char **argv)
{
    int rank = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    auto *buffer = static_cast<char *>(
        mmap(nullptr, 2 * half, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

    pass(rank, buffer, 2 * half, 1, [] {});
    pass(rank, buffer, half, 2, [&] { munmap(buffer + half, half); });
    for (char value = 3; value < 10; value++)
        pass(rank, std::vector<char>(half).data(), half, value, [] {});
    std::printf("rank %d verified\n", rank);
    MPI_Finalize();
}
