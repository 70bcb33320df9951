// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Preloaded, this opens a domain, whose registration cache starts the monitor in FI_MR_CACHE_MONITOR.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <rdma/fi_domain.h>
#include <sys/mman.h>

namespace {

[[gnu::constructor]] void install()
{
    const auto *code = reinterpret_cast<const void *>(munmap);
    char before[8];
    fi_info *hints = fi_allocinfo();
    fi_info *info = nullptr;
    fid_fabric *fabric = nullptr;
    fid_domain *domain = nullptr;

    std::memcpy(before, code, sizeof(before));
    hints->fabric_attr->prov_name = strdup("verbs");
    hints->ep_attr->type = FI_EP_MSG;
    hints->mode = FI_RX_CQ_DATA;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    if (fi_getinfo(FI_VERSION(1, 9), nullptr, nullptr, 0, hints, &info) != 0 ||
        fi_fabric(info->fabric_attr, &fabric, nullptr) != 0 || fi_domain(fabric, info, &domain, nullptr) != 0)
        std::abort();
    if (std::memcmp(before, code, sizeof(before)) != 0)
        std::puts("libfabric has patched munmap");
    (void)std::fflush(stdout);
}

} // namespace
