// SPDX-License-Identifier: BSD-3-Clause
// Constructs and destroys libuct's part of an interface.
#include "abi/iface.h"

#include <bit>
#include <type_traits>

namespace mlx4::abi {
namespace {

const char* device_name_of(const uct_iface_params_t& params) {
    const uint64_t mode =
        if_given(params, UCT_IFACE_PARAM_FIELD_OPEN_MODE, &uct_iface_params_t::open_mode);
    if (!(mode & UCT_IFACE_OPEN_MODE_DEVICE)) {
        throw status_error(UCS_ERR_UNSUPPORTED, "only UCT_IFACE_OPEN_MODE_DEVICE is supported");
    }
    return params.mode.device.dev_name;
}

} // namespace

static_assert(std::is_standard_layout_v<base_iface>, "a uct_iface_h must point at a base_iface");

base_iface::base_iface(const uct_iface_ops_t& ops, const internal_ops& internal, uct_md_h domain,
                       uct_worker_h worker, const uct_iface_params_t& params,
                       const iface_config& config, const char* name)
    : raw_{} {
    int initialised_classes = 1;
    const ucs_status_t status = raw::base_iface_init(
        &raw_, &raw::base_iface_class, &initialised_classes, &ops, &internal, domain, worker,
        &params, &config,
        if_given(params, UCT_IFACE_PARAM_FIELD_STATS_ROOT, &uct_iface_params_t::stats_root), name);
    if (status != UCS_OK) {
        throw status_error(status);
    }
}

base_iface::~base_iface() {
    raw::progress_disable(handle(), UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    UCS_CLASS_CLEANUP_CALL(&raw::base_iface_class, &raw_);
}

ucs_log_level_t base_iface::failure_log_level(ucs_status_t handled,
                                              ucs_status_t status) const noexcept {
    if (handled != UCS_OK) {
        return UCS_LOG_LEVEL_ERROR;
    }
    const bool expected = status == UCS_ERR_ENDPOINT_TIMEOUT || status == UCS_ERR_CONNECTION_RESET;
    return expected ? raw_.config.failure_level : UCS_LOG_LEVEL_ERROR;
}

void base_iface::query_base(uct_iface_attr_t& attr) const noexcept {
    attr = {};
    attr.max_num_eps = raw_.config.max_num_eps;
    attr.dev_num_paths = 1;
}

iface_params::iface_params(const uct_iface_params_t& params)
    : device_name(device_name_of(params)),
      rx_headroom(
          if_given(params, UCT_IFACE_PARAM_FIELD_RX_HEADROOM, &uct_iface_params_t::rx_headroom)),
      async_event_cb(if_given(params, UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_CB,
                              &uct_iface_params_t::async_event_cb)),
      async_event_arg(if_given(params, UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_ARG,
                               &uct_iface_params_t::async_event_arg)) {}

rx_alignment am_alignment(const uct_iface_params_t& params, size_t buffer_size,
                          size_t default_offset, size_t payload_offset) {
    rx_alignment result{};
    const ucs_status_t status = raw::param_am_alignment(
        &params, buffer_size, default_offset, payload_offset, &result.alignment, &result.offset);
    if (status != UCS_OK) {
        throw status_error(status);
    }
    if (!std::has_single_bit(result.alignment)) {
        throw status_error(UCS_ERR_INVALID_PARAM, "am_alignment must be a power of two");
    }
    return result;
}

} // namespace mlx4::abi
