// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Stands in for this host's port mapper. All calls need the lock.
#pragma once

#include <memory>

#include "userspace/net/sock.h"

namespace zwarp::user {

// If the message is a request, makes it the reply, for whichever process of this host listens.
bool answer_query(u8 *message, size_t length);

// The listeners at one address and interface share it.
class PortMapper final : public Task {
public:
    PortMapper(Socket socket, const BindAddress &where);

    // Null if it cannot answer there, as when iwpmd or the module does.
    static std::shared_ptr<PortMapper> at(BindAddress where);

    void run() override;

private:
    Socket socket_;
    BindAddress where_;
};

} // namespace zwarp::user
