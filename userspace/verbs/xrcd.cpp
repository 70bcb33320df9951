// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A domain lives in one process. Another that opens the same file gets a domain of its own, which is all
// that most programs need. What would take a shared one is refused.
#include "userspace/verbs/xrcd.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "lib/verbs/features.h"
#include "lib/verbs/object.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

ibv_qp *open_qp(ibv_context *context, ibv_qp_open_attr *attr)
{
    return locked_maker([&]() -> ibv_qp * {
        if (const int error = check(context, *attr))
            refuse(error);

        Xrcd &xrcd = Xrcd::from(attr->xrcd);
        const auto found = xrcd.domain->targets.find(attr->qp_num);

        if (found == xrcd.domain->targets.end() || found->second->discarding)
            refuse(EINVAL, text("the XRC domain has no QP %u; sharing one between processes needs the module",
                                attr->qp_num));
        return new TargetHandle(xrcd, *found->second, basic_part(*attr));
    });
}

} // namespace

XrcDomain::~XrcDomain()
{
    if (name_)
        by_file().erase(*name_);
}

// The errors are the kernel's.
std::shared_ptr<XrcDomain> XrcDomain::open(Device &device, int fd, int flags)
{
    struct stat file {};

    if (fd == -1)
        return std::make_shared<XrcDomain>(device);
    require(fstat(fd, &file) == 0, EBADF);

    const Name name{&device, process::generation(), file.st_dev, file.st_ino};

    if (const auto found = by_file().find(name); found != by_file().end()) {
        require((flags & O_EXCL) == 0, EINVAL);
        return found->second->shared_from_this();
    }
    require((flags & O_CREAT) != 0, EAGAIN,
            "the file has no XRC domain; sharing one between processes needs the module");

    auto domain = std::make_shared<XrcDomain>(device);
    const std::string path = text("/proc/thread-self/fd/%d", fd);

    // Closing a duplicate would release the program's locks on the file.
    domain->file_ =
        Fd(static_cast<int>(bare_syscall(SYS_openat, AT_FDCWD, path.c_str(), O_PATH | O_CLOEXEC)));
    by_file().emplace(name, domain.get());
    domain->name_ = name;
    return domain;
}

Xrcd::Xrcd(Context &owner, const ibv_xrcd_init_attr &attr)
    : ibv_xrcd{&owner.context}, domain(XrcDomain::open(owner.device, attr.fd, attr.oflags)),
      owner_use_(owner.users)
{
}

TargetHandle::TargetHandle(Xrcd &xrcd, Qp &opened, const ibv_qp_init_attr &attr)
    : ibv_qp{}, target(opened), xrcd_use_(xrcd.users)
{
    describe(*this, xrcd.context, nullptr, attr);
    qp_num = target.number();
    target.handles.push_back(this);
}

TargetHandle::~TargetHandle()
{
    target.handles.remove(this);
}

ibv_qp *create_target(Xrcd &xrcd, const ibv_qp_init_attr &attr)
{
    auto target = std::make_unique<Qp>(xrcd.domain->device, nullptr, xrcd.domain.get(), attr);

    xrcd.domain->targets.emplace(target->number(), target.get());

    ibv_qp *handle = new TargetHandle(xrcd, *target, attr);

    (void)target.release();
    return handle;
}

int close_target(TargetHandle &handle)
{
    Qp &target = handle.target;

    if (const int error = locked_verb([&] {
            handle.closing = true;
            if (std::ranges::all_of(target.handles, &TargetHandle::closing))
                target.discard();
            Context::from(handle.context).withdraw_events(handle.async_events);
        }))
        return error;
    await_acknowledgements(handle, handle.events_completed, handle.async_events);
    return locked_verb([&] {
        delete &handle;
        if (target.handles.empty())
            delete &target;
    });
}

void install_xrcd_verbs(verbs_context &verbs)
{
    verbs.open_qp = open_qp;
    verbs.open_xrcd = [](ibv_context *context, ibv_xrcd_init_attr *attr) {
        return locked_maker([&]() -> ibv_xrcd * {
            if (const int error = check(*attr))
                refuse(error);
            return new Xrcd(Context::from(context), *attr);
        });
    };
    verbs.close_xrcd = [](ibv_xrcd *xrcd) {
        return locked_verb([&] {
            require(Xrcd::from(xrcd).users == 0, EBUSY);
            delete &Xrcd::from(xrcd);
        });
    };
}

} // namespace zwarp::user
