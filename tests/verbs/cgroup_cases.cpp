// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Who pays for a QP's kernel memory. These need cgroup v2, with the memory controller on.
#include <filesystem>

#include "cases.h"
#include "child.h"
#include "plug.h"
#include "rings.h"
#include "transfer.h"

namespace verbs_test {
namespace {

const char *const root = "/sys/fs/cgroup";

void write_file(const std::string &path, std::size_t value)
{
    require(static_cast<bool>(std::ofstream(path) << value << std::flush), "cannot write ", path);
}

class Cgroup {
public:
    explicit Cgroup(const std::string &name) : path_(text(root, '/', name))
    {
        std::filesystem::create_directory(path_);
    }

    ~Cgroup() { rmdir(path_.c_str()); }
    Cgroup(const Cgroup &) = delete;
    Cgroup &operator=(const Cgroup &) = delete;

    void set(const char *file, std::size_t value) const { write_file(text(path_, '/', file), value); }
    void enter() const { set("cgroup.procs", 0); }
    static void leave() { write_file(text(root, "/cgroup.procs"), 0); }

    [[nodiscard]] std::size_t get(const std::string &key, const char *file = "memory.stat") const
    {
        std::ifstream table(text(path_, '/', file));
        std::size_t value = 0;

        for (std::string name; table >> name >> value;) {
            if (name == key)
                return value;
        }
        fail(file, " has no ", key);
    }

    // The kernel gathers its figures now and then.
    void await_between(const std::string &key, std::size_t least, std::size_t most = SIZE_MAX) const
    {
        std::size_t value = 0;
        const bool reached =
            happens_within(patience / 3, [&] { return (value = get(key)) >= least && value <= most; });

        require(reached, path_, " has ", value, " bytes of '", key, "', and not ", least, " to ", most);
    }

private:
    std::string path_;
};

constexpr Shape deep{.depth = 2048};

std::size_t ring_bytes()
{
    std::size_t sum = 0;

    for (const Bytes ring : mapped_rings())
        sum += ring.size();
    return sum;
}

// A QP that is made in a cgroup of its own, and connected and used from outside it.
struct Tenant {
    template <typename... Arguments>
    explicit Tenant(const char *name, Arguments &&...arguments) : cgroup(name)
    {
        const std::size_t before = ring_bytes();

        cgroup.enter();
        end = std::make_unique<Endpoint>(std::forward<Arguments>(arguments)...);
        Cgroup::leave();
        rings = ring_bytes() - before;
    }

    Cgroup cgroup;
    std::unique_ptr<Endpoint> end;
    std::size_t rings = 0;
};

void charges(const Rig &rig)
{
    // Small enough to be copied.
    constexpr std::size_t piece = 16 * kib;
    constexpr std::size_t backlog = 2 * mib;
    const Options &options = rig.options;
    std::deque<Tenant> tenants;
    std::deque<Transfer> transfers;
    std::vector<std::size_t> at_rest;

    tenants.emplace_back("connecting", options.active, options.passive, options.port, deep).end->connect();
    tenants.emplace_back("accepting", rig.listener.next_request().id, deep).end->accept();
    for (const Tenant &tenant : tenants)
        expect_event(tenant.end->events(), RDMA_CM_EVENT_ESTABLISHED);
    tenants.emplace_back("first-by-hand", Device::of(options.active), deep);
    tenants.emplace_back("second-by-hand", Device::of(options.passive), deep);
    tenants[2].end->join(tenants[3].end->address());
    tenants[3].end->join(tenants[2].end->address());
    for (std::size_t i = 0; i < tenants.size(); i++) {
        settle(*tenants[i].end, *tenants[i ^ 1].end);
        transfers.emplace_back(*tenants[i].end, *tenants[i ^ 1].end, backlog);
    }
    for (const Tenant &tenant : tenants) {
        // Beside its rings, a QP keeps 16 spans of 16 bytes or more for each request.
        tenant.cgroup.await_between("kernel", tenant.rings + deep.depth * 256);
        at_rest.push_back(tenant.cgroup.get("kernel"));
    }

    {
        const std::array<Plug, 2> plugs{Plug(options.active), Plug(options.passive)};

        for (std::size_t i = 0; i < tenants.size(); i++) {
            const Transfer &transfer = transfers[i];

            transfer.source.fill(i);
            for (std::size_t at = 0; at < backlog; at += piece)
                tenants[i].end->post(
                    {at, IBV_WR_RDMA_WRITE, transfer.source.sges({{at, piece}}), transfer.target.remote(at)});
        }
        for (std::size_t i = 0; i < tenants.size(); i++) {
            tenants[i].cgroup.await_between("sock", backlog / 2);
            during("stage pages",
                   [&] { tenants[i].cgroup.await_between("kernel", at_rest[i] + backlog / 2); });
        }
        for (const Plug &plug : plugs)
            plug.release();
    }
    for (std::size_t i = 0; i < tenants.size(); i++) {
        for (std::size_t at = 0; at < backlog; at += piece)
            tenants[i].end->expect_send(at);
    }
    for (std::size_t i = 0; i < tenants.size(); i++) {
        settle(*tenants[i].end, *tenants[i ^ 1].end);
        transfers[i].target.expect(i);
    }

    transfers.clear();
    for (Tenant &tenant : tenants)
        tenant.end.reset();
    for (const Tenant &tenant : tenants) {
        tenant.cgroup.await_between("kernel", 0, tenant.rings / 4);
        tenant.cgroup.await_between("sock", 0, backlog / 8);
    }
}

void limit(const Rig &rig)
{
    constexpr std::size_t most = 24 * mib;
    const Cgroup cgroup("limited");
    std::size_t claimed = 0;

    cgroup.set("memory.max", most);

    const Child child([&](Line line) {
        cgroup.enter();

        const Device device(rig.options.passive);
        const std::size_t before = ring_bytes();
        std::deque<Endpoint> hoard;

        try {
            while (ring_bytes() - before <= most) {
                hoard.emplace_back(device, deep);
                line.tell(ring_bytes() - before);
            }
        } catch (const std::system_error &error) {
            require(error.code().value() == ENOMEM, error.what());
            line.tell(std::size_t{0});
        }
    });
    std::size_t report = 1;

    while (report != 0 && readable(child.line.socket, patience / 1ms) &&
           read(child.line.socket, &report, sizeof(report)) > 0)
        claimed = std::max(claimed, report);
    require(claimed > most / 4 && claimed <= most, "a limit of ", most, " allowed ", claimed,
            " bytes of rings");
    require(report == 0 || cgroup.get("oom_kill", "memory.events") == 1,
            "the child was neither refused nor killed");
    require(cgroup.get("max", "memory.events") > 0, "something other than the limit stopped the child");

    const Link link(rig, deep);

    exercise(link.active, link.passive);
}

} // namespace

Cases cgroup_cases()
{
    return {{"cgroup/charges", charges}, {"cgroup/limit", limit}};
}

} // namespace verbs_test
