// SPDX-License-Identifier: BSD-3-Clause
// What ib_mthca adds to the generic commands.
#include "sim/kernel/mthca.h"

#include "sim/card/completion.h"
#include "sim/card/keys.h"
#include "sim/kernel/limits.h"

#include <bit>
#include <rdma/mthca-abi.h>

namespace mlx4sim::mthca {
namespace {

constexpr uint32_t record_size = 8;
constexpr uint32_t record_page_size = 4096;
constexpr uint32_t record_table_size = 256 * 1024;
constexpr uint32_t inline_header = 4;

// Finds the start of the region that a key names, if it holds `size` bytes from address 0.
bool find_buffer(const command& asked, uint32_t lkey, uint64_t size, uint64_t& address) {
    const key_handle* handle = kernel().keys.find(asked.card().id, index_of_key(lkey));
    if (handle == nullptr || handle->ctx != &asked.ctx) {
        return false;
    }
    const memory_key& region = *handle->key;
    address = region.address;
    return region.key == lkey && region.start == 0 && region.length >= size;
}

bool find_ring(const command& asked, uint32_t lkey, ring& wanted) {
    return find_buffer(asked, lkey, wanted.size(), wanted.address);
}

// Tavor has no records. On a mem-free card, `index` counts through a table of which `page` is part.
bool find_record(const command& asked, uint64_t page, uint32_t index, uint64_t& address) {
    if (asked.card().is_tavor()) {
        return true;
    }
    address = page + index * record_size % record_page_size;
    return page % record_page_size == 0 && index < record_table_size / record_size;
}

uint32_t slots_for(const command& asked, uint32_t wqes) {
    return asked.card().is_tavor() || wqes == 0 ? wqes : std::bit_ceil(wqes);
}

uint32_t stride_for(uint32_t wqe_size) {
    return std::max(chunk_size, std::bit_ceil(wqe_size));
}

uint32_t receive_stride_for(uint32_t segments) {
    return stride_for((1 + segments) * segment_size);
}

// The bytes that a WQE in such a slot has left for data, after its first `headers`.
uint32_t room_in(const ring& slots, uint32_t headers) {
    return std::min(slots.stride, limits::infinihost_wqe_size) - headers;
}

} // namespace

void describe_context(command& asked) {
    asked.put(
        mthca_alloc_ucontext_resp{qp_table_size, asked.card().is_tavor() ? 0 : record_table_size});
}

bool lay_out_cq(command& asked, uint32_t entries, cq_context& wanted) {
    const auto driver = asked.take_driver_part<mthca_create_cq>();
    wanted.buffer = {0, entries, cqe::size};
    return find_ring(asked, driver.lkey, wanted.buffer) &&
           find_record(asked, driver.set_db_page, driver.set_db_index, wanted.record) &&
           find_record(asked, driver.arm_db_page, driver.arm_db_index, wanted.arm_record);
}

bool lay_out_resized_cq(command& asked, ring& wanted) {
    return find_ring(asked, asked.take<mthca_resize_cq>().lkey, wanted);
}

bool lay_out_srq(command& asked, uint32_t max_wr, uint32_t max_sge, srq_context& wanted) {
    const auto driver = asked.take<mthca_create_srq>();
    wanted.page = asked.ctx.page;
    wanted.buffer = {0, slots_for(asked, max_wr + 1), receive_stride_for(max_sge)};
    return find_ring(asked, driver.lkey, wanted.buffer) &&
           find_record(asked, driver.db_page, driver.db_index, wanted.record);
}

bool lay_out_qp(command& asked, const ib_uverbs_ex_create_qp& in, driver_qp& draft,
                qp_context& wanted) {
    const auto driver = asked.take_driver_part<mthca_create_qp>();
    const limits::family& most = limits::infinihost;
    // The header, and then a datagram segment or a remote address.
    const uint32_t headers = (wanted.type == IBV_QPT_UD ? 4 : 2) * segment_size;
    if (std::max(in.max_send_wr, in.max_recv_wr) > most.qp_wrs ||
        std::max(in.max_send_sge, in.max_recv_sge) > most.sges ||
        in.max_inline_data > limits::infinihost_wqe_size - headers - inline_header) {
        return false;
    }
    // An atomic fits the smallest stride, so it needs no allowance.
    const uint32_t data =
        std::max(in.max_send_sge * segment_size, inline_header + in.max_inline_data);
    ring& sends = wanted.send_ring;
    ring& receives = wanted.receive_ring; // has its place even if the QP uses an SRQ
    sends = {0, slots_for(asked, in.max_send_wr), stride_for(headers + data)};
    receives = {0, slots_for(asked, in.max_recv_wr), receive_stride_for(in.max_recv_sge)};
    wanted.signal_all = draft.signal_all;
    draft.max_receive_sge = std::min(most.sges, room_in(receives, segment_size) / segment_size);
    draft.send_limits = {.wrs = sends.entries,
                         .sges = std::min(most.sges, room_in(sends, headers) / segment_size),
                         .inline_data = room_in(sends, headers) - inline_header};

    const uint64_t send_start = round_up(receives.size(), sends.stride);
    if (!find_buffer(asked, driver.lkey, send_start + sends.size(), receives.address)) {
        return false;
    }
    sends.address = receives.address + send_start;
    return find_record(asked, driver.sq_db_page, driver.sq_db_index, wanted.send_record) &&
           find_record(asked, driver.rq_db_page, driver.rq_db_index, wanted.receive_record);
}

} // namespace mlx4sim::mthca
