// SPDX-License-Identifier: BSD-3-Clause
// The installed libuct drives a toy transport through abi/, so a shifted slot shows.
#include "tests/abi/toy_transport.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

// Parts of libuct's second API, which it exports but has no installed header for.
namespace v2 {
using namespace mlx4::abi::raw;
ucs_status_t mem_dereg(uct_md_h, const mem_dereg_params*) MLX4_UCX_SYMBOL(uct_md_mem_dereg_v2);
ucs_status_t estimate_perf(uct_iface_h, perf_attr*) MLX4_UCX_SYMBOL(uct_iface_estimate_perf);
ucs_status_t invalidate(uct_ep_h, const void*) MLX4_UCX_SYMBOL(uct_ep_invalidate);
int is_reachable(uct_iface_h, const is_reachable_params*)
    MLX4_UCX_SYMBOL(uct_iface_is_reachable_v2);
int is_connected(uct_ep_h, const is_connected_params*) MLX4_UCX_SYMBOL(uct_ep_is_connected);
} // namespace v2

namespace {

namespace abi = mlx4::abi;

uct_component_h toy_component() {
    static const auto component = [] {
        uct_component_h registered = abi::register_component<toy::component>();
        abi::register_transport<toy::transport>(registered);
        return registered;
    }();
    return component;
}

class toy_transport : public testing::Test {
protected:
    static constexpr size_t buffer_size = 1 << 16;

    void SetUp() override {
        uct_md_config_t* md_config = nullptr;
        ASSERT_EQ(uct_md_config_read(toy_component(), nullptr, nullptr, &md_config), UCS_OK);
        ASSERT_EQ(uct_md_open(toy_component(), "toy0", md_config, &md), UCS_OK);
        uct_config_release(md_config);
        ASSERT_EQ(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async), UCS_OK);
        ASSERT_EQ(uct_worker_create(async, UCS_THREAD_MODE_SERIALIZED, &worker), UCS_OK);

        uct_iface_params_t params{};
        params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                            UCT_IFACE_PARAM_FIELD_ERR_HANDLER;
        params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
        params.mode.device = {"toy", "toy0:1"};
        params.err_handler = [](void*, uct_ep_h, ucs_status_t) { return UCS_ERR_BUSY; };
        uct_iface_config_t* config = nullptr;
        ASSERT_EQ(uct_md_iface_config_read(md, "toy", nullptr, nullptr, &config), UCS_OK);
        ASSERT_EQ(uct_iface_open(md, worker, &params, config, &ep.iface), UCS_OK);
        uct_config_release(config);
        buffer =
            mmap(nullptr, buffer_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }

    void TearDown() override {
        uct_iface_close(ep.iface);
        EXPECT_EQ(uct_worker_progress(worker), 0u);
        uct_worker_destroy(worker);
        ucs_async_context_destroy(async);
        uct_md_close(md);
        munmap(buffer, buffer_size);
        EXPECT_EQ(toy::live_registrations, 0);
    }

    uct_mem_h register_buffer() {
        uct_mem_h memh = nullptr;
        EXPECT_EQ(uct_md_mem_reg(md, buffer, buffer_size, UCT_MD_MEM_ACCESS_ALL, &memh), UCS_OK);
        return memh;
    }

    toy::iface& iface() { return abi::base_iface::from<toy::iface>(ep.iface); }

