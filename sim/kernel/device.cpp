// SPDX-License-Identifier: BSD-3-Clause
// The commands that open a context and describe the adapter and its ports.
#include "sim/fabric/network.h"
#include "sim/kernel/channels.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/mthca.h"

#include <bit>
#include <endian.h>
#include <rdma/mlx4-abi.h>

namespace mlx4sim {
namespace {

uint32_t capability_flags(const settings& set) {
    constexpr uint32_t always = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
                                IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_UD_AV_PORT_ENFORCE |
                                IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                                IBV_DEVICE_RC_RNR_NAK_GEN;
    if (set.is_mthca()) {
        return always;
    }
    constexpr uint32_t connectx =
        IBV_DEVICE_UD_IP_CSUM | IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_RAW_IP_CSUM;
    constexpr uint32_t windows = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    // The driver steers flows only if it is told to, as a site with Ethernet ports does.
    const bool ethernet = std::ranges::count(set.links, link_kind::eth) != 0;
    return always | connectx | (ethernet ? IBV_DEVICE_MANAGED_FLOW_STEERING : 0) |
           (set.xrc ? IBV_DEVICE_XRC : 0) | (set.traits().virtual_function ? 0 : windows);
}

ib_uverbs_query_device_resp describe(const adapter& card) {
    const settings& set = card.host->set;
    const uint16_t(&firmware)[3] = set.traits().firmware;
    const limits::family& most = limits::of(card);
    ib_uverbs_query_device_resp attr{};
    attr.fw_ver = uint64_t{firmware[0]} << 32U | uint64_t{firmware[1]} << 16U | firmware[2];
    attr.node_guid = htobe64(guid_of(card));
    attr.sys_image_guid = htobe64(guid_of(card) + 3);
    attr.max_mr_size = UINT64_MAX;
    attr.page_size_cap = 0xfffffe00;
    attr.vendor_id = 0x02c9;
    attr.vendor_part_id = set.traits().pci_device;
    attr.hw_ver = 1;
    attr.max_qp = static_cast<uint32_t>(std::min<uint64_t>(most.qps, set.max_qps));
    attr.max_qp_wr = most.qp_wrs;
    attr.device_cap_flags = capability_flags(set);
    attr.max_sge = most.sges;
    attr.max_sge_rd = most.read_sges;
    attr.max_cq = limits::cqs;
    attr.max_cqe = most.cqes;
    attr.max_mr = most.mrs;
    attr.max_pd = limits::pds;
    attr.max_qp_rd_atom = most.responder_depth;
    attr.max_res_rd_atom = most.responder_depth * most.qps;
    attr.max_qp_init_rd_atom = limits::initiator_depth;
    attr.atomic_cap = IBV_ATOMIC_HCA;
    attr.max_mcast_grp = limits::multicast_groups;
    attr.max_mcast_qp_attach = limits::qps_per_group;
    attr.max_total_mcast_qp_attach = limits::multicast_groups * limits::qps_per_group;
    attr.max_ah = INT32_MAX;
    attr.max_srq = most.srqs;
    attr.max_srq_wr = limits::srq_wrs;
    attr.max_srq_sge = most.srq_sges;
    attr.max_pkeys = static_cast<uint16_t>(most.pkeys);
    attr.local_ca_ack_delay = 15;
    attr.phys_port_cnt = ports_per_adapter;
    return attr;
}

} // namespace

int get_context(command& asked) {
    if (asked.ctx.async_channel != 0) {
        return EINVAL;
    }
    if (asked.card().counted[counter::contexts] > limits::contexts) {
        return ENOMEM;
    }
    const int fd = open_channel(asked.ctx.async_channel);
    if (fd < 0) {
        return errno;
    }
    ib_uverbs_get_context_resp generic{};
    generic.async_fd = static_cast<uint32_t>(fd);
    generic.num_comp_vectors = limits::of(asked.card()).completion_vectors;
    asked.put(generic);
    if (asked.card().is_mthca()) {
        mthca::describe_context(asked);
        return 0;
    }

    const settings& set = asked.set();
    const uint16_t register_size = set.has_blueflame() ? 2 * blueflame_half_size : 0;
    const uint16_t registers = set.has_blueflame() ? blueflame_registers : 0;
    if (set.driver_abi() == MLX4_IB_UVERBS_NO_DEV_CAPS_ABI_VERSION) {
        asked.put(mlx4_ib_alloc_ucontext_resp_v3{qp_table_size, register_size, registers});
    } else {
        asked.put(mlx4_ib_alloc_ucontext_resp{MLX4_USER_DEV_CAP_LARGE_CQE, qp_table_size,
                                              register_size, registers, set.cqe_size});
    }
    return 0;
}

int query_device(command& asked) {
    if (!asked.extended) {
        asked.put(describe(asked.card()));
        return 0;
    }
    if (asked.take<ib_uverbs_ex_query_device>().comp_mask != 0) {
        return EINVAL;
    }
    count(asked.card(), counter::firmware_commands); // Linux has cached only the plain form
    constexpr uint64_t timestamp_mask = (uint64_t{1} << 48) - 1;
    const bool has_clock = asked.set().has_windows_and_clock();
    ib_uverbs_ex_query_device_resp generic{};
    generic.base = describe(asked.card());
    generic.response_length = asked.room_for<decltype(generic)>();
    generic.timestamp_mask = has_clock ? timestamp_mask : 0;
    generic.hca_core_clock = has_clock ? core_clock_khz : 0;
    generic.device_cap_flags_ex = generic.base.device_cap_flags;
    asked.put(generic);

    mlx4_uverbs_ex_query_device_resp driver{};
    driver.comp_mask = has_clock ? MLX4_IB_QUERY_DEV_RESP_MASK_CORE_CLOCK_OFFSET : 0;
    driver.response_length = sizeof driver;
    driver.max_inl_recv_sz = limits::inline_receive;
    asked.put_driver_part(driver);
    return 0;
}

int query_port(command& asked) {
    constexpr uint8_t width_1x = 1;
    constexpr uint8_t width_4x = 2;
    constexpr uint8_t speed_sdr = 1;
    constexpr uint8_t speed_qdr = 4; // 40 Gb/s Ethernet reports this too
    const uint8_t number = asked.take<ib_uverbs_query_port>().port_num;
    if (number < 1 || number > ports_per_adapter) {
        return EINVAL;
    }
    const port& via = asked.card().ports[number - 1];
    ib_uverbs_query_port_resp attr{};
    attr.max_msg_sz = static_cast<uint32_t>(asked.set().max_msg_sz);
    attr.bad_pkey_cntr = via.bad_pkeys;
    attr.qkey_viol_cntr = via.bad_qkeys;
    attr.gid_tbl_len = limits::of(asked.card()).gids;
    attr.state = via.up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    attr.phys_state = via.physical_state();
    attr.max_mtu = static_cast<uint8_t>(std::bit_width(asked.set().largest_mtu() / 256));
    attr.active_mtu = static_cast<uint8_t>(std::bit_width(via.mtu / 256));
    attr.active_width = !via.ethernet && asked.set().link_width == 1 ? width_1x : width_4x;
    if (via.ethernet) {
        attr.link_layer = IBV_LINK_LAYER_ETHERNET;
        attr.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
        attr.flags = IBV_QPF_GRH_REQUIRED;
        attr.pkey_tbl_len = 1;
        attr.max_vl_num = 2;
        attr.active_speed = speed_qdr;
    } else {
        attr.link_layer = IBV_LINK_LAYER_INFINIBAND;
        attr.port_cap_flags = infiniband_port_capabilities;
        attr.pkey_tbl_len = static_cast<uint16_t>(limits::of(asked.card()).pkeys);
        attr.lid = via.shown_lid();
        attr.sm_lid = via.up ? via.sm_lid : 0;
        attr.lmc = static_cast<uint8_t>(asked.set().lmc);
        attr.max_vl_num = 4;
        attr.subnet_timeout = 18;
        attr.active_speed = via.up ? asked.set().traits().link_speed : speed_sdr;
    }
    asked.put(attr);
    return 0;
}

} // namespace mlx4sim
