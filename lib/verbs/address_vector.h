// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// These copy the parts of an address vector that the library and the kernel name alike, in either direction.
#pragma once

namespace zwarp {

void copy_route(auto &to, const auto &from)
{
    to.flow_label = from.flow_label;
    to.sgid_index = from.sgid_index;
    to.hop_limit = from.hop_limit;
    to.traffic_class = from.traffic_class;
}

void copy_link(auto &to, const auto &from)
{
    to.dlid = from.dlid;
    to.sl = from.sl;
    to.src_path_bits = from.src_path_bits;
    to.static_rate = from.static_rate;
    to.is_global = from.is_global;
    to.port_num = from.port_num;
}

} // namespace zwarp