    uct_md_h md = nullptr;
    ucs_async_context_t* async = nullptr;
    uct_worker_h worker = nullptr;
    toy::ep ep{};
    void* buffer = nullptr;
};

TEST(loaded_ucx, has_the_expected_layout) {
    EXPECT_STREQ(abi::mismatch_with_loaded_ucx(UCT_VERNO_MAJOR, UCT_VERNO_MINOR), nullptr);
}

TEST_F(toy_transport, is_listed_with_its_devices) {
    uct_component_attr_t attr{};
    attr.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    ASSERT_EQ(uct_component_query(toy_component(), &attr), UCS_OK);
    EXPECT_STREQ(attr.name, "toy");
    EXPECT_EQ(attr.md_resource_count, 1u);

    uct_tl_resource_desc_t* resources = nullptr;
    unsigned count = 0;
    ASSERT_EQ(uct_md_query_tl_resources(md, &resources, &count), UCS_OK);
    ASSERT_EQ(count, 1u);
    EXPECT_STREQ(resources->dev_name, "toy0:1");
    EXPECT_NE(resources->sys_device, abi::unknown_sys_device);
    uct_release_tl_resource_list(resources);
}

TEST_F(toy_transport, reports_attributes_and_nested_defaults) {
    uct_md_attr_t md_attr;
    ASSERT_EQ(uct_md_query(md, &md_attr), UCS_OK);
    EXPECT_TRUE(md_attr.cap.flags & UCT_MD_FLAG_INVALIDATE);
    EXPECT_EQ(md_attr.cap.access_mem_types, UCS_BIT(UCS_MEMORY_TYPE_HOST));
    EXPECT_EQ(md_attr.rkey_packed_size, sizeof(toy::key));

    uct_iface_attr_t attr;
    ASSERT_EQ(uct_iface_query(ep.iface, &attr), UCS_OK);
    EXPECT_EQ(attr.max_num_eps, 7u);
    EXPECT_EQ(iface().thread_mode(), UCS_THREAD_MODE_SERIALIZED);
    EXPECT_EQ(iface().async().handle(), async);
}

TEST_F(toy_transport, key_survives_packing) {
    uct_mem_h memh = register_buffer();
    char packed[sizeof(toy::key)];
    uct_rkey_bundle_t rkey;
    ASSERT_EQ(uct_md_mkey_pack(md, memh, packed), UCS_OK);
    ASSERT_EQ(uct_rkey_unpack(toy_component(), packed, &rkey), UCS_OK);
    EXPECT_EQ(rkey.rkey, toy::key);
    EXPECT_EQ(uct_rkey_release(toy_component(), &rkey), UCS_OK);
    EXPECT_EQ(uct_md_mem_dereg(md, memh), UCS_OK);
}

TEST_F(toy_transport, invalidation_waits_for_the_last_user_of_a_cached_range) {
    uct_mem_h first = register_buffer();
    ASSERT_EQ(register_buffer(), first);

    uct_completion_t done{[](uct_completion_t*) {}, 1, UCS_OK};
    using params = abi::raw::mem_dereg_params;
    const params invalidate{params::has_memh | params::has_flags | params::has_comp,
                            params::invalidate, first, &done};
    ASSERT_EQ(v2::mem_dereg(md, &invalidate), UCS_OK);
    EXPECT_EQ(done.count, 1);
    ASSERT_EQ(uct_md_mem_dereg(md, first), UCS_OK);
    EXPECT_EQ(done.count, 0);
    EXPECT_EQ(toy::live_registrations, 0);
}

TEST_F(toy_transport, exception_becomes_a_status) {
    uct_mem_h memh = nullptr;
    EXPECT_EQ(
        uct_md_mem_reg(md, buffer, buffer_size,
                       UCT_MD_MEM_ACCESS_ALL | UCT_MD_MEM_FLAG_LOCK | UCT_MD_MEM_FLAG_HIDE_ERRORS,
                       &memh),
        UCS_ERR_EXCEEDS_LIMIT);
}

TEST_F(toy_transport, reaches_the_users_handlers) {
    uint64_t received = 0;
    const auto handler = [](void* arg, void* data, size_t length, unsigned) {
        std::memcpy(arg, data, length);
        return UCS_OK;
    };
    constexpr uint8_t id = UCT_AM_ID_MAX - 1;
    ASSERT_EQ(uct_iface_set_am_handler(ep.iface, id, handler, &received, 0), UCS_OK);
    ASSERT_EQ(uct_ep_am_short(&ep, id, 42, nullptr, 0), UCS_OK);
    EXPECT_EQ(received, 42u);
    EXPECT_EQ(iface().handle_ep_error(&ep, UCS_ERR_IO_ERROR), UCS_ERR_BUSY);
}

TEST_F(toy_transport, is_progressed_once_enabled) {
    EXPECT_EQ(uct_worker_progress(worker), 0u);
    uct_iface_progress_enable(ep.iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    EXPECT_TRUE(iface().progress_enabled());
    EXPECT_EQ(uct_worker_progress(worker), 1u);
}

TEST_F(toy_transport, unfilled_operations_are_unsupported) {
    EXPECT_EQ(uct_ep_put_short(&ep, nullptr, 0, 0, 0), UCS_ERR_UNSUPPORTED);
    EXPECT_EQ(uct_ep_am_bcopy(&ep, 0, nullptr, nullptr, 0), UCS_ERR_UNSUPPORTED);
    ucs_memory_type_t type;
    EXPECT_EQ(uct_md_detect_memory_type(md, buffer, 1, &type), UCS_ERR_UNSUPPORTED);
}

TEST_F(toy_transport, internal_operations_reach_their_members) {
    abi::raw::perf_attr perf{};
    perf.field_mask = perf.has_operation | perf.wants_latency;
    perf.operation = abi::ep_operation::get_zcopy;
    ASSERT_EQ(v2::estimate_perf(ep.iface, &perf), UCS_OK);
    EXPECT_EQ(perf.latency.c, 2 * toy::latency);
    EXPECT_EQ(v2::invalidate(&ep, nullptr), UCS_ERR_CANCELED);

    const auto* peer = static_cast<const uct_ep_addr_t*>(buffer);
    ASSERT_EQ(uct_ep_connect_to_ep(&ep, nullptr, peer), UCS_OK);
    EXPECT_EQ(ep.connected_to, peer);
#if MLX4_UCX_MINOR >= 16
    const v2::is_connected_params query{v2::is_connected_params::has_ep_addr, {}, {}, peer};
    EXPECT_TRUE(v2::is_connected(&ep, &query));
#endif
}

TEST_F(toy_transport, says_why_a_peer_is_unreachable) {
    const auto address = [](const char* text) {
        return reinterpret_cast<const uct_device_addr_t*>(text);
    };
    EXPECT_TRUE(uct_iface_is_reachable(ep.iface, address("e"), nullptr));
    EXPECT_FALSE(uct_iface_is_reachable(ep.iface, address("?"), nullptr));
#if MLX4_UCX_MINOR >= 15
    char why[64];
    using p = v2::is_reachable_params;
    p params{};
    params.field_mask = p::has_device_addr | p::has_iface_addr | p::has_info_string |
                        p::has_info_string_length | p::has_scope;
    params.info_string = why;
    params.info_string_length = sizeof(why);
    params.scope = p::scope_same_device;
    for (const auto& [device, reason] :
         {std::pair{"d", ""}, {"e", "the peer is on another device"}, {"?", "no route"}}) {
        params.device_addr = address(device);
        EXPECT_EQ(v2::is_reachable(ep.iface, &params), *reason == '\0');
        EXPECT_STREQ(why, reason);
    }
#endif
}

} // namespace
