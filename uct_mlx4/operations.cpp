// SPDX-License-Identifier: BSD-3-Clause
// Fills the operation tables. This is where the data path is instantiated for each transport.
#include "uct_mlx4/operations.h"

#include "ep/reliable/atomics.h"
#include "ep/reliable/messages.h"
#include "ep/reliable/transfers.h"

namespace mlx4 {
namespace {

template <typename Iface>
Iface& iface_of(uct_iface_h handle) noexcept {
    return abi::base_iface::from<Iface>(handle);
}

template <wire_format Address>
ucs_status_t export_address(const Address& address, void* to) noexcept {
    std::memcpy(to, &address, wire_size<Address>);
    return UCS_OK;
}

template <typename Iface, typename Ep>
ucs_status_t create_endpoint(const uct_ep_params_t* params, uct_ep_h* created) noexcept {
    Iface& home = iface_of<Iface>(params->iface);
    return abi::at_c_boundary(home.name(), [&] {
        const async_guard guard(home.lock());
        home.activate(guard);
        *created = std::make_unique<Ep>(guard, home, *params).release();
        return UCS_OK;
    });
}

template <typename Iface, typename Ep>
uct_iface_ops_t common_operations() noexcept {
    uct_iface_ops_t ops = abi::make_iface_ops<Iface, Ep>();
    ops.iface_close = [](uct_iface_h iface) {
        abi::async_context lock = iface_of<Iface>(iface).lock();
        const async_guard held(lock);
        delete &iface_of<Iface>(iface);
    };
    ops.iface_query = [](uct_iface_h iface, uct_iface_attr_t* attr) {
        iface_of<Iface>(iface).query(*attr);
        return UCS_OK;
    };
    ops.iface_get_device_address = [](uct_iface_h, uct_device_addr_t* address) {
        return export_address(interface::device_address, address);
    };
    ops.iface_get_address = [](uct_iface_h iface, uct_iface_addr_t* address) {
        return export_address(iface_of<Iface>(iface).address(), address);
    };
    ops.iface_flush = [](uct_iface_h iface, unsigned flags, uct_completion_t* completion) {
        return iface_of<Iface>(iface).flush(flags, completion);
    };
    ops.iface_fence = [](uct_iface_h iface, unsigned) { return iface_of<Iface>(iface).fence(); };
    ops.iface_event_fd_get = [](uct_iface_h iface, int* fd) {
        return abi::at_c_boundary(iface_of<Iface>(iface).name(), [&] {
            *fd = iface_of<Iface>(iface).signal().descriptor();
            return UCS_OK;
        });
    };
    ops.iface_event_arm = [](uct_iface_h iface, unsigned events) {
        return iface_of<Iface>(iface).arm(events);
    };

    ops.ep_create = create_endpoint<Iface, Ep>;
    ops.ep_destroy = [](uct_ep_h ep) { Ep::from(ep).destroy(); };
    ops.ep_pending_add = [](uct_ep_h ep, uct_pending_req_t* request, unsigned flags) {
        return Ep::from(ep).pending_add(*request, flags);
    };
    ops.ep_pending_purge = [](uct_ep_h ep, uct_pending_purge_callback_t callback, void* arg) {
        Ep::from(ep).pending_purge(callback, arg);
    };
    ops.ep_flush = [](uct_ep_h ep, unsigned flags, uct_completion_t* completion) {
        return Ep::from(ep).flush(flags, completion);
    };
    ops.ep_fence = [](uct_ep_h ep, unsigned) {
        Ep::from(ep).fence();
        return UCS_OK;
    };
    ops.ep_check = [](uct_ep_h ep, unsigned flags, uct_completion_t* completion) {
        if (flags != 0 || completion != nullptr) {
            return Ep::from(ep).owner().refuse("uct_ep_check takes no flags and no completion");
        }
        return Ep::from(ep).check();
    };
    return ops;
}

template <typename Iface, typename Ep>
uct_iface_ops_t reliable_operations() noexcept {
    uct_iface_ops_t ops = common_operations<Iface, Ep>();
    ops.iface_progress = [](uct_iface_h iface) {
        return iface_of<Iface>(iface).template progress<Iface>();
    };
    ops.ep_am_short = operation::am_short<Ep>;
    ops.ep_am_short_iov = perform<operation::am_short_iov, Ep>;
    ops.ep_am_bcopy = perform<operation::am_bcopy, Ep>;
    ops.ep_am_zcopy = perform<operation::am_zcopy, Ep>;
    ops.ep_put_short = perform<operation::put_short, Ep>;
    ops.ep_put_bcopy = perform<operation::put_bcopy, Ep>;
    ops.ep_put_zcopy = perform<operation::put_zcopy, Ep>;
    ops.ep_get_bcopy = perform<operation::get_bcopy, Ep>;
    ops.ep_get_zcopy = perform<operation::get_zcopy, Ep>;

    using atomic32 = operation::atomic_entries<uint32_t, Ep>;
    using atomic64 = operation::atomic_entries<uint64_t, Ep>;
    ops.ep_atomic32_post = atomic32::post;
    ops.ep_atomic32_fetch = atomic32::fetch;
    ops.ep_atomic_cswap32 = atomic32::compare_swap;
    ops.ep_atomic64_post = atomic64::post;
    ops.ep_atomic64_fetch = atomic64::fetch;
    ops.ep_atomic_cswap64 = atomic64::compare_swap;
    return ops;
}

} // namespace

uct_iface_ops_t rc_operations() noexcept {
    uct_iface_ops_t ops = reliable_operations<rc_iface, rc_ep>();
    ops.ep_get_address = [](uct_ep_h ep, uct_ep_addr_t* address) {
        return export_address(rc_ep::from(ep).qp().address(), address);
    };
    return ops;
}

uct_iface_ops_t xrc_operations() noexcept {
    return reliable_operations<xrc_iface, xrc_ep>();
}

uct_iface_ops_t ud_operations() noexcept {
    uct_iface_ops_t ops = common_operations<ud_iface, ud_ep>();
    ops.iface_progress = [](uct_iface_h iface) { return iface_of<ud_iface>(iface).progress(); };
    ops.ep_check = [](uct_ep_h ep, unsigned flags, uct_completion_t* completion) {
        return flags == 0 ? ud_ep::from(ep).check(completion)
                          : ud_ep::from(ep).owner().refuse("uct_ep_check takes no flags");
    };
    ops.ep_am_short = ud_ep::am_short;
    ops.ep_am_short_iov = ud_ep::am_short_iov;
    ops.ep_am_bcopy = ud_ep::am_bcopy;
    ops.ep_am_zcopy = ud_ep::am_zcopy;
    return ops;
}

} // namespace mlx4
