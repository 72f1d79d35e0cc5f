// SPDX-License-Identifier: BSD-3-Clause
// Keeps libibverbs from asking the real host: netlink, neighbours and limits.
#include "sim/fabric/network.h"
#include "sim/preload/device_file.h"
#include "sim/preload/hook.h"
#include "sim/preload/placement.h"

#include <cerrno>
#include <linux/netlink.h>
#include <sys/resource.h>
#include <sys/socket.h>

namespace mlx4sim {
namespace {

int report_memlock(int resource, rlimit* limit, int result) {
    if (const node* host = result == 0 && resource == RLIMIT_MEMLOCK ? current_node() : nullptr) {
        static_assert(unlimited == RLIM_INFINITY);
        limit->rlim_cur = limit->rlim_max = host->set.memlock;
    }
    return result;
}

// Open MPI loads libibverbs into a local scope, where RTLD_NEXT does not look.
template <auto hook>
auto in_libibverbs(const char* symbol) {
    void* library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void* address = dlsym(library != nullptr ? library : RTLD_NEXT, symbol);
    if (library != nullptr) {
        dlclose(library);
    }
    return reinterpret_cast<decltype(hook)>(address);
}

} // namespace

// With RDMA netlink, libibverbs would list the host's devices and ignore the tree.
MLX4SIM_HOOK(int, socket, (int domain, int type, int protocol)) {
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA && attach_fabric()) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    return MLX4SIM_NEXT(socket)(domain, type, protocol);
}

MLX4SIM_HOOK(int, getrlimit, (int resource, rlimit* limit)) {
    return report_memlock(resource, limit, MLX4SIM_NEXT(getrlimit)(resource, limit));
}

MLX4SIM_HOOK(int, getrlimit64, (int resource, rlimit* limit)) {
    return report_memlock(resource, limit, MLX4SIM_NEXT(getrlimit64)(resource, limit));
}

MLX4SIM_HOOK(int, ibv_resolve_eth_l2_from_gid,
             (ibv_context * verbs, ibv_ah_attr* attr, uint8_t* mac, uint16_t* vlan)) {
    constexpr uint16_t untagged = 0xffff;
    const context* ctx = context_behind(verbs->cmd_fd);
    if (ctx == nullptr && !attach_fabric()) {
        return in_libibverbs<hook_ibv_resolve_eth_l2_from_gid>("ibv_resolve_eth_l2_from_gid")(
            verbs, attr, mac, vlan);
    }
    path to{};
    to.global = true;
    to.sgid_index = attr->grh.sgid_index;
    std::copy_n(attr->grh.dgid.raw, to.dgid.size(), to.dgid.begin());
    int error = EINVAL;
    if (ctx != nullptr && attr->port_num >= 1 && attr->port_num <= ports_per_adapter) {
        const fabric_lock lock;
        error = resolve_ethernet(ctx->card->ports[attr->port_num - 1], to);
    }
    if (error != 0) {
        errno = error;
        return -error;
    }
    std::copy(to.mac.begin(), to.mac.end(), mac);
    if (vlan != nullptr) {
        *vlan = to.vlan != 0 ? to.vlan : untagged;
    }
    return 0;
}

// These read sysfs by a path that is the same on every node, so the context has to say which.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parenthesised lists
#define ON_NODE_OF_CONTEXT(result, symbol, parameters, arguments)                                  \
    MLX4SIM_HOOK(result, symbol, parameters) {                                                     \
        const on_node_of visit(context_behind(verbs->cmd_fd));                                     \
        return in_libibverbs<hook_##symbol>(#symbol) arguments;                                    \
    }
// NOLINTEND(bugprone-macro-parentheses)

ON_NODE_OF_CONTEXT(int, ibv_query_gid, (ibv_context * verbs, uint8_t port, int index, void* out),
                   (verbs, port, index, out))
ON_NODE_OF_CONTEXT(int, ibv_query_gid_type,
                   (ibv_context * verbs, uint8_t port, unsigned index, void* out),
                   (verbs, port, index, out))
ON_NODE_OF_CONTEXT(int, _ibv_query_gid_ex,
                   (ibv_context * verbs, uint32_t port, uint32_t index, void* out, uint32_t flags,
                    size_t size),
                   (verbs, port, index, out, flags, size))
ON_NODE_OF_CONTEXT(ssize_t, _ibv_query_gid_table,
                   (ibv_context * verbs, void* out, size_t entries, uint32_t flags, size_t size),
                   (verbs, out, entries, flags, size))
ON_NODE_OF_CONTEXT(int, ibv_query_pkey, (ibv_context * verbs, uint8_t port, int index, void* out),
                   (verbs, port, index, out))
ON_NODE_OF_CONTEXT(int, ibv_get_pkey_index, (ibv_context * verbs, uint8_t port, uint16_t pkey),
                   (verbs, port, pkey))

} // namespace mlx4sim
