// SPDX-License-Identifier: BSD-3-Clause
// The commands for multicast groups and Ethernet flow rules.
#include "sim/fabric/network.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/resources.h"

namespace mlx4sim {
namespace {

qp* find_qp(const command& asked, uint32_t handle_number, ibv_qp_type type) {
    const qp_handle* handle = asked.lookup(shared().qp_handles, handle_number);
    return handle != nullptr && handle->target->type == type ? static_cast<qp*>(handle->target)
                                                             : nullptr;
}

steering_rule& add_rule(command& asked, qp& target) {
    steering_rule& rule = create_owned(shared().steering, asked.ctx);
    rule.target = &target;
    ++target.steering_rules;
    return rule;
}

struct membership {
    qp* member;
    gid group;
    uint16_t lid;
    steering_rule* rule; // if it is attached already
    uint32_t group_size;
};

// Attaching and detaching take the same structure.
membership take_membership(command& asked) {
    const auto in = asked.take<ib_uverbs_attach_mcast>();
    membership found{find_qp(asked, in.qp_handle, IBV_QPT_UD), {}, in.mlid, nullptr, 0};
    std::copy_n(in.gid, found.group.size(), found.group.begin());
    for (steering_rule& rule : shared().steering) {
        if (!rule.flow && rule.group == found.group && &rule.card() == &asked.card()) {
            ++found.group_size;
            found.rule = rule.target == found.member && rule.lid == in.mlid ? &rule : found.rule;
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
    const port* via = wanted.member->attr.via;
    if (via != nullptr && !via->ethernet &&
        (wanted.lid < first_multicast_lid || wanted.lid == 0xffff)) {
        return EINVAL;
    }
    if (wanted.rule != nullptr) {
        return 0;
    }
    if (shared().steering.full() || wanted.group_size == limits::qps_per_group) {
        return ENOMEM;
    }
    steering_rule& rule = add_rule(asked, *wanted.member);
    rule.group = wanted.group;
    rule.lid = wanted.lid;
    return 0;
}

void release(steering_rule& rule) {
    --rule.target->steering_rules;
    erase_owned(shared().steering, rule);
}

int detach_mcast(command& asked) {
    steering_rule* rule = take_membership(asked).rule;
    if (rule == nullptr) {
        return EINVAL;
    }
    release(*rule);
    return 0;
}

int create_flow(command& asked) {
    const auto in = asked.take<flow_request>();
    qp* target = find_qp(asked, in.qp_handle, IBV_QPT_RAW_PACKET);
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
    if (shared().steering.full()) {
        return ENOMEM;
    }
    steering_rule& rule = add_rule(asked, *target);
    rule.flow = true;
    rule.via = &asked.card().ports[in.port - 1];
    std::copy_n(in.value.dst_mac, rule.mac.size(), rule.mac.begin());
    std::copy_n(in.mask.dst_mac, rule.mac.size(), rule.mac_mask.begin());
    asked.put(ib_uverbs_create_flow_resp{0, shared().steering.slot_of(rule)});
    return 0;
}

int destroy_flow(command& asked) {
    steering_rule* rule =
        asked.lookup(shared().steering, asked.take<ib_uverbs_destroy_flow>().flow_handle);
    if (rule == nullptr || !rule->flow) {
        return EINVAL;
    }
    release(*rule);
    return 0;
}

} // namespace mlx4sim
