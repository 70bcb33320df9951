// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A device for each network interface. Devices last as long as the process. The data path may read
// them, and all else needs the engine's lock alone.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <list>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "lib/counters.h"
#include "lib/verbs/transport.h"
#include "userspace/net/interfaces.h"

namespace zwarp::user {

struct Context;
struct Mr;
struct Mw;

struct Quota {
    const char *what;
    int limit;
    int used = 0;
};

// Counts as one use of something for as long as it lives.
class Use {
public:
    explicit Use(int &count) : count_(count) { count_++; }
    explicit Use(Quota &quota);
    ~Use() { count_--; }
    Use(const Use &) = delete;
    Use &operator=(const Use &) = delete;

private:
    int &count_;
};

// What the upper 24 bits of a key name. A region whose memory has gone keeps its place.
struct Keyed {
    Mr *mr = nullptr;
    Mw *mw = nullptr;
};

struct Path {
    zw_gid local, remote;
};

struct Route {
    Address local, remote;
    uint8_t traffic_class = 0;
    int interface = 0; // to leave by
};

struct Device : ibv_device {
    // What all of them look like, for as long as the process lasts.
    static Transport transport();
    static bool is_roce() { return transport() == Transport::roce; }
    // Those that the settings ask for now.
    static std::vector<Device *> list();
    // All that have been listed so far.
    static std::list<Device> &known() { return forever<std::list<Device>>(); }
    // The tasks that are woken when an interface may have changed.
    static std::set<Task *> &watchers() { return forever<std::set<Task *>>(); }
    // Takes in any changes to the interfaces.
    static void refresh();
    // The one that serves this address of ours, or null.
    static Device *owning(const Address &local);
    // The same, among those listed so far.
    static Device *known_to_own(const Address &local);

    [[nodiscard]] ibv_mtu mtu() const;
    static unsigned gid_table_length();
    // Zeros for an empty slot.
    [[nodiscard]] zw_gid gid(size_t index) const;
    // The first slot that holds it, or -1.
    [[nodiscard]] int gid_index(const zw_gid &gid) const;
    [[nodiscard]] bool has_gid(const zw_gid &gid) const { return zw_gid_table_find(&netdev.gids, &gid) >= 0; }
    // Another interface of this host, and of the same VRF, that has this address; or null.
    [[nodiscard]] const Interface *sibling_with(const zw_gid &address) const;
    // Sets the interface to leave by, and within the host perhaps another source address.
    // Refuses a route that the host's rules forbid.
    void steer(Route &route) const;
    [[nodiscard]] Path resolve(const ibv_ah_attr &vector, bool may_be_multicast) const;

    // Vendors' libraries look here for a sign that a device is theirs.
    std::array<void *, 16> foreign{};

    Interface netdev;
    Time cut_off_at = Time::max(); // when an outage is to end rdma_cm's connections
    __be64 guid = 0;
    int number = 0;
    Counters counters;
    std::list<Context *> contexts;
    std::unordered_map<uint32_t, Keyed> keys;
    Quota pds{"PDs", ZW_MAX_PD}, cqs{"CQs", ZW_MAX_CQ}, qps{"QPs", ZW_MAX_QP}, srqs{"SRQs", ZW_MAX_SRQ};
    Quota mrs{"MRs", ZW_MAX_MR}, mws{"memory windows", ZW_MAX_MW}, ahs{"address handles", ZW_MAX_AH};
    Quota groups{"multicast groups", ZW_MAX_GROUPS}, xrcds{"XRC domains", ZW_MAX_XRCD};

    // What rdma_cm's ids share.
    ibv_context *cm_context = nullptr;
    ibv_pd *cm_pd = nullptr;
};

} // namespace zwarp::user
