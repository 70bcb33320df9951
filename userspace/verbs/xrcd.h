// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// XRC domains, and the handles that a program has on them and on their targets.
#pragma once

#include <sys/types.h>

#include <list>
#include <memory>
#include <unordered_map>

#include "userspace/verbs/ucontext.h"

namespace zwarp::user {

struct Qp;
struct Srq;

// Any of its targets may use any of its SRQs, so they all join it.
struct XrcDomain final : Task, std::enable_shared_from_this<XrcDomain> {
    explicit XrcDomain(Device &owner) : device(owner), quota_(owner.xrcds) {}
    ~XrcDomain() override;

    // Returns the one that this process has for the file, or a new one. -1 stands for no file.
    static std::shared_ptr<XrcDomain> open(Device &device, int fd, int flags);

    void run() override {}

    Device &device;
    std::unordered_map<uint32_t, Srq *> srqs;
    std::unordered_map<uint32_t, Qp *> targets;

private:
    using Name = std::tuple<const Device *, unsigned, dev_t, ino_t>;

    static std::map<Name, XrcDomain *> &by_file() { return forever<std::map<Name, XrcDomain *>>(); }

    Use quota_;
    std::optional<Name> name_;
    Fd file_; // keeps its inode's number from being used again
};

struct Xrcd : ibv_xrcd {
    Xrcd(Context &owner, const ibv_xrcd_init_attr &attr);

    static Xrcd &from(ibv_xrcd *xrcd) { return *static_cast<Xrcd *>(xrcd); }

    std::shared_ptr<XrcDomain> domain;
    int users = 0;

private:
    Use owner_use_;
};

// Its maker and each ibv_open_qp() get one. The target goes with the last.
struct TargetHandle : ibv_qp {
    TargetHandle(Xrcd &xrcd, Qp &opened, const ibv_qp_init_attr &attr);
    ~TargetHandle();
    TargetHandle(const TargetHandle &) = delete;
    TargetHandle &operator=(const TargetHandle &) = delete;

    Qp &target;
    uint32_t async_events = 0;
    bool closing = false; // it is given no more events

private:
    Use xrcd_use_;
};

// This needs the engine's lock, and the other takes it.
ibv_qp *create_target(Xrcd &xrcd, const ibv_qp_init_attr &attr);
int close_target(TargetHandle &handle);

} // namespace zwarp::user
