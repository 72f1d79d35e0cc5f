// SPDX-License-Identifier: BSD-3-Clause
// Finds out whether a RoCE peer answers by making an address handle, which resolves its address.
#include "md/neighbours.h"

#include "engine/engine.h"

namespace mlx4 {

bool can_resolve(ibv_pd* pd, ibv_ah_attr path) noexcept {
    return engine::ah_ptr(ibv_create_ah(pd, &path)) != nullptr;
}

// A silent peer is asked again after a while, so that a server finds it once its link is back.
bool neighbours::answers(ibv_pd* pd, const ibv_ah_attr& path) noexcept {
    constexpr std::chrono::minutes silence_is_believed{1};
    const std::lock_guard guard(lock_);
    try {
        answer& known =
            known_[{path.port_num, path.grh.sgid_index, std::to_array(path.grh.dgid.raw)}];
        if (!known.has_answered && clock::now() > known.valid_until) {
            known = {can_resolve(pd, path), clock::now() + silence_is_believed};
        }
        return known.has_answered;
    } catch (const std::bad_alloc&) {
        return can_resolve(pd, path);
    }
}

} // namespace mlx4
