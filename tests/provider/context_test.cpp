// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/context.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/provider/fake_kernel.h"

namespace zwarp {
namespace {

struct Contexts : testing::Test {
    void SetUp() override
    {
        kernel = {};
        std::strcpy(device.name, "zwarp7");
        context.device = &device;
    }

    // Returns what the provider has said.
    std::string expect_opening(int error)
    {
        testing::internal::CaptureStderr();
        EXPECT_EQ(open_context(&context), error);
        return testing::internal::GetCapturedStderr();
    }

    static bool is_doorbell_open() { return fcntl(kernel.doorbell_fd, F_GETFD) >= 0; }

    ibv_device device{};
    Context context{};
};

TEST_F(Contexts, AModuleOfTheSameVersionGivesADoorbell)
{
    kernel.doorbell_fd = memfd_create("doorbell", 0);
    ASSERT_EQ(expect_opening(0), "");
    EXPECT_TRUE(is_doorbell_open());
    close_context(&context);
    EXPECT_FALSE(is_doorbell_open());
}

TEST_F(Contexts, AModuleOfAnotherVersionIsRefusedWithTheCure)
{
    // Version 2 accepts only a request of zeros.
    for (const uint32_t version : {0, ZW_ABI_VERSION + 1}) {
        kernel.abi_version = version;
        EXPECT_EQ(
            expect_opening(EOPNOTSUPP),
            "zwarp: cannot open zwarp7: the loaded module and this provider come from different versions "
            "of zwarp. Install both from one version, and reload the module.\n");
    }
}

TEST_F(Contexts, OtherFailuresAreNotBlamedOnTheVersion)
{
    kernel.error = ENOMEM;
    EXPECT_EQ(expect_opening(ENOMEM), "");
}

} // namespace
} // namespace zwarp
