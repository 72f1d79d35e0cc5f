// SPDX-License-Identifier: BSD-3-Clause
// One uverbs command, as the handlers see it, and the handlers.
#pragma once

#include "sim/kernel/objects.h"

#include <cerrno>
#include <cstring>
#include <rdma/ib_user_verbs.h>
#include <span>

namespace mlx4sim {

// The generic structure comes first in both directions, and the driver's own follows it.
class command {
public:
    command(context& caller, bool is_extended, std::span<const uint8_t> in, std::span<uint8_t> out)
        : ctx(caller), extended(is_extended), in_(in), out_(out) {}

    // What the caller left out reads as zero, and what it has no room for is not written.
    template <class T>
    T take() {
        T value{};
        const size_t size = std::min(sizeof value, in_.size());
        memcpy(&value, in_.data(), size);
        in_ = in_.subspan(size);
        return value;
    }
    template <class T>
    void put(const T& value) {
        const size_t size = std::min(sizeof value, out_.size());
        std::copy_n(reinterpret_cast<const uint8_t*>(&value), size, out_.begin());
        out_ = out_.subspan(size);
    }

    // An extended command says where its generic parts end, whatever their version.
    void set_generic_sizes(size_t in, size_t out) {
        driver_in_ = in_.subspan(in);
        driver_out_ = out_.subspan(out);
        in_ = in_.first(in);
        out_ = out_.first(out);
    }
    template <class T>
    T take_driver_part() {
        in_ = extended ? driver_in_ : in_;
        return take<T>();
    }
    template <class T>
    void put_driver_part(const T& value) {
        out_ = extended ? driver_out_ : out_;
        put(value);
    }
    template <class T>
    uint32_t room_for() const {
        return static_cast<uint32_t>(std::min(sizeof(T), out_.size()));
    }

    // The caller's object with this handle, or null.
    template <class T, uint32_t n>
    T* lookup(table<T, n>& objects, uint32_t handle) const {
        T* object = objects.at(handle);
        return object != nullptr && object->ctx == &ctx ? object : nullptr;
    }

    adapter& card() const { return *ctx.card; }
    const settings& set() const { return ctx.card->host->set; }

    context& ctx;
    const bool extended;

private:
    std::span<const uint8_t> in_, driver_in_;
    std::span<uint8_t> out_, driver_out_;
};

// Each returns 0 or an errno value.
int get_context(command&);
int query_device(command&);
int query_port(command&);

int alloc_pd(command&);
int dealloc_pd(command&);
int reg_mr(command&);
int rereg_mr(command&);
int dereg_mr(command&);
int alloc_mw(command&);
int dealloc_mw(command&);

int create_comp_channel(command&);
int create_cq(command&);
int resize_cq(command&);
int destroy_cq(command&);

int create_srq(command&);
int create_xsrq(command&);
int modify_srq(command&);
int query_srq(command&);
int destroy_srq(command&);

int open_xrcd(command&);
int close_xrcd(command&);

int create_qp(command&);
int open_qp(command&);
int modify_qp(command&);
int query_qp(command&);
int destroy_qp(command&);

int attach_mcast(command&);
int detach_mcast(command&);
int create_flow(command&);
int destroy_flow(command&);

} // namespace mlx4sim
