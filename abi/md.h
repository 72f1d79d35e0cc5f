// SPDX-License-Identifier: BSD-3-Clause
// The base of a memory domain, and its operation table for any UCX version.
#pragma once

#include "abi/guard.h"
#include "abi/raw_md.h"
#include "abi/slot.h"

#include <utility>

namespace mlx4::abi {

// Up to 1.15, UCP registers buffers on every use and counts on the memory domain's cache.
inline constexpr bool md_owns_rcache = MLX4_UCX_MINOR < 16;

// The attributes of a memory domain. It registers host memory, and any other kind that a domain
// which it has adopted does.
struct md_attr {
    uint64_t flags = 0; // UCT_MD_FLAG_*, but for invalidation
    bool can_invalidate = false;
    size_t rkey_packed_size = 0;
    ucs_linear_func_t reg_cost{};
    ucs_cpu_set_t local_cpus{};
};

using md_ops = raw::md_ops;

// A memory domain derives from this, is made by `new`, and is deleted when UCX closes it.
class md {
public:
    explicit md(const md_ops& table) noexcept : table_{table, this} {}
    md(const md&) = delete;
    md& operator=(const md&) = delete;

    uct_md_h handle() noexcept { return reinterpret_cast<uct_md_h>(face_); }

    // Takes over a domain that another component has opened: its handle becomes ours, and UCX's
    // calls on it come here. It is closed after this one.
    void adopt(uct_md_h other) noexcept {
        face_ = reinterpret_cast<raw::md*>(other);
        adopted_ops_ = std::exchange(face_->ops, &table_.ops);
    }
    // The operations that the adopted domain had, or null unless adopt() was called.
    const md_ops* adopted_ops() const noexcept { return adopted_ops_; }

    // The Md behind a handle, or null if the handle is of another kind of domain.
    template <class Md>
    static Md* find(uct_md_h handle) noexcept;

    template <class Md>
    static Md& from(uct_md_h handle) noexcept {
        const md_ops* ops = reinterpret_cast<raw::md*>(handle)->ops;
        return static_cast<Md&>(*reinterpret_cast<const owned_table*>(ops)->owner);
    }

protected:
    ~md() = default;

private:
    // An adopted handle has no room for a pointer to this object. So each domain has its own copy
    // of the operations, and the pointer follows that copy.
    struct owned_table {
        md_ops ops;
        md* owner;
    };

    owned_table table_;
    raw::md own_face_{&table_.ops, nullptr};
    raw::md* face_ = &own_face_;
    const md_ops* adopted_ops_ = nullptr;
};

namespace detail {

void export_md_attr(const md_attr& from, raw::md_attr& to) noexcept;
void copy_memory_types(const raw::md_attr& from, raw::md_attr& to) noexcept;

template <class Md>
struct md_slots {
    static Md& self(uct_md_h handle) { return md::from<Md>(handle); }

    static void close(uct_md_h handle) {
        const md_ops* adopted = self(handle).adopted_ops();
        delete &self(handle);
        if (adopted != nullptr) {
            reinterpret_cast<raw::md*>(handle)->ops = adopted;
            adopted->close(handle);
        }
    }

    static ucs_status_t query(uct_md_h handle, raw::md_attr* attr) {
        return at_c_boundary("mlx4: query memory domain", [&] {
            export_md_attr(self(handle).query(), *attr);
            const md_ops* adopted = self(handle).adopted_ops();
            if (raw::md_attr theirs{}; adopted && adopted->query(handle, &theirs) == UCS_OK) {
                copy_memory_types(theirs, *attr);
            }
            return UCS_OK;
        });
    }

#if MLX4_UCX_MINOR >= 14
    static ucs_status_t mem_reg(uct_md_h handle, void* address, size_t length,
                                const raw::mem_reg_params* params, uct_mem_h* memh) {
        const unsigned flags = if_given(*params, params->has_flags, &raw::mem_reg_params::flags);
#else
    static ucs_status_t mem_reg(uct_md_h handle, void* address, size_t length, unsigned flags,
                                uct_mem_h* memh) {
#endif
        return at_c_boundary("mlx4: register memory",
                             [&] { return self(handle).mem_reg(address, length, flags, memh); });
    }

    static ucs_status_t mem_dereg(uct_md_h handle, const raw::mem_dereg_params* params) {
        using p = raw::mem_dereg_params;
        uct_mem_h memh = if_given(*params, p::has_memh, &p::memh);
        const bool invalidate = (if_given(*params, p::has_flags, &p::flags) & p::invalidate) != 0;
        uct_completion_t* done = invalidate ? if_given(*params, p::has_comp, &p::comp) : nullptr;
        if (memh == nullptr || (invalidate && done == nullptr)) {
            return UCS_ERR_INVALID_PARAM;
        }
        return at_c_boundary("mlx4: deregister memory",
                             [&] { return self(handle).mem_dereg(memh, done); });
    }

    static ucs_status_t mkey_pack(uct_md_h handle, uct_mem_h memh,
#if MLX4_UCX_MINOR >= 16
                                  void* /*address*/, size_t /*length*/,
#endif
                                  const raw::mkey_pack_params* params, void* buffer) {
        if (if_given(*params, params->has_flags, &raw::mkey_pack_params::flags) &
            raw::mkey_pack_export) {
            return UCS_ERR_UNSUPPORTED;
        }
        return at_c_boundary("mlx4: pack key",
                             [&] { return self(handle).mkey_pack(memh, buffer); });
    }
};

} // namespace detail

template <class Md>
Md* md::find(uct_md_h handle) noexcept {
    const bool is_one =
        reinterpret_cast<raw::md*>(handle)->ops->close == detail::md_slots<Md>::close;
    return is_one ? &from<Md>(handle) : nullptr;
}

// The table that calls these members of Md, any of which may throw:
//   md_attr query();
//   ucs_status_t mem_reg(void* address, size_t length, unsigned flags, uct_mem_h*);
//   ucs_status_t mem_dereg(uct_mem_h, uct_completion_t* invalidated);
//   ucs_status_t mkey_pack(uct_mem_h, void* buffer);
// `invalidated` is null unless the key must be revoked: then complete() it once no peer can use
// the key. Without md_owns_rcache, that must happen before mem_dereg returns.
template <class Md>
const md_ops& make_md_ops() {
    static constexpr md_ops table = [] {
        using slots = detail::md_slots<Md>;
        auto ops = unsupported_ops<md_ops>();
        ops.close = slots::close;
        ops.query = slots::query;
        ops.mem_reg = slots::mem_reg;
        ops.mem_dereg = slots::mem_dereg;
        ops.mkey_pack = slots::mkey_pack;
        // The only advice is "will be needed", and a registered page is resident already.
        ops.mem_advise = [](uct_md_h, uct_mem_h, void*, size_t, unsigned) { return UCS_OK; };
        return ops;
    }();
    return table;
}

} // namespace mlx4::abi
