// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A TCP socket of the program's, for as long as it may be, or is, carried over iWARP.
//
// Each direction is a stretch on TCP, perhaps one in the channel, and then TCP again. Everything
// that ends the channel does so in the same way, by leave(): close, exit, exec, a second process,
// a lost QP. The kernel then gives the end of file or the reset, by its own rules. Once all of the
// connection is in the kernel's socket it is *plain*, and leaves the table.
//
// A write returns only when its bytes are safe from the writer's death: placed in the peer's ring,
// or in the kernel's socket.
//
// connection.cpp has its life, and stream.cpp its reads and writes. Calls need its lock.
#pragma once

#include <poll.h>

#include "sockets/base/table.h"
#include "sockets/stream/handshake.h"
#include "sockets/stream/sharing.h"

namespace zwarp::sockets {

// Whoever waits for a connection. It stops doing so by ceasing to exist. It is called under the
// connection's lock, by any thread.
class Watcher {
public:
    virtual ~Watcher() = default;

    virtual void notice(uint32_t events) = 0;
    // Whether it can do without completion events, as long as that thread polls.
    [[nodiscard]] virtual bool relies_on(ThreadNumber /*poller*/) const { return false; }
    // From now on the kernel knows all about it. The descriptor is any of its own, or -1.
    virtual void went_plain(int /*fd*/) { notice(UINT32_MAX); }
    virtual void closed(int /*fd*/) { notice(UINT32_MAX); }
};

class Connection final : public Followed {
public:
    static constexpr Kind own_kind = Kind::connection;

    explicit Connection(int fd) : Followed(own_kind), cookie_(cookie_of(fd)) {}

    // Returns the connection, if the descriptor has one that is not plain, for this process to use.
    // These three, surrender() and go_back_to_tcp() may release the lock for a while.
    static Locked<Connection> use(int fd);
    // The same for one that the caller has locked.
    bool claim(int fd);
    // Whether the descriptor would still give this one.
    bool use_again(int fd);
    // Takes completions, and does what they call for. Returns whether there was any work.
    bool progress();
    // This thread will poll for its completions.
    void expect_use();

    void connected(Role role, const Address &peer);
    // Makes it plain, for a use that the layer cannot carry. If bytes would be lost, it is reset.
    void surrender(const char *use);
    // The first step of that. Returns false if it holds bytes that only read() can give.
    bool go_back_to_tcp(const char *use);
    // Until the lock is released, its socket has the keep-alive options that the program chose.
    void show_own_options();
    void add_watcher(const std::shared_ptr<Watcher> &watcher);

    [[nodiscard]] bool is_closed() const { return closed_; }
    [[nodiscard]] bool is_plain_at(int fd) const { return plain_ && !closed_ && is_named_by(fd); }
    [[nodiscard]] bool is_upgraded() const { return channel_ && channel_->is_carrying(); }
    [[nodiscard]] bool may_upgrade() const
    {
        return role_ != Role::unknown && (handshake_ || is_connecting());
    }
    [[nodiscard]] Channel *channel() const { return channel_.get(); }

    // These move what they can. They return 0 if that is all, or at the end of the file, and
    // otherwise minus the errno value that stopped them.
    int read(Cursor &into, int flags);
    int write(Cursor &from, int flags);
    int shut_down(int how);
    // For an error that read() or write() has returned, and that the program cannot be told yet.
    void keep_error(int error);
    int take_error();
    [[nodiscard]] size_t unread() const;
    uint32_t poll();
    // Has the channel send an operation of the extension's, now or with those that follow.
    void submit(size_t bytes);
    // Returns the position that has to be safe before a write with these flags may return.
    uint64_t push(int flags);
    [[nodiscard]] bool is_safe(uint64_t position) const;
    // Sends this end's stream on TCP from now on.
    void resume_on_tcp();
    // A write has waited since then to become safe.
    void note_wait(Time since, uint64_t position);
    void cork(bool on) { corked_ = on; }

    void run() override;
    void abandon() override;
    bool wind_up(Time waited) override;
    [[nodiscard]] bool is_named_by(int fd) const override { return cookie_of(fd) == cookie_; }
    void closed(int fd) override;
    void before_fork() override;

private:
    enum class Source { tcp, ring, end, nothing };
    enum class Sink { tcp, ring, nowhere };

    void activate(int fd);
    void deactivate();
    void begin_handshake();
    void shake_hands();
    void tend_cq();
    void tend_channel(uint32_t tcp_events);
    void follow_peer(uint32_t tcp_events);
    void look_for_strays(uint32_t tcp_events);
    void limit_wait(uint32_t tcp_events);
    void leave(const char *why);
    void hand_over(const char *why);
    void leave_unanswered();
    void watch_orphan();
    void finish();
    void go_plain(Sharing::State outcome);
    void fail(const std::string &why);
    // The same at once, and with a word on standard error.
    void reset(const std::string &why);
    void notify(uint32_t events);
    void record(const std::string &news) const;
    [[nodiscard]] bool has_qp() const { return channel_ && channel_->qp() != nullptr; }
    [[nodiscard]] bool peer_has_finished() const { return channel_ && channel_->peer_has_finished(); }
    [[nodiscard]] size_t bytes_in_ring() const { return channel_ ? channel_->unread() : 0; }
    [[nodiscard]] bool is_connecting() const;
    [[nodiscard]] bool awaits_fin() const;
    [[nodiscard]] bool hides_reset() const;
    [[nodiscard]] bool has_departed() const;
    [[nodiscard]] bool holds_bytes() const;

    [[nodiscard]] bool is_in_channel() const;
    [[nodiscard]] bool is_tcp_unreadable() const;
    [[nodiscard]] bool is_tcps_turn() const;
    [[nodiscard]] size_t bytes_before_ring() const;
    [[nodiscard]] Source source(size_t peeked_on_tcp = 0, bool peeked_ring = false) const;
    [[nodiscard]] Sink sink() const;
    ssize_t read_tcp(Cursor &into, int flags, size_t peeked);
    void flush();
    void leave_if_shut();
    void pass_on_shutdown();

    const uint64_t cookie_;
    Role role_ = Role::unknown;
    std::string name_;
    Sharing sharing_;
    // While this process is its user.
    std::unique_ptr<Tcp> tcp_;
    std::unique_ptr<Handshake> handshake_;
    std::unique_ptr<Channel> channel_;
    std::vector<std::weak_ptr<Watcher>> watchers_;

    bool engaged_ = false, announced_ = false;
    bool leaving_ = false, closed_ = false, plain_ = false;
    // The next to read it may be another process, or a call that the layer cannot carry.
    bool handing_over_ = false;
    std::optional<bool> corked_;
    // Bytes may be missing: the program gets those that came, and then a reset.
    bool broken_ = false;
    // It has been broken, and so nothing more passes between the two layers.
    bool failed_ = false;
    bool read_shut_ = false, write_shut_ = false, told_tcp_ = false;
    // Shut down both ways while upgraded: any more bytes reset it.
    bool deaf_ = false;
    Time last_bytes_deadline_ = never, orphaned_until_ = never, stray_since_ = never;
    size_t last_pending_ = 0;

    struct {
        unsigned length = 0;
        size_t bytes = 0;
        Time last = 0;
        bool may_batch = false;
    } burst_;
    // Small writes that have spent most of their time waiting, with no read between them.
    struct {
        unsigned length = 0;
        uint64_t position = 0;
        Time last = 0;
    } slow_run_;
};

} // namespace zwarp::sockets
