// SPDX-License-Identifier: BSD-3-Clause
// Opens interfaces and connects endpoints through UCT's public interface.
#include "tests/uct/rank.h"

#include "sim/mlx4sim.h"
#include "uct_mlx4/component.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace uct_test {
namespace {

void check(ucs_status_t status, const char* what) {
    if (status != UCS_OK) {
        throw refused(status, what);
    }
}

template <typename Address>
bytes fetch_address(size_t length, auto&& get) {
    bytes address(length, '\0');
    check(get(reinterpret_cast<Address*>(address.data())), "get an address");
    return address;
}

} // namespace

uct_component_h our_component() {
    static uct_component* const found = [] {
        mlx4::register_component();
        uct_component_h* all = nullptr;
        unsigned count = 0;
        check(uct_query_components(&all, &count), "list components");
        uct_component* const ours = *std::find_if(all, all + count, [](uct_component_h candidate) {
            uct_component_attr_t attr{};
            attr.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
            return uct_component_query(candidate, &attr) == UCS_OK && attr.name == bytes("mlx4");
        });
        uct_release_component_list(all);
        return ours;
    }();
    return found;
}

scoped_settings::scoped_settings(settings chosen) : chosen_(std::move(chosen)) {
    for (const auto& [name, value] : chosen_) {
        if (const char* old = getenv(("UCX_" + name).c_str())) {
            earlier_[name] = old;
        }
        setenv(("UCX_" + name).c_str(), value.c_str(), 1);
    }
}

scoped_settings::~scoped_settings() {
    for (const auto& setting : chosen_) {
        unsetenv(("UCX_" + setting.first).c_str());
    }
    for (const auto& [name, value] : earlier_) {
        setenv(("UCX_" + name).c_str(), value.c_str(), 1);
    }
}

