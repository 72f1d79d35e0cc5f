// SPDX-License-Identifier: BSD-3-Clause
// Opens and connects UCT objects with their default settings.
#include "tools/uct/objects.h"

#include <algorithm>
#include <stdexcept>

namespace tools {
namespace {

constexpr int default_rc_peers = 256;

template <class Address>
Address* as(std::vector<char>& bytes) {
    return reinterpret_cast<Address*>(bytes.data());
}

} // namespace

void check(ucs_status_t status, const char* what) {
    if (UCS_STATUS_IS_ERR(status)) {
        throw std::runtime_error(std::string(what) + ": " + ucs_status_string(status));
    }
}

uct_component_h find_component(const std::string& wanted) {
    uct_component_h* list = nullptr;
    unsigned count = 0;
    check(uct_query_components(&list, &count), "list components");
    const owned<uct_component_h*, uct_release_component_list> owner(list);
    for (unsigned i = 0; i < count; ++i) {
        uct_component_attr_t attr{};
        attr.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
        if (uct_component_query(list[i], &attr) == UCS_OK && attr.name == wanted) {
            return list[i];
        }
    }
    return nullptr;
}

node::node(const std::string& name, const std::string& port_name, const char* setting,
           const char* value)
    : transport(name), port(port_name),
      component(find_component(name.ends_with("_mlx4") ? "mlx4" : "ib")) {
    if (component == nullptr) {
        throw std::runtime_error("UCX has no component for " + transport);
    }
    uct_md_config_t* config = nullptr;
    check(uct_md_config_read(component, nullptr, nullptr, &config), "read settings");
    const owned<uct_md_config_t*, uct_config_release> owner(config);
    if (setting != nullptr) {
        check(uct_config_modify(config, setting, value), setting);
    }
    uct_md_h opened = nullptr;
    check(uct_md_open(component, port.substr(0, port.find(':')).c_str(), config, &opened),
          "open the memory domain");
    md.reset(opened);
}

bool node::offers_transport() const {
    uct_tl_resource_desc_t* list = nullptr;
    unsigned count = 0;
    check(uct_md_query_tl_resources(md.get(), &list, &count), "list transports");
    const owned<uct_tl_resource_desc_t*, uct_release_tl_resource_list> owner(list);
    return std::any_of(list, list + count, [this](const uct_tl_resource_desc_t& resource) {
        return resource.tl_name == transport && resource.dev_name == port;
    });
}

rank::rank(const node& home, int peers, bool survives_failures) {
    ucs_async_context_t* async = nullptr;
    check(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async), "create a context");
    async_.reset(async);
    uct_worker_h worker = nullptr;
    check(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker), "create a worker");
    worker_.reset(worker);

    uct_iface_config_t* config = nullptr;
    check(
        uct_md_iface_config_read(home.md.get(), home.transport.c_str(), nullptr, nullptr, &config),
        "read settings");
    const owned<uct_iface_config_t*, uct_config_release> owner(config);
    if (peers > default_rc_peers) { // the one setting that a job of this size must change for RC
        check(uct_config_modify(config, "MAX_NUM_EPS", std::to_string(peers).c_str()), "set limit");
    }
    uct_iface_params_t params{};
    params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
    params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device = {home.transport.c_str(), home.port.c_str()};
    if (survives_failures) {
        params.field_mask |=
            UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
        params.err_handler_arg = this;
        params.err_handler = [](void* self, uct_ep_h, ucs_status_t status) {
            static_cast<rank*>(self)->failure = status;
            return UCS_OK;
        };
    }
    uct_iface_h iface = nullptr;
    check(uct_iface_open(home.md.get(), worker, &params, config, &iface), "open an interface");
    iface_.reset(iface);

    const auto count_message = [](void* self, void*, size_t, unsigned) {
        ++static_cast<rank*>(self)->received;
        return UCS_OK;
    };
    check(uct_iface_query(iface, &attr), "query the interface");
    check(uct_iface_set_am_handler(iface, am_id, count_message, this, 0), "set a handler");
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

std::vector<char> rank::device_address() const {
    std::vector<char> address(attr.device_addr_len);
    check(uct_iface_get_device_address(iface_.get(), as<uct_device_addr_t>(address)),
          "get address");
    return address;
}

std::vector<char> rank::address() const {
    std::vector<char> bytes(attr.iface_addr_len);
    check(uct_iface_get_address(iface_.get(), as<uct_iface_addr_t>(bytes)), "get address");
    return bytes;
}

uct_ep_h rank::create_endpoint(const rank* to_iface) {
    uct_ep_params_t params{};
    params.field_mask = UCT_EP_PARAM_FIELD_IFACE;
    params.iface = iface_.get();
    std::vector<char> device, iface;
    if (to_iface != nullptr) {
        device = to_iface->device_address();
        iface = to_iface->address();
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        params.dev_addr = as<uct_device_addr_t>(device);
        params.iface_addr = as<uct_iface_addr_t>(iface);
    }
    uct_ep_h ep = nullptr;
    check(uct_ep_create(&params, &ep), "create an endpoint");
    return endpoints_.emplace_back(ep).get();
}

uct_ep_h rank::connect(rank& peer, bool both_ways) {
    if (attr.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE) {
        if (both_ways) {
            peer.create_endpoint(this);
        }
        return create_endpoint(&peer);
    }
    const auto join = [](uct_ep_h from, const rank& target, uct_ep_h to) {
        std::vector<char> device = target.device_address(), address(target.attr.ep_addr_len);
        check(uct_ep_get_address(to, as<uct_ep_addr_t>(address)), "get address");
        check(uct_ep_connect_to_ep(from, as<uct_device_addr_t>(device), as<uct_ep_addr_t>(address)),
              "connect");
    };
    uct_ep_h mine = create_endpoint(nullptr);
    uct_ep_h theirs = peer.create_endpoint(nullptr);
    join(mine, peer, theirs);
    join(theirs, *this, mine);
    return mine;
}

region::region(const node& home) : home_(home) {
    uct_md_attr_t attr;
    check(uct_md_query(home.md.get(), &attr), "query the memory domain");
    check(uct_md_mem_reg(home.md.get(), data_, size, UCT_MD_MEM_ACCESS_ALL, &memh_), "register");
    std::vector<char> packed(attr.rkey_packed_size);
    check(uct_md_mkey_pack(home.md.get(), memh_, packed.data()), "pack a key");
    check(uct_rkey_unpack(home.component, packed.data(), &key_), "unpack a key");
}

region::~region() {
    uct_rkey_release(home_.component, &key_);
    uct_md_mem_dereg(home_.md.get(), memh_);
}

} // namespace tools
