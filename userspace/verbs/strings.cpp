// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The functions of both libraries that need no device.
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "lib/error.h"
#include "lib/fd.h"

namespace zwarp::user {
namespace {

template <typename Names>
const char *name_at(const Names &names, int index, const char *otherwise = "unknown")
{
    return index >= 0 && static_cast<size_t>(index) < names.size() ? names[index] : otherwise;
}

struct Rate {
    ibv_rate code;
    int mbits;
    int multiple; // of 2.5 Gb/s, if verbs defines one
};

constexpr std::array<Rate, 21> rates{{
    {IBV_RATE_2_5_GBPS, 2500, 1},    {IBV_RATE_5_GBPS, 5000, 2},       {IBV_RATE_10_GBPS, 10000, 4},
    {IBV_RATE_14_GBPS, 14062, -1},   {IBV_RATE_20_GBPS, 20000, 8},     {IBV_RATE_25_GBPS, 25781, -1},
    {IBV_RATE_28_GBPS, 28125, 11},   {IBV_RATE_30_GBPS, 30000, 12},    {IBV_RATE_40_GBPS, 40000, 16},
    {IBV_RATE_50_GBPS, 53125, 20},   {IBV_RATE_56_GBPS, 56250, -1},    {IBV_RATE_60_GBPS, 60000, 24},
    {IBV_RATE_80_GBPS, 80000, 32},   {IBV_RATE_100_GBPS, 103125, -1},  {IBV_RATE_112_GBPS, 112500, -1},
    {IBV_RATE_120_GBPS, 120000, 48}, {IBV_RATE_168_GBPS, 168750, -1},  {IBV_RATE_200_GBPS, 206250, -1},
    {IBV_RATE_300_GBPS, 309375, -1}, {IBV_RATE_400_GBPS, 425000, 160}, {IBV_RATE_600_GBPS, 637500, 240},
}};

template <typename Value>
Rate rate_with(Value Rate::*field, Value value)
{
    const auto *found = std::ranges::find(rates, value, field);

    return found != rates.end() && value > 0 ? *found : Rate{IBV_RATE_MAX, -1, -1};
}

} // namespace

// Scripts match on these names, so they are spelt as the real libraries spell them.
extern "C" {

const char *ibv_wc_status_str(ibv_wc_status status)
{
    static constexpr std::array names{"success",
                                      "local length error",
                                      "local QP operation error",
                                      "local EE context operation error",
                                      "local protection error",
                                      "Work Request Flushed Error",
                                      "memory management operation error",
                                      "bad response error",
                                      "local access error",
                                      "remote invalid request error",
                                      "remote access error",
                                      "remote operation error",
                                      "transport retry counter exceeded",
                                      "RNR retry counter exceeded"};

    return status == IBV_WC_GENERAL_ERR ? "general error" : name_at(names, status);
}

const char *ibv_event_type_str(ibv_event_type event)
{
    static constexpr std::array names{"CQ error",
                                      "local work queue catastrophic error",
                                      "invalid request local work queue error",
                                      "local access violation work queue error",
                                      "communication established",
                                      "send queue drained",
                                      "path migrated",
                                      "path migration request error",
                                      "local catastrophic error",
                                      "port active",
                                      "port error",
                                      "LID change",
                                      "P_Key change",
                                      "SM change",
                                      "SRQ catastrophic error",
                                      "SRQ limit reached",
                                      "last WQE reached",
                                      "client reregistration",
                                      "GID table change"};

    return name_at(names, event);
}

const char *ibv_node_type_str(ibv_node_type type)
{
    static constexpr std::array names{"InfiniBand channel adapter", "InfiniBand switch", "InfiniBand router",
                                      "iWARP NIC"};

    return name_at(names, type - IBV_NODE_CA);
}

const char *ibv_port_state_str(ibv_port_state state)
{
    static constexpr std::array names{"no state change (NOP)", "down", "init", "armed", "active",
                                      "active defer"};

    return name_at(names, state);
}

const char *rdma_event_str(rdma_cm_event_type event)
{
    static constexpr std::array names{
        "RDMA_CM_EVENT_ADDR_RESOLVED",  "RDMA_CM_EVENT_ADDR_ERROR",        "RDMA_CM_EVENT_ROUTE_RESOLVED",
        "RDMA_CM_EVENT_ROUTE_ERROR",    "RDMA_CM_EVENT_CONNECT_REQUEST",   "RDMA_CM_EVENT_CONNECT_RESPONSE",
        "RDMA_CM_EVENT_CONNECT_ERROR",  "RDMA_CM_EVENT_UNREACHABLE",       "RDMA_CM_EVENT_REJECTED",
        "RDMA_CM_EVENT_ESTABLISHED",    "RDMA_CM_EVENT_DISCONNECTED",      "RDMA_CM_EVENT_DEVICE_REMOVAL",
        "RDMA_CM_EVENT_MULTICAST_JOIN", "RDMA_CM_EVENT_MULTICAST_ERROR",   "RDMA_CM_EVENT_ADDR_CHANGE",
        "RDMA_CM_EVENT_TIMEWAIT_EXIT",  "RDMA_CM_EVENT_ADDRINFO_RESOLVED", "RDMA_CM_EVENT_ADDRINFO_ERROR"};

    return name_at(names, event, "UNKNOWN EVENT");
}

int ibv_rate_to_mbps(ibv_rate rate)
{
    return rate_with(&Rate::code, rate).mbits;
}

int ibv_rate_to_mult(ibv_rate rate)
{
    return rate_with(&Rate::code, rate).multiple;
}

ibv_rate mbps_to_ibv_rate(int mbits)
{
    return rate_with(&Rate::mbits, mbits).code;
}

ibv_rate mult_to_ibv_rate(int multiple)
{
    return rate_with(&Rate::multiple, multiple).code;
}

const char *ibv_get_sysfs_path()
{
    return "/sys";
}

// Returns the length of the file's text, without a last newline.
int ibv_read_sysfs_file(const char *folder, const char *name, char *into, size_t size)
{
    int length = -1;

    minus_one_unless([&] {
        const Fd file(checked(open((std::string(folder) + '/' + name).c_str(), O_RDONLY | O_CLOEXEC)));
        ssize_t got = read(file.get(), into, size);

        if (got > 0 && into[got - 1] == '\n')
            got--;
        require(got >= 0 && static_cast<size_t>(got) < size, EOVERFLOW);
        into[got] = '\0';
        length = static_cast<int>(got);
    });
    return length;
}

} // extern "C"

} // namespace zwarp::user
