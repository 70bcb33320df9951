// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The calls that copy, replace and end the process.
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "sockets/calls/calls.h"
#include "sockets/settings.h"

namespace zwarp::sockets {
namespace {

// The handler of a fault may fork in the middle of a call.
[[gnu::tls_model("initial-exec")]] thread_local bool locked_for_fork;
[[gnu::tls_model("initial-exec")]] thread_local sigset_t mask_at_fork;

std::atomic<bool> has_given_up;

void unlock_after_fork(bool is_child)
{
    Entered::leave_alone(is_child);
    pthread_sigmask(SIG_SETMASK, &mask_at_fork, nullptr);
}

void before_fork()
{
    locked_for_fork = !Entered::by_this_thread();
    if (!locked_for_fork)
        return;
    hold_signals(&mask_at_fork);
    Entered::enter_alone();
    for (const auto &file : table::files())
        Locked(file)->before_fork();
}

void in_parent()
{
    if (locked_for_fork)
        unlock_after_fork(false);
}

void in_child()
{
    if (!locked_for_fork)
        return;
    Scheduler::restart_in_child();
    for (const auto &file : table::files())
        Locked(file)->in_child();
    unlock_after_fork(true);
}

bool is_inheritable(int fd)
{
    return (ORIGINAL(fcntl)(fd, F_GETFD) & FD_CLOEXEC) == 0;
}

// Another program knows nothing of what this one holds.
void surrender_inheritable()
{
    surrender_all("another program inherits it", is_inheritable);
}

// It runs before the user-level engine's, on which this library depends.
[[gnu::destructor]] void wind_up()
{
    if (Entered::by_this_thread() || !Scheduler::is_running())
        return;

    const Time start = now();
    const Entered entered;

    while (Scheduler::wind_up(now() - start)) {
        const Unlocked unlocked;

        usleep(200);
    }
}

void before_exec()
{
    surrender_inheritable();
    wind_up();
}

// Calls the action with the arguments as an array, and with what follows them.
template <typename Action>
int with_list(const char *first, va_list rest, Action action)
{
    size_t count = 1;
    va_list ahead;

    va_copy(ahead, rest);
    for (const char *word = first; word != nullptr; word = va_arg(ahead, char *))
        count++;
    va_end(ahead);

    // A signal handler cannot use malloc().
    auto **words = static_cast<char **>(alloca(count * sizeof(char *)));

    words[0] = const_cast<char *>(first);
    for (size_t index = 1; index < count; index++)
        words[index] = va_arg(rest, char *);
    return action(words, rest);
}

} // namespace

bool is_enabled()
{
    static const bool answer = [] {
        const Entered entered;
        int count = 0;

        if (settings().peers.empty())
            return false;
        if (ibv_device **devices = ibv_get_device_list(&count))
            ibv_free_device_list(devices);
        if (count == 0)
            settings().record("every connection stays on TCP: there is no RDMA device");
        // After the verbs library's own hooks, so that fork() shuts our gate before it takes any lock of
        // that.
        return count != 0 && pthread_atfork(before_fork, in_parent, in_child) == 0;
    }();

    return answer && !has_given_up;
}

void stay_on_tcp(const char *why)
{
    if (!has_given_up.exchange(true))
        settings().record(text("every connection stays on TCP: %s", why));
    surrender_all(why);
}

// The child of a real one would change the parent's table.
EXPORTED pid_t vfork() noexcept
{
    return fork();
}

EXPORTED void _exit(int status)
{
    wind_up();
    ORIGINAL(_exit)(status);
    __builtin_unreachable();
}

EXPORTED void _Exit(int status) noexcept
{
    _exit(status);
}

// These two end the process by a call that cannot be seen.
EXPORTED void quick_exit(int status) noexcept
{
    wind_up();
    ORIGINAL(quick_exit)(status);
    __builtin_unreachable();
}

EXPORTED int daemon(int keeps_folder, int keeps_streams) noexcept
{
    surrender_all("the program becomes a daemon");
    wind_up();
    return ORIGINAL(daemon)(keeps_folder, keeps_streams);
}

EXPORTED int execve(const char *path, char *const *words, char *const *environment) noexcept
{
    before_exec();
    return ORIGINAL(execve)(path, words, environment);
}

EXPORTED int execvpe(const char *name, char *const *words, char *const *environment) noexcept
{
    before_exec();
    return ORIGINAL(execvpe)(name, words, environment);
}

EXPORTED int fexecve(int fd, char *const *words, char *const *environment) noexcept
{
    before_exec();
    return ORIGINAL(fexecve)(fd, words, environment);
}

EXPORTED int execveat(int folder, const char *path, char *const *words, char *const *environment,
                      int flags) noexcept
{
    before_exec();
    return ORIGINAL(execveat)(folder, path, words, environment, flags);
}

EXPORTED int execv(const char *path, char *const *words) noexcept
{
    return execve(path, words, environ);
}

EXPORTED int execvp(const char *name, char *const *words) noexcept
{
    return execvpe(name, words, environ);
}

EXPORTED int execl(const char *path, const char *first, ...) noexcept
{
    va_list rest;

    va_start(rest, first);
    const int result = with_list(first, rest, [&](char **words, va_list) { return execv(path, words); });
    va_end(rest);
    return result;
}

EXPORTED int execlp(const char *name, const char *first, ...) noexcept
{
    va_list rest;

    va_start(rest, first);
    const int result = with_list(first, rest, [&](char **words, va_list) { return execvp(name, words); });
    va_end(rest);
    return result;
}

EXPORTED int execle(const char *path, const char *first, ...) noexcept
{
    va_list rest;

    va_start(rest, first);
    const int result = with_list(
        first, rest, [&](char **words, va_list last) { return execve(path, words, va_arg(last, char **)); });
    va_end(rest);
    return result;
}

// The C library starts these four's programs by calls that cannot be seen.
EXPORTED int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const *words, char *const *environment)
{
    surrender_inheritable();
    return ORIGINAL(posix_spawn)(child, path, actions, attributes, words, environment);
}

EXPORTED int posix_spawnp(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const *words, char *const *environment)
{
    surrender_inheritable();
    return ORIGINAL(posix_spawnp)(child, name, actions, attributes, words, environment);
}

EXPORTED int system(const char *command)
{
    surrender_inheritable();
    return ORIGINAL(system)(command);
}

EXPORTED FILE *popen(const char *command, const char *mode)
{
    surrender_inheritable();
    return ORIGINAL(popen)(command, mode);
}

EXPORTED int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int fd,
                                              int target) noexcept
{
    const int outcome = surrender(fd, "another program inherits it");

    return outcome != 0 ? -outcome : ORIGINAL(posix_spawn_file_actions_adddup2)(actions, fd, target);
}

} // namespace zwarp::sockets