memory::memory(uct_component_h component, uct_md_h md, size_t size)
    : md_(md), data_(static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
      size_(size) {
    if (const ucs_status_t status =
            uct_md_mem_reg(md, data_, size, UCT_MD_MEM_ACCESS_ALL, &memh_)) {
        munmap(data_, size_);
        throw refused(status, "register memory");
    }
    std::array<char, 64> packed{};
    check(uct_md_mkey_pack(md, memh_, packed.data()), "pack a key");
    check(uct_rkey_unpack(component, packed.data(), &key_), "unpack a key");
}

void memory::deregister() {
    if (memh_ != nullptr) {
        uct_md_mem_dereg(md_, std::exchange(memh_, nullptr));
    }
}

memory::~memory() {
    deregister();
    munmap(data_, size_);
}

rank::rank(const std::string& transport, int node_number, const settings& chosen,
           ucs_async_mode_t mode, const uct_iface_params_t& params)
    : node(node_number), component_(our_component()) {
    const scoped_settings environment(chosen);
    mlx4sim_set_node(node);

    uct_md_config_t* md_config = nullptr;
    check(uct_md_config_read(component_, nullptr, nullptr, &md_config), "read settings");
    const owned<void*, uct_config_release> release_config(md_config);
    uct_md_h md = nullptr;
    check(uct_md_open(component_, "mlx4_0", md_config, &md), "open the memory domain");
    md_.reset(md, uct_md_close);
    open_iface(transport, mode, params);
}

rank::rank(const std::string& transport, const rank& host, ucs_async_mode_t mode)
    : node(host.node), component_(host.component_), md_(host.md_) {
    open_iface(transport, mode, {});
}

void rank::open_iface(const std::string& transport, ucs_async_mode_t mode,
                      uct_iface_params_t params) {
    ucs_async_context_t* async = nullptr;
    check(ucs_async_context_create(mode, &async), "create an asynchronous context");
    async_.reset(async);
    uct_worker_h worker = nullptr;
    check(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker), "create a worker");
    worker_.reset(worker);

    params.field_mask |= UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                         UCT_IFACE_PARAM_FIELD_RX_HEADROOM | UCT_IFACE_PARAM_FIELD_ERR_HANDLER |
                         UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
    params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device = {transport.c_str(), "mlx4_0:1"};
    params.rx_headroom = headroom;
    params.err_handler_arg = this;
    params.err_handler = [](void* self, uct_ep_h ep, ucs_status_t status) {
        auto& owner = *static_cast<rank*>(self);
        owner.failures.push_back({ep, status});
        if (owner.on_failure) {
            owner.on_failure(ep, status);
        }
        uct_ep_pending_purge(
            ep, [](uct_pending_req_t*, void*) {}, nullptr);
        return UCS_OK;
    };
    uct_iface_config_t* config = nullptr;
    check(uct_md_iface_config_read(md(), transport.c_str(), nullptr, nullptr, &config),
          "read settings");
    const owned<void*, uct_config_release> release_config(config);
    uct_iface_h opened = nullptr;
    check(uct_iface_open(md(), worker_.get(), &params, config, &opened), "open the interface");
    iface_.reset(opened);

    const auto handler = [](void* arg, void* data, size_t length, unsigned flags) {
        auto& self = *static_cast<rank*>(arg);
        const bytes message(static_cast<char*>(data), length);
        ++self.deliveries;
        self.on_message ? self.on_message(message) : self.received.push_back(message);
        if (!self.keeps_messages || (flags & UCT_CB_PARAM_FLAG_DESC) == 0) {
            return UCS_OK;
        }
        std::memset(static_cast<char*>(data) - headroom, 0xee, headroom); // as its owner may
        self.kept.push_back(static_cast<char*>(data));
        return UCS_INPROGRESS;
    };
    check(uct_iface_query(opened, &attr), "query the interface");
    if ((attr.cap.flags & UCT_IFACE_FLAG_CB_SYNC) == 0) {
        return; // it is left to stock's transports
    }
    check(uct_iface_set_am_handler(opened, am_id, handler, this, 0), "set a handler");
    uct_iface_progress_enable(opened, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

rank::~rank() {
    release_kept();
    while (!endpoints_.empty()) {
        destroy(endpoints_.back());
    }
}

void rank::release_kept() {
    for (char* data : std::exchange(kept, {})) {
        uct_iface_release_desc(data - headroom);
    }
}

bytes rank::iface_address() const {
    return fetch_address<uct_iface_addr_t>(
        attr.iface_addr_len, [&](auto* to) { return uct_iface_get_address(iface(), to); });
}

bytes rank::device_address() const {
    return fetch_address<uct_device_addr_t>(
        attr.device_addr_len, [&](auto* to) { return uct_iface_get_device_address(iface(), to); });
}

bytes rank::address_of(uct_ep_h ep) const {
    return fetch_address<uct_ep_addr_t>(attr.ep_addr_len,
                                        [&](auto* to) { return uct_ep_get_address(ep, to); });
}

uct_ep_h rank::create_endpoint(const bytes& peer_address) {
    const bytes device = device_address();
    uct_ep_params_t params{};
    params.field_mask = UCT_EP_PARAM_FIELD_IFACE;
    params.iface = iface();
    if (!peer_address.empty()) {
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
        params.dev_addr = reinterpret_cast<const uct_device_addr_t*>(device.data());
        params.iface_addr = reinterpret_cast<const uct_iface_addr_t*>(peer_address.data());
    }
    uct_ep_h ep = nullptr;
    check(uct_ep_create(&params, &ep), "create an endpoint");
    return endpoints_.emplace_back(ep);
}

uct_ep_h rank::connect(rank& peer) {
    if (!connects_to_ep()) {
        return create_endpoint(peer.iface_address());
    }
    const auto join = [](uct_ep_h ep, const rank& other, uct_ep_h other_ep) {
        check(uct_ep_connect_to_ep(
                  ep, reinterpret_cast<const uct_device_addr_t*>(other.device_address().data()),
                  reinterpret_cast<const uct_ep_addr_t*>(other.address_of(other_ep).data())),
              "connect an endpoint");
    };
    uct_ep_h ours = create_endpoint();
    uct_ep_h theirs = peer.create_endpoint();
    join(ours, peer, theirs);
    join(theirs, *this, ours);
    return ours;
}

void rank::destroy(uct_ep_h ep) {
    std::erase(endpoints_, ep);
    uct_ep_pending_purge(
        ep, [](uct_pending_req_t*, void*) {}, nullptr);
    uct_ep_destroy(ep);
}

memory& rank::allocate(size_t size) {
    return memory_.emplace_back(component_, md(), size);
}

size_t pack_bytes(void* to, void* from) {
    return static_cast<bytes*>(from)->copy(static_cast<char*>(to), bytes::npos);
}

void unpack_bytes(void* to, const void* from, size_t length) {
    std::memcpy(to, from, length);
}

void start_joining(uct_ep_h ep) {
    if (const ucs_status_t status = uct_ep_put_short(ep, nullptr, 0, 0, 0);
        status != UCS_ERR_NO_RESOURCE) {
        throw refused(status, "start joining");
    }
}

ucs_status_t send_short(uct_ep_h ep, const bytes& message, uint8_t id) {
    uint64_t header = 0;
    std::memcpy(&header, message.data(), sizeof header);
    return uct_ep_am_short(ep, id, header, message.data() + sizeof header,
                           message.size() - sizeof header);
}

ucs_status_t send_packed(uct_ep_h ep, const bytes& message) {
    const ssize_t result =
        uct_ep_am_bcopy(ep, rank::am_id, pack_bytes, const_cast<bytes*>(&message), 0);
    return result >= 0 ? UCS_OK : static_cast<ucs_status_t>(result);
}

bytes pattern(uint64_t seed, size_t length) {
    bytes content(length, '\0');
    for (size_t i = 0; i < length; ++i) {
        content[i] = static_cast<char>((seed >> (i % 8 * 8)) + i / 8 * 131);
    }
    return content;
}

} // namespace uct_test
