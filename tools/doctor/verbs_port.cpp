// SPDX-License-Identifier: BSD-3-Clause
// Opens a port, and finds in its tables what the plug-in chose.
#include "tools/doctor/verbs_port.h"

#include "base/files.h"
#include "base/old_verbs.h"
#include "tools/uct/objects.h"

#include <algorithm>

namespace doctor {
namespace {

// An interface's address starts with that of its port.
mlx4::port_address address_of_port(const std::string& port) {
    const tools::node home("rc_mlx4", port);
    mlx4::port_address address{};
    std::memcpy(&address, tools::rank(home).iface_address().data(), sizeof(address));
    return address;
}

} // namespace

engine::context_ptr open_adapter(const std::string& name) {
    const std::string wanted = name.substr(0, name.find(':'));
    int count = 0;
    const tools::owned<ibv_device**, ibv_free_device_list> list(ibv_get_device_list(&count));
    ibv_context* context = nullptr;
    for (int i = 0; i < count && context == nullptr; ++i) {
        context = list.get()[i]->name == wanted ? ibv_open_device(list.get()[i]) : nullptr;
    }
    return engine::context_ptr(created(context, "a verbs context"));
}

std::string attribute_of(const ibv_device& adapter, const std::string& file) {
    return mlx4::read_line(adapter.ibdev_path + ('/' + file));
}

std::string pcie_link_of(const ibv_device& adapter, const std::string& which) {
    return attribute_of(adapter, "device/" + which + "_link_speed") + " x" +
           attribute_of(adapter, "device/" + which + "_link_width");
}

verbs_port::verbs_port(const std::string& name)
    : name_(name), number_(std::stoi(name.substr(name.find(':') + 1))),
      address_(address_of_port(name)), context_(open_adapter(name)),
      pd_(created(ibv_alloc_pd(context()), "a protection domain")) {
    ibv_query_device(context(), &limits_);
    // On Ethernet the same address may stand twice, once for each version of RoCE.
    ibv_port_attr attr{};
    ibv_query_port(context(), number_, &attr);
    for (int index = 0; index < attr.gid_tbl_len; ++index) {
        ibv_gid_entry entry{};
        if (ibv_query_gid_ex(context(), number_, index, &entry, 0) == 0 &&
            std::ranges::equal(entry.gid.raw, address_.gid) &&
            (entry.gid_type == IBV_GID_TYPE_ROCE_V2) == address_.has(address_.roce_v2)) {
            gid_index_ = index;
            break;
        }
    }
}

std::string verbs_port::attribute(const std::string& file) const {
    return attribute_of(*context_->device, format("ports/%d/", number_) + file);
}

ibv_ah_attr verbs_port::path_to(const mlx4::port_address& peer) const {
    ibv_ah_attr path{};
    path.port_num = number_;
    path.dlid = peer.lid.host();
    path.is_global = address_.has(peer.needs_grh) || peer.has(peer.needs_grh);
    path.grh.hop_limit = UINT8_MAX;
    path.grh.sgid_index = gid_index_;
    std::ranges::copy(peer.gid, path.grh.dgid.raw);
    return path;
}

void verbs_port::bind(ibv_qp* qp, uint32_t qkey) const {
    engine::bind_to_port(qp, number_, ibv_get_pkey_index(context(), number_, address_.pkey.raw()),
                         qkey);
}

engine::mr_ptr verbs_port::register_memory(void* address, size_t length) const {
    constexpr int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    return engine::mr_ptr(created(ibv_reg_mr(pd(), address, length, access), "a memory region"));
}

} // namespace doctor
