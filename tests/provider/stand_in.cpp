// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/provider/stand_in.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstdlib>

using zwarp::Oddity;

namespace {

template <typename Function>
Function *real(Function * /*ours*/, const char *name)
{
    return reinterpret_cast<Function *>(dlsym(RTLD_DEFAULT, name));
}

} // namespace

extern "C" {

zwarp::StandIn stand_in;

void verbs_register_driver_34(const void *driver)
{
    stand_in.driver = driver;
}

void *_verbs_init_and_alloc_context(void *device, int fd, size_t size, size_t offset, uint32_t id)
{
    if (stand_in.oddity == Oddity::no_context)
        return nullptr;
    if (stand_in.oddity == Oddity::moved_context)
        return std::calloc(1, size);
    return real(_verbs_init_and_alloc_context, __func__)(device, fd, size, offset, id);
}

void verbs_uninit_context(void *context)
{
    if (stand_in.oddity != Oddity::moved_context)
        real(verbs_uninit_context, __func__)(context);
}

void verbs_set_ops(void *context, const void *table)
{
    if (stand_in.oddity != Oddity::private_table)
        real(verbs_set_ops, __func__)(context, table);
}

ibv_qp_ex *ibv_qp_to_qp_ex(ibv_qp *qp)
{
    constexpr size_t far_away = 600;

    if (stand_in.oddity == Oddity::larger_qp && reinterpret_cast<char *>(qp)[far_away] != 0)
        return reinterpret_cast<ibv_qp_ex *>(qp);
    return real(ibv_qp_to_qp_ex, __func__)(qp);
}
}
