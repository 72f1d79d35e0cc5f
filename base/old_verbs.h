// SPDX-License-Identifier: BSD-3-Clause
// Stands in for the calls of libibverbs that an old rdma-core lacks. configure says which they are.
#pragma once

#include <infiniband/verbs.h>

#ifdef MLX4_LACKS_IBV_QUERY_GID_EX // it came with rdma-core 32

#include "base/files.h"

#include <net/if.h>

#include <cerrno>

enum ibv_gid_type { IBV_GID_TYPE_IB, IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2 };

struct ibv_gid_entry {
    ibv_gid gid;
    uint32_t gid_index;
    uint32_t port_num;
    uint32_t gid_type;
    uint32_t ndev_ifindex;
};

// Reads sysfs, as the real call does on a kernel that has no command for it. Returns 0, ENODATA for
// an empty entry, or EINVAL beyond the end of the table.
inline int ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index,
                            ibv_gid_entry* entry, uint32_t /*flags*/) {
    ibv_port_attr attr{};
    *entry = {{}, index, port, IBV_GID_TYPE_IB, 0};
    if (ibv_query_port(context, port, &attr) != 0 || static_cast<int>(index) >= attr.gid_tbl_len ||
        ibv_query_gid(context, port, static_cast<int>(index), &entry->gid) != 0) {
        return EINVAL;
    }
    if (entry->gid.global.subnet_prefix == 0 && entry->gid.global.interface_id == 0) {
        return ENODATA;
    }
    if (attr.link_layer == IBV_LINK_LAYER_ETHERNET) {
        const auto attribute = [&](const std::string& name) {
            return mlx4::read_line(std::string(context->device->ibdev_path) + "/ports/" +
                                   std::to_string(port) + "/gid_attrs/" + name + '/' +
                                   std::to_string(index));
        };
        entry->gid_type =
            attribute("types") == "RoCE v2" ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
        entry->ndev_ifindex = if_nametoindex(attribute("ndevs").c_str());
    }
    return 0;
}

#endif

#ifdef MLX4_LACKS_IBV_IS_FORK_INITIALIZED // it came with rdma-core 35

enum ibv_fork_status { IBV_FORK_DISABLED };

// This is asked only after ibv_fork_init() has failed. An old library cannot tell whether the
// kernel makes that call needless, so the answer is the careful one.
inline ibv_fork_status ibv_is_fork_initialized() {
    return IBV_FORK_DISABLED;
}

#endif
