// SPDX-License-Identifier: BSD-3-Clause
// Translates an ibv_wc.
#include "engine/verbs/completion.h"

#include "engine/error.h"

namespace mlx4::engine {

completion::completion(const ibv_wc& polled) noexcept
    : id_(static_cast<uint32_t>(polled.wr_id)), qpn_(polled.qp_num), length_(polled.byte_len),
      immediate_(be32::from_raw(polled.imm_data)), vendor_error_(polled.vendor_err),
      status_(polled.status),
      kind_((polled.wr_id & send_side) != 0              ? kind::send
            : is_error() || polled.opcode != IBV_WC_RECV ? kind::other_receive
            : (polled.wc_flags & IBV_WC_WITH_IMM) != 0   ? kind::message
                                                         : kind::datagram) {}

syndrome completion::cause() const noexcept {
    using enum syndrome;
    constexpr std::pair<ibv_wc_status, syndrome> causes[] = {
        {IBV_WC_LOC_LEN_ERR, local_length},
        {IBV_WC_LOC_PROT_ERR, local_protection},
        {IBV_WC_WR_FLUSH_ERR, flushed},
        {IBV_WC_BAD_RESP_ERR, bad_response},
        {IBV_WC_LOC_ACCESS_ERR, local_access},
        {IBV_WC_REM_INV_REQ_ERR, remote_invalid_request},
        {IBV_WC_REM_ACCESS_ERR, remote_access},
        {IBV_WC_REM_OP_ERR, remote_operation},
        {IBV_WC_RETRY_EXC_ERR, retries_exhausted},
        {IBV_WC_RNR_RETRY_EXC_ERR, rnr_retries_exhausted},
        {IBV_WC_REM_ABORT_ERR, remote_abort}};
    for (const auto& [status, meaning] : causes) {
        if (status == status_) {
            return meaning;
        }
    }
    return local_operation;
}

std::string describe(completion entry) {
    std::string text = format("%s on QP 0x%x, WQE %u", entry.is_send() ? "send" : "receive",
                              entry.qpn(), entry.id_);
    if (entry.is_error()) {
        text += format(": %s (status %u, vendor 0x%02x)", name_of(entry.cause()), entry.status_,
                       entry.vendor_error_);
    }
    return text;
}

} // namespace mlx4::engine
