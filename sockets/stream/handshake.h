// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Finds out whether a connection's other end has this layer, and has both ends prove themselves.
//
// The client listens on its own end's address and port, where no other service is. The server
// connects there, which is the *control connection*, and says nothing unless it is greeted. So a plain peer
// sees at most a few SYNs.
//
//   client -> server, on that one    Greeting: a challenge.
//   server -> client, as urgent data A random byte, which the client takes out.
//   client -> server, as urgent data The same byte, which the server takes out.
//   server -> client, in the stream  Token: the challenge and a secret. The client takes it out.
//   client -> server, rdma_cm        PrivateData, with the secret; the reply has the challenge.
//
// Another user of the client's host may be the one who greets, but cannot send on the connection.
// So such a client gets no token, and its kernel leaves the urgent byte out of the stream.
//
// Each of those three *proofs* is sent only when its receiver has read all that came before, which
// the ends agree on by Answer and Ready. So none lies behind bytes that a program leaves unread.
#pragma once

#include "lib/address.h"
#include "sockets/stream/channel.h"
#include "sockets/stream/tcp.h"

namespace zwarp::sockets {

enum class Role { unknown, client, server };

class Handshake {
public:
    static std::unique_ptr<Handshake> make(Role role, Task &owner, Tcp &tcp);
    virtual ~Handshake() { tcp_.holds_writes = false; }

    // Returns the channel, once it is connecting. Throws a Refusal if the connection stays on TCP.
    virtual std::unique_ptr<Channel> advance() = 0;
    // Whether it is ready for a step that another process's use of the connection would upset.
    [[nodiscard]] bool wants_engagement() const { return wants_engagement_; }
    void engage() { engaged_ = true; }
    // Whether giving up now could leave a proof in the stream.
    [[nodiscard]] bool must_go_on() const { return tcp_.is_held() || byte_taken_by_ != 0; }
    [[nodiscard]] bool has_begun() const { return remote_.is_known(); }
    // For a forked child.
    virtual void close_descriptors() { control_ = Fd(); }

protected:
    Handshake(Task &owner, Tcp &tcp);

    // Returns whether the connection is old enough, and its addresses are then known.
    bool begin();
    // Returns whether the time has come, and otherwise has the owner woken then.
    bool has_reached(Time when);
    bool is_engaged();
    void require_same_path() const;
    [[nodiscard]] Fd open_socket() const;
    // Returns false until the whole has come.
    bool receive(void *message, size_t size);
    void send(const void *message, size_t size, int flags = 0);
    [[nodiscard]] std::unique_ptr<CmId> bind_cm_id() const;
    std::unique_ptr<Channel> make_channel(std::unique_ptr<CmId> id, const wire::Secret &proof,
                                          const wire::Secret &expected);
    static wire::Secret make_secret();
    static wire::Greeting greeting(const Address &client, const Address &server,
                                   const wire::Secret &challenge);

    // For the sender of a proof. After the offer, it is to be sent as soon as is_peer_ready().
    void offer_proof();
    bool is_peer_ready();
    void send_urgent_byte(uint8_t byte);
    // For its receiver. After the offer, take_proof() returns true once it is taken or known to be missing.
    bool hear_offer();
    bool take_proof(const wire::Secret &challenge);
    void require_control() const;
    void require_no_sigurg() const;

    // For the client to greet the server.
    static constexpr Time answer_time = 10 * second;
    // For the programs to read up to the proofs, and for rdma_cm.
    static constexpr Time connect_time = 30 * second;

    Task &owner_;
    Tcp &tcp_;
    Address local_, remote_;
    Fd control_;
    Time deadline_ = never;
    wire::Answer said_{}, heard_{};

private:
    enum class Receiving { reading, ready, confirmed };

    void say_ready(const wire::Secret &challenge);
    void hear_answer();

    Receiving receiving_ = Receiving::reading;
    wire::Ready ready_{};
    Time hold_, hold_ends_ = never;
    // Until the peer has taken our urgent byte, one of the program's would make it an ordinary one.
    Time byte_taken_by_ = 0;
    Time start_;
    Reader reader_;
    bool wants_engagement_ = false, engaged_ = false;
};

} // namespace zwarp::sockets
