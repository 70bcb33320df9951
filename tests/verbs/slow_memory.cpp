// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "slow_memory.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "child.h"

namespace verbs_test {
namespace {

class Userfault : public SlowMemory {
public:
    Userfault()
    {
        uffdio_api api{UFFD_API, 0, 0};
        uffdio_register range{{address_of(memory_), size}, UFFDIO_REGISTER_MODE_MISSING, 0};

        succeed(ioctl(faults_.get(), UFFDIO_API, &api), "userfaultfd");
        succeed(ioctl(faults_.get(), UFFDIO_REGISTER, &range), "UFFDIO_REGISTER");
        // A fault that outlived the last owner of these addresses may have brought pages in.
        succeed(madvise(Bytes(memory_).data(), size, MADV_DONTNEED), "madvise");
    }

    [[nodiscard]] Bytes bytes() const override { return memory_; }
    void await_fault() const override { require(readable(faults_.get(), patience / 1ms), "no fault came"); }

    void release() const override
    {
        const Mapping contents(size);
        uffdio_copy copy{address_of(memory_), address_of(contents), size, 0, 0};

        write_pattern(contents, phase);
        succeed(ioctl(faults_.get(), UFFDIO_COPY, &copy), "UFFDIO_COPY");
    }

private:
    static std::uint64_t address_of(Bytes bytes) { return reinterpret_cast<std::uintptr_t>(bytes.data()); }

    Mapping memory_{size};
    Descriptor faults_{static_cast<int>(syscall(SYS_userfaultfd, O_NONBLOCK))};
};

template <typename Body>
void reply(int device, const fuse_in_header &request, std::span<Body> body, int error = 0)
{
    fuse_out_header header{static_cast<std::uint32_t>(sizeof(header) + body.size_bytes()), -error,
                           request.unique};
    const std::array<iovec, 2> parts{{{&header, sizeof(header)}, {body.data(), body.size_bytes()}}};

    require(writev(device, parts.data(), parts.size()) == header.len, "cannot answer FUSE");
}

// A file system that is one file. Its first read waits for the parent's word.
void serve_file(const std::string &path, Line parent)
{
    const int device = open("/dev/fuse", O_RDWR);
    std::vector<std::uint64_t> request(mib / sizeof(std::uint64_t));
    const auto &header = *reinterpret_cast<fuse_in_header *>(request.data());
    const auto &wanted = *reinterpret_cast<const fuse_read_in *>(&header + 1);
    const Mapping contents(size);
    fuse_init_out init{};
    fuse_attr_out attributes{};
    fuse_open_out opened{};
    bool released = false;

    init.major = FUSE_KERNEL_VERSION;
    init.minor = FUSE_KERNEL_MINOR_VERSION;
    init.flags = FUSE_ASYNC_READ;
    init.max_readahead = size;
    attributes.attr.size = size;
    attributes.attr.mode = S_IFREG | S_IRWXU;
    write_pattern(contents, SlowMemory::phase);
    succeed(mount("slow", path.c_str(), "fuse", 0,
                  text("fd=", device, ",rootmode=100000,user_id=0,group_id=0").c_str()),
            "mount");
    parent.tell(true);
    while (read(device, request.data(), mib) > 0) {
        if (header.opcode == FUSE_INIT) {
            reply(device, header, std::span(&init, 1));
        } else if (header.opcode == FUSE_GETATTR) {
            reply(device, header, std::span(&attributes, 1));
        } else if (header.opcode == FUSE_OPEN) {
            reply(device, header, std::span(&opened, 1));
        } else if (header.opcode == FUSE_READ) {
            if (!released) {
                parent.tell(true);
                released = parent.hear<bool>();
            }
            reply(device, header, contents.subspan(wanted.offset, wanted.size));
        } else {
            reply(device, header, Bytes(), ENOSYS);
        }
    }
}

class Fuse : public SlowMemory {
public:
    Fuse()
    {
        std::string path = "/run/slow-XXXXXX";

        close(mkstemp(path.data()));
        server_.emplace([&](Line parent) { serve_file(path, parent); });
        require(server_->line.hear<bool>(), "cannot mount");

        const Descriptor file(open(path.c_str(), O_RDONLY));

        // Until it is asked, the kernel takes the file to be empty.
        require(lseek(file.get(), 0, SEEK_END) == size, "the file has the wrong size");
        succeed(umount2(path.c_str(), MNT_DETACH), "umount");
        succeed(unlink(path.c_str()), "unlink");
        memory_.emplace(size, MAP_PRIVATE, file.get());
    }

    [[nodiscard]] Bytes bytes() const override { return memory_.value(); }
    void await_fault() const override { require(server_.value().line.hear<bool>(), "no fault came"); }
    void release() const override { server_.value().line.tell(true); }

private:
    std::optional<Mapping> memory_;
    std::optional<Child> server_;
};

} // namespace

std::unique_ptr<SlowMemory> userfault_memory()
{
    return std::make_unique<Userfault>();
}

std::unique_ptr<SlowMemory> fuse_memory()
{
    return std::make_unique<Fuse>();
}

} // namespace verbs_test
