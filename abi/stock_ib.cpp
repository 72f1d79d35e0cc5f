// SPDX-License-Identifier: BSD-3-Clause
// Checks what we assume of the "ib" component, and changes its tables.
#include "abi/stock_ib.h"

#include "abi/guard.h"
#include "abi/library.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <memory>

namespace mlx4::abi {
namespace {

[[noreturn]] void refuse_layout(const std::string& what) {
    throw status_error(UCS_ERR_UNSUPPORTED,
                       "this UCX's " + what + " is not that of UCX " UCT_VERNO_STRING);
}

// Whether it is safe to follow a pointer that was read from a structure whose layout is in doubt.
bool is_mapped(const void* pointer) noexcept {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    return address % alignof(void*) == 0 &&
           msync(reinterpret_cast<void*>(address - address % getpagesize()), 1, MS_ASYNC) == 0;
}

// The entry of a list with this name, or null.
template <class Entry>
Entry* find_named(ucs_list_link_t& head, std::string_view name) noexcept {
    for (ucs_list_link_t* link = head.next; link != &head; link = link->next) {
        if (Entry* entry = ucs_container_of(link, Entry, list); name == entry->name) {
            return entry;
        }
    }
    return nullptr;
}

} // namespace

stock_domain::stock_domain(uct_md_h handle)
    : raw_(reinterpret_cast<raw::ib_md*>(handle)),
      handle_event_(library(reinterpret_cast<void*>(raw_->super.ops->query))
                        .find<raw::ib_handle_async_event>("uct_ib_handle_async_event")) {
    if (handle_event_ == nullptr) {
        refuse_layout("handler of adapters' events");
    }
    if (!is_mapped(raw_->pd) || !is_mapped(raw_->dev.ibv_context) ||
        raw_->pd->context != raw_->dev.ibv_context) {
        refuse_layout("uct_ib_md_t");
    }
    check_keys();
}

// Checks stock's format of handles and keys by having it register a page, once in a process. An
// mlx4 region has one key for local and remote use, so both must show the same number.
void stock_domain::check_keys() const {
    static std::atomic<bool> are_checked{false};
    uct_md_attr_t attr;
    if (are_checked || uct_md_query(handle(), &attr) != UCS_OK) {
        return;
    }
    const auto unmap = [](void* page) { munmap(page, 1); };
    const std::unique_ptr<void, decltype(unmap)> page(
        mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    uct_mem_h memh = nullptr;
    if (page.get() == MAP_FAILED ||
        uct_md_mem_reg(handle(), page.get(), 1, UCT_MD_MEM_ACCESS_RMA | UCT_MD_MEM_FLAG_HIDE_ERRORS,
                       &memh) != UCS_OK) {
        return; // whoever registers next meets the same refusal, and explains it
    }
    uint64_t packed = 0;
    are_checked = attr.rkey_packed_size == sizeof packed &&
                  uct_md_mkey_pack(handle(), memh, &packed) == UCS_OK &&
                  static_cast<uint32_t>(packed) == static_cast<raw::ib_mem*>(memh)->lkey;
    uct_md_mem_dereg(handle(), memh);
    if (!are_checked) {
        refuse_layout("format of memory keys");
    }
}

bool stock_domain::has_gpudirect() const noexcept {
    uct_md_attr_t attr;
    return uct_md_query(handle(), &attr) == UCS_OK &&
           (attr.cap.reg_mem_types & ~UCS_BIT(UCS_MEMORY_TYPE_HOST)) != 0;
}

void stock_domain::stop_reading_events() noexcept {
    wants_events_ = ucs_async_remove_handler(raw_->dev.ibv_context->async_fd, 1) == UCS_OK;
}

void stock_domain::forward(const ibv_async_event& event) const noexcept {
    raw::ib_async_event theirs{event.event_type, {nullptr}};
    switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
        theirs.cookie = event.element.cq;
        break;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        theirs.cookie = event.element.srq;
        break;
    default:
        if (is_about_a_qp(event)) {
            theirs.qp_num = event.element.qp->qp_num;
        } else {
            theirs.port_num = event.element.port_num;
        }
    }
    if (wants_events_) {
        handle_event_(&raw_->dev, &theirs);
    }
}

bool is_about_a_qp(const ibv_async_event& event) noexcept {
    switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return true;
    default:
        return false;
    }
}

raw::component* find_stock_component() noexcept {
    return find_named<raw::component>(raw::components_list, "ib");
}

raw::tl* find_transport(raw::component& stock, std::string_view name) noexcept {
    return find_named<raw::tl>(stock.tl_list, name);
}

void add_transports(raw::component& stock, uct_component_h other,
                    std::span<raw::tl> copies) noexcept {
    ucs_list_link_t* link = &reinterpret_cast<raw::component*>(other)->tl_list;
    for (raw::tl& copy : copies) {
        link = link->prev;
        copy = *ucs_container_of(link, raw::tl, list);
        ucs_list_insert_after(&stock.tl_list, &copy.list);
    }
}

} // namespace mlx4::abi
