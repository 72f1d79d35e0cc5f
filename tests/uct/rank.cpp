// SPDX-License-Identifier: BSD-3-Clause
// Opens a rank on an emulated node, and records what reaches it.
#include "tests/uct/rank.h"

#include "sim/mlx4sim.h"
#include "uct_mlx4/component.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

namespace uct_test {
namespace {

tools::node open_node(const std::string& transport, int number) {
    our_component();
    mlx4sim_set_node(number);
    const bool is_infinihost = access("/sys/class/infiniband/mthca0", F_OK) == 0;
    return {transport, is_infinihost ? "mthca0:1" : "mlx4_0:1"};
}

tools::node with_transport(tools::node home, const std::string& transport) {
    home.transport = transport;
    return home;
}

} // namespace

uct_component_h our_component() {
    static uct_component* const found = [] {
        mlx4::register_component();
        return tools::find_component("mlx4");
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

memory::memory(const tools::node& home, size_t size)
    : pages_(static_cast<char*>(
                 mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
             [size](char* pages) { munmap(pages, size); }),
      registration_(home, data(), size) {}

rank::rank(const std::string& transport, int node_number, const settings& chosen,
           ucs_async_mode_t mode, const uct_iface_params_t& params)
    : rank(transport, node_number, mode, params, scoped_settings(chosen)) {}

rank::rank(const std::string& transport, int node_number, ucs_async_mode_t mode,
           const uct_iface_params_t& params, const scoped_settings&)
    : worker_iface(open_node(transport, node_number), mode), node(node_number) {
    open_iface(params);
}

rank::rank(const std::string& transport, const rank& host, ucs_async_mode_t mode)
    : worker_iface(with_transport(host.home(), transport), mode), node(host.node) {
    open_iface({});
}

void rank::open_iface(uct_iface_params_t params) {
    params.field_mask |= UCT_IFACE_PARAM_FIELD_RX_HEADROOM | UCT_IFACE_PARAM_FIELD_ERR_HANDLER |
                         UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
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
    open(params);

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
    if ((attr.cap.flags & UCT_IFACE_FLAG_CB_SYNC) != 0) { // or it is left to stock's transports
        listen(am_id, handler, this);
    }
}

rank::~rank() {
    release_kept();
    close();
}

void rank::release_kept() {
    for (char* data : std::exchange(kept, {})) {
        uct_iface_release_desc(data - headroom);
    }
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
