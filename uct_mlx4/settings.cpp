// SPDX-License-Identifier: BSD-3-Clause
// Every setting's name, default and description. docs/settings.md is checked against them.
#include "uct_mlx4/settings.h"

#include "iface/settings.h"
#include "uct_mlx4/setting_types.h"

namespace mlx4 {
namespace {

using abi::end_of_table;
using abi::nested_table;

const ucs_config_field_t* ib_md_fields() noexcept {
    using s = md_settings::inherited;
    static const ucs_config_field_t fields[] = {
        nested_table("", "", offsetof(s, base), abi::md_config_table),
        {"GID_INDEX", "auto",
         "The port's GID to use. \"auto\" is 0 on InfiniBand; on Ethernet it prefers RoCE v1, and\n"
         "an IPv4 address.",
         offsetof(s, gid_index), count_type()},
        {"FORK_INIT", "try",
         "Make registered memory safe from fork(), where the kernel needs that.",
         offsetof(s, fork_init), UCS_CONFIG_TYPE_TERNARY},
        {"PREFER_NEAREST_DEVICE", "y",
         "Report a higher latency for an adapter that is far from the process's CPUs.",
         offsetof(s, prefer_nearest_device), switch_type()},
        end_of_table};
    return fields;
}

const ucs_config_field_t* ib_iface_fields() noexcept {
    using s = ib_settings;
    static const char* const mtu_names[] = {"default", "512", "1024", "2048", "4096", nullptr};
    static UCS_CONFIG_DEFINE_ARRAY(ranges, sizeof(ucs_range_spec_t), UCS_CONFIG_TYPE_RANGE_SPEC);
    static const ucs_config_field_t fields[] = {
        nested_table("", "", offsetof(s, base), abi::iface_config_table),
        {"SL", "auto", "Service level, or on Ethernet the priority. \"auto\" is 0.",
         offsetof(s, port.sl), count_type()},
        {"TRAFFIC_CLASS", "auto", "Traffic class in the global route header. \"auto\" is 0.",
         offsetof(s, port.traffic_class), count_type()},
        {"HOP_LIMIT", "255", "Hop limit in the global route header.", offsetof(s, port.hop_limit),
         count_type()},
        {"PKEY", "auto",
         "The partition, by value. \"auto\" is the first of which the port is a full member.",
         offsetof(s, port.pkey), hex_type()},
        {"IS_GLOBAL", "n", "Send a global route header on InfiniBand too.",
         offsetof(s, port.is_global), switch_type()},
        {"PATH_MTU", "default",
         "The largest MTU to use. \"default\" is the port's, but at most 2048 for RC and XRC.",
         offsetof(s, port.path_mtu), UCS_CONFIG_TYPE_ENUM(mtu_names)},
        {"LID_PATH_BITS", "0",
         "The low bits of the LID, one path for each, as far as the port's LMC allows. Only\n"
         "rc_mlx4 uses more than the first.",
         offsetof(s, port.lid_path_bits), UCS_CONFIG_TYPE_ARRAY(ranges)},
        {"SEG_SIZE", "8256",
         "The longest active message and buffered put or get. For RC and XRC it must be the same\n"
         "on every node; for UD the MTU caps it.",
         offsetof(s, seg_size), bytes_type()},
        {"TX_QUEUE_LEN", "256",
         "Slots in each send ring, rounded up to a power of two. 2 KiB of them stay unused.",
         offsetof(s, tx_queue_len), count_type()},
        {"TX_MAX_BUFS", "inf", "The most send buffers that an interface may have.",
         offsetof(s, tx_max_bufs), count_type()},
        {"TX_BUFS_GROW", "128", "The most send buffers that are added at once.",
         offsetof(s, tx_bufs_grow), count_type()},
        {"TX_INLINE_RESP", "0", "Has no effect: these adapters cannot put a response into a CQE.",
         offsetof(s, tx_inline_resp), bytes_type()},
        {"RX_QUEUE_LEN", "512",
         "The most receive buffers that are posted. An interface starts with few, and adds more\n"
         "when bursts come.",
         offsetof(s, rx_queue_len), count_type()},
        {"RX_MAX_BUFS", "inf", "The most receive buffers, with those that handlers keep.",
         offsetof(s, rx_max_bufs), count_type()},
        {"RX_MAX_POLL", "16", "The most completions that one progress call handles.",
         offsetof(s, rx_max_poll), count_type()},
        end_of_table};
    return fields;
}

const ucs_config_field_t* rc_fields() noexcept {
    using s = rc_settings;
    static const ucs_config_field_t fields[] = {
        nested_table("IB_", "", offsetof(s, ib), ib_iface_fields()),
        {"MAX_RD_ATOMIC", "auto", "Outstanding reads and atomics on a QP. \"auto\" is the most.",
         offsetof(s, max_rd_atomic), count_type()},
        {"TIMEOUT", "1s",
         "How long the adapter waits for an acknowledgement before it tries again.",
         offsetof(s, timeout), seconds_type()},
        {"RETRY_COUNT", "7", "How often it tries again before the endpoint fails.",
         offsetof(s, retry_count), count_type()},
        {"RNR_TIMEOUT", "120us", "How long a sender waits when it found no receive buffer.",
         offsetof(s, rnr_timeout), seconds_type()},
        {"RNR_RETRY_COUNT", "7", "How often it waits before the endpoint fails. 7 is for ever.",
         offsetof(s, rnr_retry_count), count_type()},
        {"FC_ENABLE", "y",
         "Limit a sender to FC_WND_SIZE messages that its receiver has not handled. xrc_mlx4\n"
         "always limits it to the buffers that it has borrowed.",
         offsetof(s, fc_enable), switch_type()},
        {"FC_WND_SIZE", "512", "See FC_ENABLE.", offsetof(s, fc_wnd_size), count_type()},
        {"TX_CQ_MODERATION", "64", "One short send in so many asks for a completion.",
         offsetof(s, tx_cq_moderation), count_type()},
        {"TX_CQ_LEN", "auto",
         "Requests that all endpoints together can have outstanding, at least. \"auto\" is 32 for\n"
         "each of MAX_NUM_EPS.",
         offsetof(s, tx_cq_len), count_type()},
        end_of_table};
    return fields;
}

const ucs_config_field_t* ud_fields() noexcept {
    using s = ud_settings::inherited;
    static const ucs_config_field_t fields[] = {
        nested_table("IB_", "RX_QUEUE_LEN=1024", offsetof(s, ib), ib_iface_fields()),
        {"TIMEOUT", "30s",
         "How long a peer may be silent, while it owes an answer, before it is\n"
         "taken for dead.",
         offsetof(s, timeout), seconds_type()},
        {"TIMER_TICK", "10ms",
         "How long a packet waits for its acknowledgement before it is resent.",
         offsetof(s, timer_tick), seconds_type()},
        {"TIMER_BACKOFF", "2.0", "What that time is multiplied by after each resend.",
         offsetof(s, timer_backoff), UCS_CONFIG_TYPE_DOUBLE},
        {"ASYNC_TIMER_TICK", "100ms", "How often UCX's asynchronous thread serves the interface.",
         offsetof(s, async_timer_tick), seconds_type()},
        {"MAX_WINDOW", "256", "The most packets that are unacknowledged towards one peer.",
         offsetof(s, max_window), count_type()},
        end_of_table};
    return fields;
}

ucs_config_field_t close_timeout_field() noexcept {
    return {"CLOSE_TIMEOUT", "500ms",
            "How long closing an interface waits for its peers to confirm that it is leaving.",
            offsetof(channel_settings, close_timeout), seconds_type()};
}

std::array<ucs_config_field_t, 3> reliable_fields(const char* defaults) noexcept {
    using s = reliable_settings;
    static const ucs_config_field_t channel_fields[] = {
        {"CHANNEL_TIMEOUT", "30s",
         "How long a peer may leave a 32-bit atomic or an XRC control message unanswered\n"
         "before it is taken for dead.",
         offsetof(channel_settings, timeout), seconds_type()},
        close_timeout_field(),
        end_of_table};
    return {nested_table("RC_", defaults, offsetof(s, rc), rc_fields()),
            nested_table("MLX4_", "", offsetof(s, channel), channel_fields), end_of_table};
}

} // namespace

abi::config_table md_settings_table() noexcept {
    using s = md_settings;
    static const char* const atomic32_names[] = {"cpu", "masked", nullptr};
    static ucs_config_field_t fields[] = {
        nested_table("IB_", "", offsetof(s, ib), ib_md_fields()),
        {"ATOMIC32", "cpu",
         "Who runs 32-bit atomics on this process's memory. \"masked\" is the adapter, which is\n"
         "faster but may undo a CPU's store to the other half of the aligned 8 bytes.",
         offsetof(s, atomic32), UCS_CONFIG_TYPE_ENUM(atomic32_names)},
        {"BLUEFLAME", "y", "Push small requests to the adapter instead of having it fetch them.",
         offsetof(s, blueflame), switch_type()},
        {"RCACHE", "y", "Cache registrations. From UCX 1.16 on, UCP does that instead.",
         offsetof(s, rcache), switch_type()},
        {"XRC_DOMAIN", "auto",
         "A file or directory that stands for the job on each node: processes that name the same\n"
         "one share an XRC domain. \"auto\" is the launcher's.",
         offsetof(s, xrc_domain), UCS_CONFIG_TYPE_STRING},
        end_of_table};
    return {"mlx4 memory domain", "MLX4_", fields, sizeof(s)};
}

abi::config_table rc_settings_table() noexcept {
    static auto fields = reliable_fields("MAX_NUM_EPS=256");
    return {"rc_mlx4 transport", "RC_MLX4_", fields.data(), sizeof(reliable_settings)};
}

abi::config_table xrc_settings_table() noexcept {
    static auto fields = reliable_fields("TX_CQ_LEN=8192");
    return {"xrc_mlx4 transport", "XRC_MLX4_", fields.data(), sizeof(reliable_settings)};
}

abi::config_table ud_settings_table() noexcept {
    using s = ud_settings;
    static const ucs_config_field_t channel_fields[] = {close_timeout_field(), end_of_table};
    static ucs_config_field_t fields[] = {
        nested_table("UD_", "", offsetof(s, ud), ud_fields()),
        nested_table("MLX4_", "", offsetof(s, channel), channel_fields), end_of_table};
    return {"ud_mlx4 transport", "UD_MLX4_", fields, sizeof(s)};
}

} // namespace mlx4
