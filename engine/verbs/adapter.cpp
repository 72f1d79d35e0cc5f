// SPDX-License-Identifier: BSD-3-Clause
// The verbs engine drives any adapter that speaks InfiniBand's transport, through its own library.
#include "engine/adapter.h"

namespace mlx4::engine {

const char* const name = "verbs";

// iWARP has neither datagrams nor immediate data.
bool can_drive(const ibv_device& adapter) {
    return adapter.transport_type == IBV_TRANSPORT_IB;
}

// Verbs promise no order within an RDMA write. Open MPI's openib relied on it for these two
// families, by default and for years.
features features_of(const ibv_device& adapter, const ibv_device_attr&) {
    const std::string driver = driver_of(adapter.ibdev_path);
    return {.lands_writes_in_order = driver == "mlx4_core" || driver == "ib_mthca"};
}

// Plain verbs have no say in that, so the adapter's library uses the heap.
int offer_queue_memory(ibv_context*, queue_memory) noexcept {
    return 0;
}

ibv_qp* new_qp(const qp_spec& spec, ibv_qp_init_attr_ex& attr) {
    return ibv_create_qp_ex(spec.pd->context, &attr);
}

int move_to_init(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
    return ibv_modify_qp(qp, attr, mask);
}

} // namespace mlx4::engine
