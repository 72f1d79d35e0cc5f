// SPDX-License-Identifier: BSD-3-Clause
// The commands for multicast groups and Ethernet flow rules.
#include "sim/card/commands.h"
#include "sim/fabric/network.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/resources.h"

namespace mlx4sim {
namespace {

driver_qp* qp_of_type(const command& asked, uint32_t handle_number, ibv_qp_type type) {
    const qp_handle* handle = asked.lookup(kernel().qp_handles, handle_number);
    return handle != nullptr && handle->target->queue->type == type
               ? static_cast<driver_qp*>(handle->target)
               : nullptr;
}

steering_handle& add_rule(command& asked, driver_qp& target, steering_context wanted) {
    steering_handle& handle = create_owned(kernel().steering, asked.ctx);
    wanted.qpn = target.queue->qpn;
    wanted.block_loopback = target.block_loopback;
    handle.rule = create_rule(asked.card(), wanted);
    handle.target = &target;
    ++target.steering_rules;
    return handle;
}

struct membership {
    driver_qp* member;
    gid group;
    uint16_t lid;
    steering_handle* attached; // null if it is not
    uint32_t group_size;
};

// Attaching and detaching take the same structure.
membership take_membership(command& asked) {
    const auto in = asked.take<ib_uverbs_attach_mcast>();
    membership found{qp_of_type(asked, in.qp_handle, IBV_QPT_UD), {}, in.mlid, nullptr, 0};
    std::copy_n(in.gid, found.group.size(), found.group.begin());
    for (steering_handle& handle : kernel().steering) {
        const steering_rule& rule = *handle.rule;
        if (!rule.flow && rule.group == found.group && rule.card == &asked.card()) {
            ++found.group_size;
            found.attached =
                handle.target == found.member && rule.lid == in.mlid ? &handle : found.attached;
        }
    }
    return found;
}

// ib_uverbs_create_flow and the start of its first specification, which ISO C++ cannot declare.
struct flow_request {
    uint32_t comp_mask, qp_handle;
    uint32_t type;
    uint16_t size, priority;
    uint8_t specifications, reserved[2], port;
    uint32_t flags;
    uint32_t specification_type;
    uint16_t specification_size, padding;
    ib_uverbs_flow_eth_filter value, mask;
};

} // namespace

int attach_mcast(command& asked) {
    const membership wanted = take_membership(asked);
    if (wanted.member == nullptr || !is_multicast(wanted.group)) {
        return EINVAL;
    }
    const port* via = wanted.member->queue->attr.via;
    if (via != nullptr && !via->ethernet &&
        (wanted.lid < first_multicast_lid || wanted.lid == 0xffff)) {
        return EINVAL;
    }
    if (wanted.attached != nullptr) {
        return 0;
    }
    if (kernel().steering.full() || wanted.group_size == limits::qps_per_group) {
        return ENOMEM;
    }
    steering_context rule{};
    rule.group = wanted.group;
    rule.lid = wanted.lid;
    add_rule(asked, *wanted.member, rule);
    return 0;
}

void release(steering_handle& handle) {
    destroy(*handle.rule);
    --handle.target->steering_rules;
    erase_owned(kernel().steering, handle);
}

int detach_mcast(command& asked) {
    steering_handle* handle = take_membership(asked).attached;
    if (handle == nullptr) {
        return EINVAL;
    }
    release(*handle);
    return 0;
}

int create_flow(command& asked) {
    const auto in = asked.take<flow_request>();
    driver_qp* target = qp_of_type(asked, in.qp_handle, IBV_QPT_RAW_PACKET);
    if (geteuid() != 0) {
        return EPERM;
    }
    if (target == nullptr || in.port < 1 || in.port > ports_per_adapter) {
        return EINVAL;
    }
    const bool promiscuous = in.type == IBV_FLOW_ATTR_ALL_DEFAULT && in.specifications == 0;
    const bool by_destination =
        in.type == IBV_FLOW_ATTR_NORMAL && in.specifications == 1 &&
        in.specification_type == IBV_FLOW_SPEC_ETH && in.mask.ether_type == 0 &&
        in.mask.vlan_tag == 0 &&
        std::ranges::all_of(in.mask.src_mac, [](uint8_t byte) { return byte == 0; });
    if (!promiscuous && !by_destination) {
        return EOPNOTSUPP;
    }
    if (kernel().steering.full()) {
        return ENOMEM;
    }
    steering_context rule{};
    rule.flow = true;
    rule.via = &asked.card().ports[in.port - 1];
    std::copy_n(in.value.dst_mac, rule.mac.size(), rule.mac.begin());
    std::copy_n(in.mask.dst_mac, rule.mac.size(), rule.mac_mask.begin());
    asked.put(
        ib_uverbs_create_flow_resp{0, kernel().steering.slot_of(add_rule(asked, *target, rule))});
    return 0;
}

int destroy_flow(command& asked) {
    steering_handle* handle =
        asked.lookup(kernel().steering, asked.take<ib_uverbs_destroy_flow>().flow_handle);
    if (handle == nullptr || !handle->rule->flow) {
        return EINVAL;
    }
    release(*handle);
    return 0;
}

} // namespace mlx4sim
