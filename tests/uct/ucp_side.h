// SPDX-License-Identifier: BSD-3-Clause
// A UCP worker for the test programs, which end at the first thing that goes wrong.
#pragma once

#include <ucp/api/ucp.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

namespace ucp_test {

inline constexpr ucp_request_param_t plain{};

inline void check(bool holds, const char* what) {
    if (!holds) {
        std::fprintf(stderr, "failed to %s\n", what);
        std::_Exit(EXIT_FAILURE);
    }
}

inline ucp_context_h open_context(uint64_t features) {
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.features = features;
    params.mt_workers_shared = 1;
    ucp_context_h context = nullptr;
    check(ucp_init(&params, nullptr, &context) == UCS_OK, "start UCP");
    return context;
}

// Registered memory, and its key as a peer unpacks it.
struct region {
    ucp_mem_h handle = nullptr;
    std::string key;
};

inline region register_memory(ucp_context_h context, void* address, size_t bytes) {
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params.address = address;
    params.length = bytes;
    region made;
    void* key = nullptr;
    size_t length = 0;
    check(ucp_mem_map(context, &params, &made.handle) == UCS_OK &&
              ucp_rkey_pack(context, made.handle, &key, &length) == UCS_OK,
          "register memory");
    made.key.assign(static_cast<char*>(key), length);
    ucp_rkey_buffer_release(key);
    return made;
}

// Adds 1 to a remote word of so many `bytes`, and fetches it unless `old` is null.
inline ucs_status_ptr_t add_one(ucp_ep_h ep, const void* remote, ucp_rkey_h key, size_t bytes,
                                void* old) {
    static constexpr uint64_t one = 1;
    static constexpr uint32_t one32 = 1;
    ucp_request_param_t how{};
    how.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
    how.op_attr_mask |= old != nullptr ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0;
    how.datatype = ucp_dt_make_contig(bytes);
    how.reply_buffer = old;
    const void* operand = bytes == sizeof one32 ? static_cast<const void*>(&one32) : &one;
    return ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, operand, 1, reinterpret_cast<uintptr_t>(remote),
                             key, &how);
}

struct side {
    side(ucp_context_h context, bool waits_asleep, const ucp_worker_params_t& params = {})
        : sleeps(waits_asleep) {
        check(ucp_worker_create(context, &params, &worker) == UCS_OK, "create a worker");
    }

    std::string address() const {
        ucp_address_t* packed = nullptr;
        size_t length = 0;
        check(ucp_worker_get_address(worker, &packed, &length) == UCS_OK, "get an address");
        std::string copy(reinterpret_cast<char*>(packed), length);
        ucp_worker_release_address(worker, packed);
        return copy;
    }

    ucs_status_t await(ucs_status_ptr_t request) {
        if (!UCS_PTR_IS_PTR(request)) {
            return UCS_PTR_STATUS(request);
        }
        while (ucp_request_check_status(request) == UCS_INPROGRESS) {
            if (ucp_worker_progress(worker) == 0 &&
                ucp_request_check_status(request) == UCS_INPROGRESS) {
                ++waits;
                sleeps ? check(ucp_worker_wait(worker) == UCS_OK, "wait")
                       : std::this_thread::yield();
            }
        }
        const ucs_status_t status = ucp_request_check_status(request);
        ucp_request_free(request);
        return status;
    }

    void finish(ucs_status_ptr_t request) {
        check(await(request) == UCS_OK, "finish an operation");
    }

    void progress_until(auto&& is_done) const {
        while (!is_done()) {
            ucp_worker_progress(worker);
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
    }

    bool sleeps;
    ucp_worker_h worker = nullptr;
    std::atomic<unsigned> waits{0};
};

} // namespace ucp_test
