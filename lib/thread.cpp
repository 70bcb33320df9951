// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A process ends when its last thread does, and the threads of zwarp's libraries must not count.
// Nothing is done while the thread that started ours lives, which mostly is for good. After that,
// one more thread looks in /proc whether any of the program's are left. The engine and the sockets
// layer each have a copy of this, and know each other's threads by name.
#include "lib/thread.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "lib/files.h"

namespace zwarp {
namespace {

constexpr useconds_t pause_microseconds = 100000;
constexpr const char *watchers_name = "zwarp-exit";

std::atomic<pid_t> watched_process;
sigset_t programs_mask;

// Our threads outlive exit(), and so do the C library's tables of their thread-local storage. It
// points only at the second entry of each, so valgrind would take them for possibly lost.
const void *volatile storage_tables[CPU_SETSIZE + 1];
std::atomic<unsigned> threads_started;

const void *own_storage_table()
{
    [[maybe_unused]] constexpr size_t entry_size = 2 * sizeof(void *);

#if defined(__x86_64__)
    return static_cast<char **>(__builtin_thread_pointer())[1] - entry_size;
#elif defined(__aarch64__)
    return static_cast<char **>(__builtin_thread_pointer())[0] - entry_size;
#else
    return nullptr;
#endif
}

void note_storage_table()
{
    storage_tables[threads_started++ % std::size(storage_tables)] = own_storage_table();
}

// Returns 0 while the first thread runs. Once it has ended, it still counts.
long count_after_first_thread()
{
    constexpr int fields_to_count = 17;
    const std::string line = read_file("/proc/self/stat");
    size_t place = line.rfind(") Z ");

    for (int field = 0; field <= fields_to_count && place != std::string::npos; field++)
        place = line.find(' ', place + 1);
    return place != std::string::npos ? strtol(&line[place], nullptr, 10) : 0;
}

// Of several watchers, only the first in the list finds it so.
bool is_alone()
{
    if (count_after_first_thread() == 0)
        return false;

    long ours = 0;
    std::string first_watcher;

    for (const std::string &folder : paths_in("/proc/self/task")) {
        const std::string name = read_file(folder + "/comm");
        const bool is_watcher = name == std::string(watchers_name) + '\n';

        ours += is_watcher || name == "zwarp\n" || name == "zwarp-sockets\n" ? 1 : 0;
        if (is_watcher && first_watcher.empty())
            first_watcher = read_file(folder + "/stat");
    }
    return count_after_first_thread() == ours + 1 &&
           strtol(first_watcher.c_str(), nullptr, 10) ==
               strtol(read_file("/proc/thread-self/stat").c_str(), nullptr, 10);
}

void *watch_others(void * /*unused*/)
{
    note_storage_table();
    for (bool is_over = false; !is_over; error_of([&] { is_over = is_alone(); }))
        usleep(pause_microseconds);
    pthread_sigmask(SIG_SETMASK, &programs_mask, nullptr);
    exit(0);
}

// The program's signals are for its own threads. Returns 0 or an errno value.
int spawn(void *(*run)(void *), void *argument, const char *name, sigset_t &mask)
{
    sigset_t all;
    pthread_t thread{};

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);

    const int error = pthread_create(&thread, nullptr, run, argument);

    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    if (error == 0) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return error;
}

void start_watcher(void * /*unused*/)
{
    if (watched_process.exchange(getpid()) != getpid())
        spawn(watch_others, nullptr, watchers_name, programs_mask);
}

} // namespace

int usable_cpus()
{
    cpu_set_t cpus;

    // It fails only if there are more than the set has room for.
    return sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

void start_thread(const char *name, void (*serve)(void *), void *owner)
{
    static pthread_key_t key;
    static const bool has_key = pthread_key_create(&key, start_watcher) == 0;
    struct Launch {
        void (*serve)(void *);
        void *owner;
        std::atomic<bool> running;
    } launch{serve, owner, false};
    const auto run = [](void *argument) -> void * {
        Launch &given = *static_cast<Launch *>(argument);
        const std::pair call(given.serve, given.owner);

        note_storage_table();
        given.running = true;
        call.first(call.second);
        return nullptr;
    };
    sigset_t mask;
    const int error = spawn(run, &launch, name, mask);

    require(error == 0, error, "no thread can be started");
    while (!launch.running)
        sched_yield();
    if (has_key)
        pthread_setspecific(key, &key);
}

} // namespace zwarp
