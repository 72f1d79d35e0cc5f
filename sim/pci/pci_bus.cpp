// SPDX-License-Identifier: BSD-3-Clause
// Routes the card's DMA and events to its PCI function.
#include "sim/pci/pci_bus.h"

#include "sim/card/scheduler.h"
#include "sim/fabric/network.h"

#include <stdexcept>

namespace mlx4sim {
namespace {

// The driver keeps 1,024 pages for each, and the fabric has 8,192.
constexpr size_t max_functions = 8;

// The settings that stand for something that the guest's own kernel decides, or that is not there.
text check_for_real_driver(const settings& set) {
    const settings usual{};
    const auto is_default_node = [](uint16_t numa_node) { return numa_node == 0; };
    const std::pair<bool, const char*> refusals[] = {
        {set.traits().virtual_function, "model=cx3-vf: SR-IOV is not modelled"},
        {set.is_mthca(), "model=tavor or model=arbel: only 'mlx4sim run' emulates InfiniHost"},
        {set.links[0] == link_kind::eth || set.links[1] == link_kind::eth || set.vlans.size != 0,
         "Ethernet ports or VLANs: only InfiniBand is modelled"},
        {set.infinihost, "infinihost=on"},
        {set.cqe_size > 64, "cqe_size above 64: the driver takes it from the CPU's cache line"},
        {set.blueflame == blueflame_mode::single_map,
         "blueflame=single-map: the guest's kernel decides that"},
        {set.first_qpn != usual.first_qpn, "first_qpn: the driver chooses the numbers"},
        {!std::ranges::all_of(set.numa_node, is_default_node), "numa_node: the guest has one"},
        {set.memlock != unlimited, "memlock: use 'ulimit -l' in the guest"},
        {set.mtt_bytes != unlimited || set.max_qps != unlimited || set.max_xrcds != unlimited,
         "mtt_bytes, max_qps or max_xrcds: the driver sizes its own tables"},
        {set.stale_pages_violate, "stale_pages: the guest really pins its pages"},
    };
    for (const auto& [applies, what] : refusals) {
        if (applies) {
            return text("'mlx4sim vm' cannot have %s", what);
        }
    }
    return {};
}

event about(event_type type, uint64_t number) {
    event news{type};
    put_be32(news.data, static_cast<uint32_t>(number));
    return news;
}

event_type qp_event_type(ibv_event_type type) {
    switch (type) {
    case IBV_EVENT_COMM_EST:
        return event_type::established;
    case IBV_EVENT_SQ_DRAINED:
        return event_type::sq_drained;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return event_type::last_wqe;
    case IBV_EVENT_QP_REQ_ERR:
        return event_type::invalid_request;
    case IBV_EVENT_QP_ACCESS_ERR:
        return event_type::access_error;
    default:
        return event_type::qp_fatal;
    }
}

event port_event(const port& via, ibv_event_type type) {
    constexpr uint8_t went_down = 1, became_active = 4, port_info_changed = 0x15,
                      pkeys_changed = 0x16;
    constexpr uint32_t new_sm = 1U << 0, new_lid = 1U << 2, reregister = 1U << 3;
    if (type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR) {
        event news{event_type::port_change, type == IBV_EVENT_PORT_ERR ? went_down : became_active};
        put_be32(news.data + 8, uint32_t{via.number} << 28U);
        return news;
    }
    event news{event_type::port_management,
               type == IBV_EVENT_PKEY_CHANGE ? pkeys_changed : port_info_changed};
    news.data[3] = via.number;
    if (type != IBV_EVENT_PKEY_CHANGE) {
        put_be16(news.data + 4, via.sm_lid);
        put_be16(news.data + 6, via.lid);
        put_be32(news.data + 8, type == IBV_EVENT_LID_CHANGE ? new_lid : new_sm | reregister);
    }
    return news;
}

} // namespace

pci_bus::pci_bus(unsigned nodes, std::span<uint8_t> ram) : nodes_(nodes) {
    for (node& host : std::span(shared().nodes, nodes)) {
        if (const text error = check_for_real_driver(host.set); !error.empty()) {
            throw std::runtime_error(error.c_str());
        }
        power_on(host);
        host.boots = 1;
        host.booted = host.has_real_driver = true;
        for (unsigned index = 0; index < host.set.adapters; ++index) {
            functions_.emplace_back(adapter_of(host, index), ram, interrupts_);
        }
    }
    if (functions_.size() > max_functions) {
        throw std::runtime_error(
            text("a guest can have %zu adapters, not %zu", max_functions, functions_.size())
                .c_str());
    }
}

pci_function& pci_bus::function_of(uint64_t adapter_id) {
    return *std::ranges::find(functions_, adapter_id,
                              [](const pci_function& each) { return each.card().id; });
}

size_t pci_bus::transfer(direction way, address_space& memory, void* data,
                         std::span<const extent> parts) {
    const host_memory& host = function_of(memory.number).memory();
    size_t done = 0;
    for (const extent& part : parts) {
        const size_t moved = host.transfer(way, part, static_cast<uint8_t*>(data) + done);
        done += moved;
        if (moved != part.length) {
            break;
        }
    }
    return done;
}

void pci_bus::raise_event(qp& queue, ibv_event_type type) {
    function_of(queue.card->id).events().post(about(qp_event_type(type), queue.qpn));
}

void pci_bus::raise_event(cq& queue, ibv_event_type /*type*/) {
    constexpr uint8_t overrun = 1;
    event news = about(event_type::cq_error, queue.number);
    news.data[11] = overrun;
    function_of(queue.card->id).events().post(news);
}

void pci_bus::raise_event(srq& queue, ibv_event_type type) {
    const event_type kind =
        type == IBV_EVENT_SRQ_LIMIT_REACHED ? event_type::srq_limit : event_type::srq_error;
    function_of(queue.card->id).events().post(about(kind, queue.number));
}

// A catastrophic error has no event: the driver finds it when it next polls the error buffer.
void pci_bus::raise_event(adapter& card, unsigned port_number, ibv_event_type type) {
    if (port_number != 0) {
        function_of(card.id).events().post(port_event(card.ports[port_number - 1], type));
    }
}

void pci_bus::raise_completion_event(cq& queue) {
    function_of(queue.card->id)
        .events()
        .post_to(queue.event_queue, about(event_type::completion, queue.number));
}

bool pci_bus::is_stopped(const address_space& /*memory*/) {
    return !stopped_.empty();
}

text pci_bus::user_of(const uar& page) {
    return text("UAR %u", static_cast<unsigned>(page.number));
}

void pci_bus::tick() {
    run_due_work();
}

text pci_bus::change_setting(std::string_view assignment) {
    const std::vector<node> before(shared().nodes, shared().nodes + nodes_);
    text error = apply_setting(assignment);
    for (unsigned id = 0; id < nodes_ && error.empty(); ++id) {
        error = check_for_real_driver(shared().nodes[id].set);
    }
    if (!error.empty()) {
        std::ranges::copy(before, shared().nodes);
    }
    return error;
}

node* pci_bus::powered_node(unsigned id) {
    return id < nodes_ ? &shared().nodes[id] : nullptr;
}

std::optional<int> pci_bus::command_named(std::string_view name) {
    return firmware_verb_named(name);
}

text pci_bus::command_names() {
    return firmware_verb_names();
}

text pci_bus::send_signal(signal_order order, signal_order& left_to_caller) {
    if (order.number == SIGSTOP) {
        stopped_.insert(order.pid);
    } else {
        stopped_.erase(order.pid);
    }
    left_to_caller = order;
    return {};
}

} // namespace mlx4sim
