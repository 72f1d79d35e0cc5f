// SPDX-License-Identifier: BSD-3-Clause
// Reads and verifies libmlx4's private fields.
#include "engine/native/hidden.h"

#include "engine/error.h"

#include <unistd.h>

#include <algorithm>

namespace mlx4::engine {
namespace {

struct context_tail {
    void* uar;
    off_t uar_mmap_offset;
    std::byte* blueflame_page;
    int blueflame_half_bytes;
};

struct ah_tail {
    address_vector av;
    uint16_t vlan; // in host order
    std::array<uint8_t, 6> mac;
};

template <typename Tail, typename Public>
Tail read_behind(const Public* object) noexcept {
    Tail tail;
    std::memcpy(&tail, object + 1, sizeof tail);
    return tail;
}

bool describes(const address_vector& av, const ibv_ah_attr& path, bool ethernet) noexcept {
    constexpr uint32_t port_mask = 3;
    const bool global = (av.grh_path_bits & address_vector::grh_present) != 0;
    return ((av.port_pd.host() >> address_vector::port_shift) & port_mask) == path.port_num &&
           (ethernet || av.dlid.host() == path.dlid) && global == (path.is_global != 0) &&
           (!global || std::ranges::equal(av.dgid, path.grh.dgid.raw));
}

} // namespace

std::optional<libmlx4_blueflame> find_libmlx4_blueflame(const completion_queue& cq) {
    const auto tail = read_behind<context_tail>(cq.get()->context);
    const auto page = reinterpret_cast<uintptr_t>(tail.blueflame_page);
    if (tail.uar != cq.layout().cq_uar || tail.uar_mmap_offset != 0 ||
        page % sysconf(_SC_PAGESIZE) != 0) {
        return std::nullopt;
    }
    return libmlx4_blueflame{tail.blueflame_page, static_cast<unsigned>(tail.blueflame_half_bytes)};
}

datagram_seg make_datagram_seg(ibv_pd* pd, const ibv_ah_attr& path, uint32_t qpn, uint32_t qkey) {
    const bool ethernet = path.is_global != 0 && path.dlid == 0; // RoCE has no LIDs
    const ah_ptr ah = create_ah(pd, path);
    const auto tail = read_behind<ah_tail>(ah.get());
    if (!describes(tail.av, path, ethernet)) {
        fail(ENOTSUP, "this libmlx4 keeps its address vectors in an unknown layout; use the one "
                      "from rdma-core 44 or later");
    }
    // libmlx4 leaves junk in the fields that the path does not use.
    const bool tagged = (tail.av.port_pd.host() & address_vector::vlan_present) != 0;
    return {.av = tail.av,
            .qpn = be32(qpn),
            .qkey = be32(qkey),
            .vlan = be16(tagged ? tail.vlan : 0),
            .mac = ethernet ? tail.mac : decltype(tail.mac){}};
}

} // namespace mlx4::engine
