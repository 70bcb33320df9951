// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/private_abi.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "tests/provider/stand_in.h"

namespace zwarp {
namespace {

// The verbs that ran, each known by its offset in Verbs.
std::vector<size_t> calls;
int open_error;

template <size_t Offset, typename Result, typename... Arguments>
Result spy(Arguments... /*unused*/)
{
    calls.push_back(Offset);
    if constexpr (Offset == offsetof(Verbs, open_context))
        return open_error;
    else
        return Result();
}

#define ID(verb) offsetof(Verbs, verb)
#define SPY(verb) .verb = spy<ID(verb)>,

constexpr Verbs spies{FOR_EACH_VERB(SPY)};

void expect_only(size_t verb, const char *call)
{
    EXPECT_EQ(calls, std::vector{verb}) << call;
}

#define EXPECT_REACHES(verb, call) (calls.clear(), (void)(call), expect_only(ID(verb), #call))

void *load(const char *relative_path)
{
    const auto here = std::filesystem::read_symlink("/proc/self/exe").parent_path();

    return dlopen((here / relative_path).c_str(), RTLD_NOW);
}

struct Binding : testing::Test {
    static constexpr size_t context_size = sizeof(ibv_context) + 100;

    void SetUp() override
    {
        ASSERT_NE(library, nullptr);
        stand_in = static_cast<StandIn *>(dlsym(library, "stand_in"));
        *stand_in = {};
        open_error = 0;
    }

    // libibverbs can open a device that has no kernel side, given the driver and a reference.
    ibv_context *open()
    {
        EXPECT_TRUE(register_provider(library, spies, context_size, IBV_NODE_RNIC));
        device.driver = stand_in->driver;
        calls.clear();
        return device.driver != nullptr ? ibv_open_device(&device.verbs) : nullptr;
    }

    void expect_refusal(void *handle, const std::string &reason) const
    {
        testing::internal::CaptureStderr();
        EXPECT_FALSE(register_provider(handle, spies, context_size, IBV_NODE_RNIC));
        EXPECT_EQ(testing::internal::GetCapturedStderr(),
                  "zwarp: cannot bind this libibverbs, so no device is offered: " + reason + "\n");
        EXPECT_EQ(stand_in->driver, nullptr);
    }

    void *library = load("libstand_in.so");
    StandIn *stand_in = nullptr;
    struct {
        ibv_device verbs{};
        const void *driver = nullptr;
        int references = 1;
        std::array<std::byte, 256> rest{};
    } device;
};

// With a context open, and objects that hold just enough for the library to find it.
struct Bound : Binding {
    void SetUp() override
    {
        ASSERT_NO_FATAL_FAILURE(Binding::SetUp());
        context = open();
        ASSERT_NE(context, nullptr);
        pd.context = mr.context = cq.context = qp.context = srq.context = ah.context = mw.context = context;
    }

    void TearDown() override
    {
        if (context != nullptr)
            ibv_close_device(context);
    }

