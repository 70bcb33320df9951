// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "trace.h"

#include <algorithm>
#include <cstring>

#include <arpa/inet.h>
#include <poll.h>

namespace differential {

Line::Line(const Host &host, const std::string &label) : text_(host.name + " " + label + ":") {}

Line::~Line()
{
    std::cout << text_ << '\n';
}

Line &Line::operator()(const char *field, const std::string &value)
{
    const size_t start = text_.size() + 1;

    text_.append(" ").append(field).append("=").append(value);
    std::replace(text_.begin() + start, text_.end(), ' ', '_');
    return *this;
}

Line &Line::operator()(const char *field, long value)
{
    return (*this)(field, std::to_string(value));
}

Line &Line::path(ibv_context *context, const ibv_ah_attr &path)
{
    ibv_gid source{};

    if (path.is_global != 0)
        ibv_query_gid(context, 1, path.grh.sgid_index, &source);
    (*this)("is_global", path.is_global)("sgid", name_of(source))("dgid", name_of(path.grh.dgid));
    (*this)("hop_limit", path.grh.hop_limit)("traffic_class", path.grh.traffic_class);
    return (*this)("sl", path.sl)("ah_port", path.port_num);
}

Line &Line::attributes(ibv_context *context, const ibv_qp_attr &attr, int mask, uint32_t peer_qp)
{
    const auto field = [&](int bit, const char *name, long value) {
        (*this)(name, (mask & bit) != 0 ? std::to_string(value) : "-");
    };

    (*this)("state", name_of(attr.qp_state));
    // Linux lets two flags of its own show above these.
    field(IBV_QP_ACCESS_FLAGS, "access", attr.qp_access_flags & 0xff);
    field(IBV_QP_PKEY_INDEX, "pkey_index", attr.pkey_index);
    field(IBV_QP_PORT, "port", attr.port_num);
    field(IBV_QP_QKEY, "qkey", attr.qkey);
    field(IBV_QP_PATH_MTU, "mtu", attr.path_mtu);
    field(IBV_QP_DEST_QPN, "dest_is_peer", attr.dest_qp_num == peer_qp);
    field(IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr.max_dest_rd_atomic);
    field(IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr.min_rnr_timer);
    field(IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr.max_rd_atomic);
    field(IBV_QP_TIMEOUT, "timeout", attr.timeout);
    field(IBV_QP_RETRY_CNT, "retry_cnt", attr.retry_cnt);
    field(IBV_QP_RNR_RETRY, "rnr_retry", attr.rnr_retry);
    return path(context, (mask & IBV_QP_AV) != 0 ? attr.ah_attr : ibv_ah_attr{});
}

bool called(const Host &host, const std::string &call, int result)
{
    const char *const error = strerrorname_np(result == -1 ? errno : result);

    Line(host, call)("result", result == 0 || error == nullptr ? std::to_string(result)
                                                               : text(result == -1 ? "-1," : "", error));
    return result == 0;
}

bool readable(int descriptor, std::chrono::milliseconds limit)
{
    pollfd watched{descriptor, POLLIN, 0};

    return poll(&watched, 1, limit.count()) == 1;
}

std::string name_of(const ibv_gid &gid)
{
    char name[INET6_ADDRSTRLEN];

    return gid.raw[0] == 0xfe ? "link-local" : inet_ntop(AF_INET6, gid.raw, name, sizeof(name));
}

std::string name_of(ibv_qp_state state)
{
    const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

    return state <= IBV_QPS_ERR ? names[state] : "unknown";
}

std::string digest(const void *data, size_t length)
{
    return text(std::hex, uint32_t(std::hash<std::string_view>()({static_cast<const char *>(data), length})));
}

} // namespace differential
