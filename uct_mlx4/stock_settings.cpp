// SPDX-License-Identifier: BSD-3-Clause
// The name, default and description of each setting that stock UCX has too.
#include "uct_mlx4/stock_settings.h"

#include "abi/md.h"
#include "iface/settings.h"
#include "uct_mlx4/setting_types.h"

namespace mlx4 {

using abi::end_of_table;
using abi::nested_table;

namespace {

const ucs_config_field_t* rcache_fields() noexcept {
    using s = md_settings::inherited;
    static const ucs_config_field_t fields[] = {
        {"RCACHE_MAX_REGIONS", "inf", "The most registrations that the cache keeps.",
         offsetof(s, rcache.max_regions), inherited(count_type())},
        {"RCACHE_MAX_SIZE", "inf", "The most bytes that the cache keeps registered.",
         offsetof(s, rcache.max_size), inherited(bytes_type())},
        {"RCACHE_MAX_UNRELEASED", "512M",
         "The most bytes of unmapped memory that stay registered until the cache is next used.",
         offsetof(s, rcache.max_unreleased), inherited(bytes_type())},
        {"RCACHE_PURGE_ON_FORK", "y", "Empty the cache before fork().",
         offsetof(s, rcache.purge_on_fork), switch_type()},
        end_of_table};
    return fields;
}

const ucs_config_field_t* registration_fields() noexcept {
    using s = md_settings::inherited;
    static const ucs_config_field_t fields[] = {
        nested_table("", "", 0, rcache_fields()),
        {"REG_METHODS", "rcache,odp,direct",
         "Registrations are cached if \"rcache\" is listed before \"direct\".",
         offsetof(s, registration_methods), UCS_CONFIG_TYPE_STRING_ARRAY},
        end_of_table};
    return fields;
}

const ucs_config_field_t* roce_fields() noexcept {
    using s = ib_settings;
    static const char* const mode_names[] = {"route", "local_subnet", "all", nullptr};
    static const ucs_config_field_t fields[] = {
        {"ROCE_SUBNETS", "all",
         "The subnets in which to choose the port's GID, such as 10.1.0.0/16, or after a ^ those\n"
         "to avoid. GID_INDEX overrides it.",
         offsetof(s, port.roce.subnets), UCS_CONFIG_TYPE_ALLOW_LIST},
        {"ROCE_LOCAL_SUBNET", "n", "On a port with RoCE v2, reach only the port's own subnet.",
         offsetof(s, port.roce.local_subnet), switch_type()},
        {"ROCE_REACHABILITY_MODE", "route", "\"local_subnet\" is ROCE_LOCAL_SUBNET=y.",
         offsetof(s, port.roce.mode), UCS_CONFIG_TYPE_ENUM(mode_names)},
        {"ROCE_SUBNET_PREFIX_LEN", "auto",
         "The bits in that subnet's prefix. \"auto\" is the network interface's.",
         offsetof(s, port.roce.subnet_prefix_length), inherited(count_type())},
        end_of_table};
    return fields;
}

const ucs_config_field_t* ib_iface_fields() noexcept {
    using s = ib_settings;
    static const char* const mtu_names[] = {"default", "512", "1024", "2048", "4096", nullptr};
    static const char* const address_names[] = {"auto",      "ib_local", "ib_site_local",
                                                "ib_global", "eth",      nullptr};
    static UCS_CONFIG_DEFINE_ARRAY(ranges, sizeof(ucs_range_spec_t), UCS_CONFIG_TYPE_RANGE_SPEC);
    static const ucs_config_field_t fields[] = {
        nested_table("", "", 0, roce_fields()),
        {"SL", "auto", "Service level, or on Ethernet the priority. \"auto\" is 0.",
         offsetof(s, port.sl), inherited(count_type())},
        {"TRAFFIC_CLASS", "auto", "Traffic class in the global route header. \"auto\" is 0.",
         offsetof(s, port.traffic_class), inherited(count_type())},
        {"HOP_LIMIT", "255", "Hop limit in the global route header.", offsetof(s, port.hop_limit),
         inherited(count_type())},
        {"PKEY", "auto",
         "The partition, by value. \"auto\" is the first of which the port is a full member.",
         offsetof(s, port.pkey), inherited(hex_type())},
        {"IS_GLOBAL", "n", "Send a global route header on InfiniBand too.",
         offsetof(s, port.is_global), switch_type()},
        {"ADDR_TYPE", "auto", "\"ib_site_local\" and \"ib_global\" are IS_GLOBAL=y.",
         offsetof(s, port.address_type), UCS_CONFIG_TYPE_ENUM(address_names)},
        {"PATH_MTU", "default",
         "The largest MTU to use. \"default\" is the port's, but at most 2048 for RC and XRC.",
         offsetof(s, port.path_mtu), UCS_CONFIG_TYPE_ENUM(mtu_names)},
        {"LID_PATH_BITS", "0",
         "The low bits of the LID, one path for each, as far as the port's LMC allows. Only\n"
         "rc_mlx4 uses more than the first.",
         offsetof(s, port.lid_path_bits), UCS_CONFIG_TYPE_ARRAY(ranges)},
        {"NUM_PATHS", "auto",
         "How many connections UCP may open to a peer over rc_mlx4. \"auto\" is one for each of\n"
         "LID_PATH_BITS.",
         offsetof(s, port.num_paths), inherited(count_type())},
        {"SEG_SIZE", "8256",
         "The longest active message and buffered put or get. Two ranks use the smaller of\n"
         "theirs; for UD the MTU caps it.",
         offsetof(s, seg_size), inherited(bytes_type())},
        {"TX_QUEUE_LEN", "256",
         "Slots in each send queue, rounded up to a power of two. 2 KiB of them stay unused.",
         offsetof(s, tx_queue_len), inherited(count_type())},
        {"TX_MAX_BUFS", "inf", "The most send buffers that an interface may have.",
         offsetof(s, tx_max_bufs), inherited(count_type())},
        {"TX_BUFS_GROW", "128", "The most send buffers that are added at once.",
         offsetof(s, tx_bufs_grow), inherited(count_type())},
        {"TX_INLINE_RESP", "0", "Has no effect: these adapters cannot put a response into a CQE.",
         offsetof(s, tx_inline_resp), inherited(bytes_type())},
        {"RX_QUEUE_LEN", "4096",
         "The most receive buffers that are posted. An interface starts with few, and adds more\n"
         "when bursts come.",
         offsetof(s, rx_queue_len), inherited(count_type())},
        {"RX_MAX_BUFS", "inf", "The most receive buffers, with those that handlers keep.",
         offsetof(s, rx_max_bufs), inherited(count_type())},
        {"RX_MAX_POLL", "16", "The most completions that one progress call handles.",
         offsetof(s, rx_max_poll), inherited(count_type())},
        end_of_table};
    return fields;
}

} // namespace

const ucs_config_field_t* ib_md_fields() noexcept {
    using s = md_settings::inherited;
    static UCS_CONFIG_DEFINE_ARRAY(bandwidths, sizeof(ucs_config_bw_spec_t),
                                   UCS_CONFIG_TYPE_BW_SPEC);
    static const ucs_config_field_t fields[] = {
        nested_table("", "", offsetof(s, base), abi::md_config_table),
        {"GID_INDEX", "auto",
         "The port's GID to use. \"auto\" is 0 on InfiniBand; on Ethernet it prefers RoCE v1, and\n"
         "an IPv4 address.",
         offsetof(s, gid_index), inherited(count_type())},
        {"SUBNET_PREFIX", "", "Use only the InfiniBand ports of this subnet, such as fe80:0:0:0.",
         offsetof(s, subnet_prefix), UCS_CONFIG_TYPE_STRING},
        {"FORK_INIT", "try",
         "Make registered memory safe from fork(), where the kernel needs that.",
         offsetof(s, fork_init), UCS_CONFIG_TYPE_TERNARY},
        {"PREFER_NEAREST_DEVICE", "y",
         "Report a higher latency for an adapter that is far from the process's CPUs.",
         offsetof(s, prefer_nearest_device), switch_type()},
        {"PCI_BW", "", "The bus bandwidth to report in place of the slot's, such as mlx4_0:20Gbs.",
         offsetof(s, pci_bandwidth), UCS_CONFIG_TYPE_ARRAY(bandwidths)},
        {"MEM_REG_OVERHEAD", "16us", "The time that UCP is told an uncached registration takes.",
         offsetof(s, registration_cost.c), inherited(seconds_type())},
        {"MEM_REG_GROWTH", "0.06ns", "What each byte adds to that time.",
         offsetof(s, registration_cost.m), inherited(seconds_type())},
        // Where UCP has the cache, it reads these itself.
        abi::md_owns_rcache ? nested_table("", "", 0, registration_fields()) : end_of_table,
        end_of_table};
    return fields;
}

const ucs_config_field_t* rc_fields() noexcept {
    using s = rc_settings;
    static const ucs_config_field_t fields[] = {
        nested_table("IB_", "", offsetof(s, ib), ib_iface_fields()),
        {"MAX_RD_ATOMIC", "auto", "Outstanding reads and atomics on a QP. \"auto\" is the most.",
         offsetof(s, max_rd_atomic), inherited(count_type())},
        {"TIMEOUT", "1s",
         "How long the adapter waits for an acknowledgement before it tries again.",
         offsetof(s, timeout), inherited(seconds_type())},
        {"RETRY_COUNT", "7", "How often it tries again before the endpoint fails.",
         offsetof(s, retry_count), inherited(count_type())},
        {"RNR_TIMEOUT", "120us", "How long a sender waits when it found no receive buffer.",
         offsetof(s, rnr_timeout), inherited(seconds_type())},
        {"RNR_RETRY_COUNT", "7", "How often it waits before the endpoint fails. 7 is for ever.",
         offsetof(s, rnr_retry_count), inherited(count_type())},
        {"FC_ENABLE", "y",
         "Limit a sender to FC_WND_SIZE messages in its receiver's shared buffers. xrc_mlx4\n"
         "always limits it to its share of them.",
         offsetof(s, fc_enable), switch_type()},
        {"FC_WND_SIZE", "512", "See FC_ENABLE.", offsetof(s, fc_wnd_size), inherited(count_type())},
        {"TX_CQ_MODERATION", "40", "One short send in so many asks for a completion.",
         offsetof(s, tx_cq_moderation), inherited(count_type())},
        {"TX_CQ_LEN", "auto",
         "Requests that all endpoints together can have outstanding, at least. \"auto\" is 32 for\n"
         "each of MAX_NUM_EPS.",
         offsetof(s, tx_cq_len), inherited(count_type())},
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
         offsetof(s, timeout), inherited(seconds_type())},
        {"TIMER_TICK", "10ms",
         "How long a packet waits for its acknowledgement before it is resent.",
         offsetof(s, timer_tick), inherited(seconds_type())},
        {"TIMER_BACKOFF", "2.0", "What that time is multiplied by after each resend.",
         offsetof(s, timer_backoff), UCS_CONFIG_TYPE_DOUBLE},
        {"ASYNC_TIMER_TICK", "100ms", "How often UCX's asynchronous thread serves the interface.",
         offsetof(s, async_timer_tick), inherited(seconds_type())},
        {"MAX_WINDOW", "256", "The most packets that are unacknowledged towards one peer.",
         offsetof(s, max_window), inherited(count_type())},
        end_of_table};
    return fields;
}

} // namespace mlx4
