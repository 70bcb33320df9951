// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An MPI job of two ranks. It prints the median microseconds of half a round trip, or of an all-reduce.
//
//   mpi_speed ping-pong|all-reduce BYTES SECONDS
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include <mpi.h>

namespace {

// The ranks agree whether to go on only this often.
constexpr int batch = 16;

class Job {
public:
    Job(int rank, size_t count) : rank_(rank), count_(count), out_(count, rank + 1), in_(count) {}

    void ping_pong()
    {
        if (rank_ == 0)
            send();
        MPI_Recv(in_.data(), count_, MPI_UINT64_T, 1 - rank_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank_ == 1)
            send();
    }

    void all_reduce()
    {
        MPI_Allreduce(out_.data(), in_.data(), count_, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    }

    double median_seconds(void (Job::*step)(), double seconds)
    {
        const double end = MPI_Wtime() + seconds;
        std::vector<double> times;

        for (int goes_on = 1; goes_on != 0;) {
            for (int count = 0; count < batch; count++) {
                const double start = MPI_Wtime();

                (this->*step)();
                times.push_back(MPI_Wtime() - start);
            }
            goes_on = MPI_Wtime() < end ? 1 : 0;
            MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
        }
        std::ranges::sort(times);
        return times[times.size() / 2];
    }

    void expect(uint64_t value) const
    {
        if (std::ranges::count(in_, value) != count_)
            throw std::runtime_error("wrong data arrived");
    }

private:
    void send() { MPI_Send(out_.data(), count_, MPI_UINT64_T, 1 - rank_, 0, MPI_COMM_WORLD); }

    const int rank_;
    const int count_;
    std::vector<uint64_t> out_, in_;
};

} // namespace

int main(int argc, char **argv)
try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    int rank = 0, ranks = 0;

    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2 || words.size() != 3 || (words[0] != "ping-pong" && words[0] != "all-reduce"))
        throw std::runtime_error("usage: mpirun -n 2 mpi_speed ping-pong|all-reduce BYTES SECONDS");

    const bool reduces = words[0] == "all-reduce";
    const auto step = reduces ? &Job::all_reduce : &Job::ping_pong;
    Job job(rank, std::stoul(words[1]) / sizeof(uint64_t));

    // The first messages make the connection.
    job.median_seconds(step, 0);

    const double seconds = job.median_seconds(step, std::stod(words[2]));

    job.expect(reduces ? 1 + 2 : 2 - rank);
    if (rank == 0)
        std::printf("median %f us\n", seconds * 1e6 / (reduces ? 1 : 2));
    MPI_Finalize();
    return 0;
} catch (const std::exception &error) {
    (void)std::fprintf(stderr, "mpi_speed: %s\n", error.what());
    return 1;
}
