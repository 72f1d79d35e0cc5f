// SPDX-License-Identifier: BSD-3-Clause
// Opens and connects UCT objects through UCX's public API.
#include "tools/uct/objects.h"

#include <algorithm>
#include <utility>

namespace tools {
namespace {

constexpr int default_rc_peers = 256;

template <class Address>
const Address* as(const std::string& bytes) {
    return reinterpret_cast<const Address*>(bytes.data());
}

template <class Handle, class Address>
std::string fetch_address(ucs_status_t (*get)(Handle, Address*), Handle owner, size_t length) {
    std::string bytes(length, '\0');
    check(get(owner, reinterpret_cast<Address*>(bytes.data())), "get an address");
    return bytes;
}

} // namespace

void check(ucs_status_t status, const char* what) {
    if (UCS_STATUS_IS_ERR(status)) {
        throw refused(status, what);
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
    md.reset(opened, uct_md_close);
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

worker_iface::worker_iface(node home, ucs_async_mode_t mode) : home_(std::move(home)) {
    ucs_async_context_t* async = nullptr;
    check(ucs_async_context_create(mode, &async), "create a context");
    async_.reset(async);
    uct_worker_h worker = nullptr;
    check(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker), "create a worker");
    worker_.reset(worker);
}

void worker_iface::open(uct_iface_params_t params, int peers) {
    uct_iface_config_t* config = nullptr;
    check(uct_md_iface_config_read(home_.md.get(), home_.transport.c_str(), nullptr, nullptr,
                                   &config),
          "read settings");
    const owned<uct_iface_config_t*, uct_config_release> owner(config);
    if (peers > default_rc_peers) { // the one setting that a job of this size must change for RC
        check(uct_config_modify(config, "MAX_NUM_EPS", std::to_string(peers).c_str()), "set limit");
    }
    params.field_mask |= UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
    params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device = {home_.transport.c_str(), home_.port.c_str()};
    uct_iface_h opened = nullptr;
    check(uct_iface_open(home_.md.get(), worker(), &params, config, &opened), "open an interface");
    iface_.reset(opened);
    check(uct_iface_query(opened, &attr), "query the interface");
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the interface
void worker_iface::listen(uint8_t am_id, uct_am_callback_t handler, void* argument) {
    check(uct_iface_set_am_handler(iface(), am_id, handler, argument, 0), "set a handler");
    uct_iface_progress_enable(iface(), UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

void worker_iface::close() {
    while (!endpoints_.empty()) {
        destroy(endpoints_.back());
    }
    iface_.reset();
}

std::string worker_iface::iface_address() const {
    return fetch_address(uct_iface_get_address, iface(), attr.iface_addr_len);
}

std::string worker_iface::device_address() const {
    return fetch_address(uct_iface_get_device_address, iface(), attr.device_addr_len);
}

std::string worker_iface::address_of(uct_ep_h ep) const {
    return fetch_address(uct_ep_get_address, ep, attr.ep_addr_len);
}

uct_ep_h worker_iface::create_endpoint(const std::string& to_iface, std::string to_device) {
    uct_ep_params_t params{};
    params.field_mask = UCT_EP_PARAM_FIELD_IFACE;
    params.iface = iface();
    if (!to_iface.empty()) {
        if (to_device.empty()) {
            to_device = device_address();
        }
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        params.dev_addr = as<uct_device_addr_t>(to_device);
        params.iface_addr = as<uct_iface_addr_t>(to_iface);
    }
    endpoints_.push_back(nullptr); // first, so that no endpoint is lost for want of memory
    const ucs_status_t status = uct_ep_create(&params, &endpoints_.back());
    if (status != UCS_OK) {
        endpoints_.pop_back();
        throw refused(status, "create an endpoint");
    }
    return endpoints_.back();
}

uct_ep_h worker_iface::connect(worker_iface& peer, bool both_ways) {
    if (!connects_to_ep()) {
        if (both_ways) {
            peer.create_endpoint(iface_address(), device_address());
        }
        return create_endpoint(peer.iface_address(), peer.device_address());
    }
    const auto join = [](uct_ep_h from, const worker_iface& target, uct_ep_h to) {
        check(uct_ep_connect_to_ep(from, as<uct_device_addr_t>(target.device_address()),
                                   as<uct_ep_addr_t>(target.address_of(to))),
              "connect");
    };
    uct_ep_h mine = create_endpoint();
    uct_ep_h theirs = peer.create_endpoint();
    join(mine, peer, theirs);
    join(theirs, *this, mine);
    return mine;
}

void worker_iface::destroy(uct_ep_h ep) {
    std::erase(endpoints_, ep);
    uct_ep_pending_purge(
        ep, [](uct_pending_req_t*, void*) {}, nullptr);
    uct_ep_destroy(ep);
}

rank::rank(const node& home, int peers, bool survives_failures)
    : worker_iface(home, UCS_ASYNC_MODE_THREAD_SPINLOCK) {
    uct_iface_params_t params{};
    if (survives_failures) {
        params.field_mask =
            UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
        params.err_handler_arg = this;
        params.err_handler = [](void* self, uct_ep_h, ucs_status_t status) {
            static_cast<rank*>(self)->failure = status;
            return UCS_OK;
        };
    }
    open(params, peers);
    const auto count_message = [](void* self, void*, size_t, unsigned) {
        ++static_cast<rank*>(self)->received;
        return UCS_OK;
    };
    listen(am_id, count_message, this);
}

registration::registration(node home, void* data, size_t size) : home_(std::move(home)) {
    uct_md_attr_t attr;
    check(uct_md_query(home_.md.get(), &attr), "query the memory domain");
    std::vector<char> packed(attr.rkey_packed_size);
    check(uct_md_mem_reg(home_.md.get(), data, size, UCT_MD_MEM_ACCESS_ALL, &memh_), "register");
    check(uct_md_mkey_pack(home_.md.get(), memh_, packed.data()), "pack a key");
    check(uct_rkey_unpack(home_.component, packed.data(), &key_), "unpack a key");
}

registration::~registration() {
    uct_rkey_release(home_.component, &key_);
    revoke();
}

void registration::revoke() {
    if (memh_ != nullptr) {
        uct_md_mem_dereg(home_.md.get(), std::exchange(memh_, nullptr));
    }
}

} // namespace tools