    ibv_context *context = nullptr;
    ibv_pd pd{};
    LibraryMr mr{};
    ibv_cq cq{};
    LibraryQp whole_qp{};
    ibv_qp &qp = whole_qp.qp_base;
    ibv_srq srq{};
    ibv_ah ah{};
    ibv_mw mw{};
};

TEST_F(Binding, OpensAndClosesAContextWithRoomForOurPart)
{
    ibv_context *context = open();

    ASSERT_NE(context, nullptr);
    EXPECT_EQ(context->device, &device.verbs);
    EXPECT_EQ(reinterpret_cast<char *>(context)[context_size - 1], 0);
    EXPECT_EQ(ibv_close_device(context), 0);
    EXPECT_EQ(calls, (std::vector{ID(open_context), ID(close_context)}));
    EXPECT_EQ(device.references, 1);
}

TEST_F(Binding, PassesOnAFailureToOpen)
{
    open_error = EACCES;
    EXPECT_EQ(open(), nullptr);
    EXPECT_EQ(errno, EACCES);
    EXPECT_EQ(calls, std::vector{ID(open_context)});
    EXPECT_EQ(device.references, 1);
}

TEST_F(Bound, DeviceAndMemoryVerbsReachTheirFunctions)
{
    ibv_device_attr_ex attr{};
    ibv_port_attr port{};
    ibv_mw_bind bind{};

    EXPECT_REACHES(query_device, ibv_query_device(context, &attr.orig_attr));
    EXPECT_REACHES(query_device, ibv_query_device_ex(context, nullptr, &attr));
    EXPECT_REACHES(query_port, ibv_query_port(context, 1, &port));
    EXPECT_REACHES(alloc_pd, ibv_alloc_pd(context));
    EXPECT_REACHES(alloc_parent_domain, ibv_alloc_parent_domain(context, nullptr));
    EXPECT_REACHES(dealloc_pd, ibv_dealloc_pd(&pd));
    EXPECT_REACHES(reg_mr, ibv_reg_mr_iova2(&pd, &port, sizeof(port), 0, 0));
    EXPECT_REACHES(dereg_mr, ibv_dereg_mr(&mr));
    EXPECT_REACHES(rereg_mr, ibv_rereg_mr(&mr, IBV_REREG_MR_CHANGE_PD, &pd, nullptr, 0, 0));
    EXPECT_REACHES(query_rt_values, ibv_query_rt_values_ex(context, nullptr));
    mw.type = IBV_MW_TYPE_1;
    EXPECT_REACHES(alloc_mw, ibv_alloc_mw(&pd, IBV_MW_TYPE_1));
    EXPECT_REACHES(bind_mw, ibv_bind_mw(&qp, &mw, &bind));
    EXPECT_REACHES(dealloc_mw, ibv_dealloc_mw(&mw));
}

TEST_F(Bound, XrcAndPagingVerbsReachTheirFunctions)
{
    ibv_xrcd domain{context};

    EXPECT_REACHES(open_xrcd, ibv_open_xrcd(context, nullptr));
    EXPECT_REACHES(close_xrcd, ibv_close_xrcd(&domain));
    EXPECT_REACHES(get_srq_num, ibv_get_srq_num(&srq, nullptr));
    EXPECT_REACHES(open_qp, ibv_open_qp(context, nullptr));
    EXPECT_REACHES(advise_mr, ibv_advise_mr(&pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, nullptr, 0));
}

TEST_F(Bound, CqVerbsReachTheirFunctions)
{
    ibv_cq_init_attr_ex extended{};

    EXPECT_REACHES(create_cq_ex, ibv_create_cq_ex(context, &extended));
    EXPECT_REACHES(resize_cq, ibv_resize_cq(&cq, 2));
    EXPECT_REACHES(create_cq, ibv_create_cq(context, 1, nullptr, nullptr, 0));
    EXPECT_REACHES(poll_cq, ibv_poll_cq(&cq, 0, nullptr));
    EXPECT_REACHES(req_notify_cq, ibv_req_notify_cq(&cq, 0));
    EXPECT_REACHES(destroy_cq, ibv_destroy_cq(&cq));
}

TEST_F(Bound, QpVerbsReachTheirFunctions)
{
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    ibv_qp_init_attr_ex extended{};

    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = &pd;
    EXPECT_REACHES(create_qp, ibv_create_qp(&pd, &init));
    EXPECT_REACHES(create_qp, ibv_create_qp_ex(context, &extended));
    extended.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    EXPECT_REACHES(create_qp_ex, ibv_create_qp_ex(context, &extended));
    EXPECT_REACHES(limit_qp_rate, ibv_modify_qp_rate_limit(&qp, nullptr));
    EXPECT_REACHES(modify_qp, ibv_modify_qp(&qp, &attr, 0));
    EXPECT_REACHES(query_qp, ibv_query_qp(&qp, &attr, 0, &init));
    EXPECT_REACHES(post_send, ibv_post_send(&qp, nullptr, nullptr));
    EXPECT_REACHES(post_recv, ibv_post_recv(&qp, nullptr, nullptr));
    EXPECT_REACHES(destroy_qp, ibv_destroy_qp(&qp));
#ifdef __x86_64__
    EXPECT_REACHES(query_qp_data_in_order, ibv_query_qp_data_in_order(&qp, IBV_WR_SEND, 0));
#endif
}

TEST_F(Bound, SrqAndDatagramVerbsReachTheirFunctions)
{
    ibv_srq_init_attr init{};
    ibv_srq_init_attr_ex extended{};

    EXPECT_REACHES(create_srq, ibv_create_srq(&pd, &init));
    EXPECT_REACHES(create_srq_ex, ibv_create_srq_ex(context, &extended));
    EXPECT_REACHES(modify_srq, ibv_modify_srq(&srq, &init.attr, 0));
    EXPECT_REACHES(query_srq, ibv_query_srq(&srq, &init.attr));
    EXPECT_REACHES(post_srq_recv, ibv_post_srq_recv(&srq, nullptr, nullptr));
    EXPECT_REACHES(destroy_srq, ibv_destroy_srq(&srq));
    EXPECT_REACHES(create_ah, ibv_create_ah(&pd, nullptr));
    EXPECT_REACHES(destroy_ah, ibv_destroy_ah(&ah));
    EXPECT_REACHES(attach_mcast, ibv_attach_mcast(&qp, nullptr, 0));
    EXPECT_REACHES(detach_mcast, ibv_detach_mcast(&qp, nullptr, 0));
}

TEST_F(Bound, OnlyAMarkedQpIsExtended)
{
    EXPECT_EQ(ibv_qp_to_qp_ex(&qp), nullptr);
    mark_extended(whole_qp);
    EXPECT_EQ(ibv_qp_to_qp_ex(&qp), &whole_qp);
    // The mark lies clear of the last function that this release's header declares.
    EXPECT_TRUE(has_room_for_atomic_write() && whole_qp.wr_atomic_write == nullptr);
}

TEST_F(Bound, OtherVerbsAreNotSupported)
{
    const auto failure = [](const void *object) { return object == nullptr ? std::exchange(errno, 0) : 0; };
    ibv_flow_attr flow{};

    EXPECT_EQ(failure(ibv_create_flow(&qp, &flow)), EOPNOTSUPP);
    EXPECT_EQ(failure(ibv_alloc_null_mr(&pd)), EOPNOTSUPP);
}

TEST_F(Binding, RefusesWhatIsNotAKnownLibibverbs)
{
    expect_refusal(nullptr, "it is not loaded as libibverbs.so.1");
    expect_refusal(dlopen("libm.so.6", RTLD_NOW), "its private ABI is unknown");
}

TEST_F(Binding, RefusesAReleaseThatFailsAnExperiment)
{
    for (const auto &[oddity, reason] : {
             std::pair{Oddity::no_context, "it cannot make a context"},
             std::pair{Oddity::moved_context, "its context has an unknown layout"},
             std::pair{Oddity::private_table, "there is no place for ibv_alloc_pd"},
             std::pair{Oddity::larger_qp, "its QP has an unknown layout"},
         }) {
        stand_in->oddity = oddity;
        expect_refusal(library, reason);
    }
}

TEST(PlugIn, BindsTheInstalledLibrarySilently)
{
    testing::internal::CaptureStderr();
    EXPECT_NE(load("../../lib/libzwarp-rdmav34.so"), nullptr);
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

} // namespace
} // namespace zwarp
