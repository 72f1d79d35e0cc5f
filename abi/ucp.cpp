// SPDX-License-Identifier: BSD-3-Clause
// Finds what we need in libucp, and stands in front of its handler of software atomics.
#include "abi/ucp.h"

#include "abi/config.h"
#include "abi/library.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <sstream>

namespace mlx4::abi {
namespace {

atomic_server our_server = nullptr;
uct_am_callback_t ucp_handler = nullptr;
thread_local bool is_serving_safely = false;

// A worker that has device atomics logs an error for each software atomic, since the CPU and the
// adapter could race. This filter drops that line for a request that cannot race.
ucs_log_func_rc_t drop_false_alarm(const char*, unsigned, const char*, ucs_log_level_t,
                                   const ucs_log_component_config_t*, const char* pattern,
                                   va_list) {
    return is_serving_safely &&
                   std::string_view(pattern).starts_with("Unsupported: got software atomic")
               ? UCS_LOG_FUNC_RC_STOP
               : UCS_LOG_FUNC_RC_CONTINUE;
}

// An operand, or a copy of the target word, of either width.
union word {
    uint64_t whole;
    uint32_t half;

    word(const void* from, unsigned bytes) noexcept : whole(0) { std::memcpy(this, from, bytes); }
    word(uint64_t value, unsigned bytes) noexcept : whole(value) {
        if (bytes == sizeof half) {
            half = value;
        }
    }
    uint64_t value(unsigned bytes) const noexcept { return bytes == sizeof half ? half : whole; }
};

// Takes the place of UCP's handler. If our server has run the atomic in the adapter, UCP's handler
// then runs it again on a copy of the word's previous value, and so sends the right reply.
ucs_status_t handle_software_atomic(void* worker, void* data, size_t length, unsigned flags) {
    struct [[gnu::packed]] {
        raw::ucp_atomic_req_hdr header;
        char operands[2 * sizeof(uint64_t)];
    } request{};
    std::memcpy(&request, data, std::min(length, sizeof request));
    const unsigned bytes = request.header.length;
    const unsigned before_value = request.header.opcode == UCT_ATOMIC_OP_CSWAP ? bytes : 0;
    if ((bytes != sizeof(uint32_t) && bytes != sizeof(uint64_t)) ||
        length != sizeof request.header + before_value + bytes) {
        return ucp_handler(worker, data, length, flags);
    }
    const atomic_verdict verdict =
        our_server(worker, {.operation = request.header.opcode,
                            .bytes = bytes,
                            .address = request.header.address,
                            .value = word(request.operands + before_value, bytes).value(bytes),
                            .compare = word(request.operands, bytes).value(bytes)});
    word stand_in(verdict.previous.value_or(0), bytes);
    if (verdict.previous) {
        request.header.address = reinterpret_cast<uintptr_t>(&stand_in);
    }
    is_serving_safely = !verdict.races_the_adapter;
    const ucs_status_t status = ucp_handler(worker, &request, length, 0);
    is_serving_safely = false;
    return status;
}

// Either of these two settings may turn UCP's strong fence off.
bool has_strong_fence() noexcept {
    try {
        return ucp_fence_can_flush && !read_variable("FENCE_MODE") &&
               !read_variable("PROTO_ENABLE");
    } catch (const std::bad_alloc&) {
        return false;
    }
}

// Whether libucp's calls of its own function `name` reach our loader's function of that name.
bool is_replaced(const library& libucp, const char* name) noexcept {
    void* const first = dlsym(RTLD_DEFAULT, name);
    return libucp.lets_others_replace(name) && first != nullptr &&
           first != libucp.find<void>(name) &&
           library(first).find<void>("ucs_module_global_init") != nullptr;
}

} // namespace

// UCP makes its worker the argument of each interface's error handler.
std::optional<ucp_worker> ucp_worker::behind(const uct_iface_params_t& params,
                                             const async_context& lock) noexcept {
    constexpr uint64_t both =
        UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
    if ((params.field_mask & both) != both) {
        return std::nullopt;
    }
    const library libucp(reinterpret_cast<void*>(params.err_handler));
    ucp_worker worker;
    worker.handle_ = params.err_handler_arg;
    worker.flush_ = libucp.find<ucs_status_t(void*)>("ucp_worker_flush");
    worker.start_flush_ = libucp.find<void*(void*, const void*)>("ucp_worker_flush_nbx");
    worker.progress_ = libucp.find<unsigned(void*)>("ucp_worker_progress");
    worker.request_status_ = libucp.find<ucs_status_t(void*)>("ucp_request_check_status");
    worker.free_request_ = libucp.find<void(void*)>("ucp_request_free");
    worker.print_info_ = libucp.find<void(void*, FILE*)>("ucp_worker_print_info");
    if (worker.flush_ == nullptr || worker.print_info_ == nullptr) {
        return std::nullopt;
    }
    auto* const* handlers = libucp.find<raw::ucp_am_handler*>("ucp_am_handlers");
    worker.atomic_handler_ = handlers != nullptr ? handlers[raw::ucp_am_id_atomic_req] : nullptr;
    const uct_am_callback_t handler = worker.atomic_handler_ != nullptr
                                          ? std::atomic_ref(worker.atomic_handler_->cb).load()
                                          : nullptr;
    worker.is_known_ =
        handler != nullptr &&
        (handler == handle_software_atomic ||
         reinterpret_cast<void*>(handler) == libucp.find<void>("ucp_atomic_req_handler")) &&
        static_cast<void*>(&static_cast<raw::ucp_worker*>(worker.handle_)->async) == lock.handle();
    worker.fences_by_flushing_ = has_strong_fence();
    // From 1.19 UCP can drop a lane from an endpoint, but only with the strong fence.
    worker.survives_one_sided_lanes_ = is_replaced(libucp, "ucp_wireup_msg_prepare") ||
                                       (MLX4_UCX_MINOR >= 19 && worker.fences_by_flushing_);
    return worker;
}

// UCP tells its choice only in ucp_worker_print_info(), on a line such as "# atomics:
// 0:rc_mlx4/mlx4_0:1, 1:xrc_mlx4/mlx4_0:1".
std::vector<ucp_worker::resource> ucp_worker::atomic_resources() const {
    char* text = nullptr;
    size_t size = 0;
    FILE* const stream = open_memstream(&text, &size);
    if (stream == nullptr) {
        throw std::bad_alloc();
    }
    print_info_(handle_, stream);
    std::fclose(stream);
    const std::unique_ptr<char, decltype(&std::free)> owner(text, std::free);

    constexpr std::string_view title = " atomics:";
    std::vector<resource> found;
    if (const char* line = std::strstr(text, title.data())) {
        std::istringstream items(std::string(line + title.size(), std::strchr(line, '\n')));
        for (resource item; items >> item.index && std::getline(items.ignore(), item.name, ',');) {
            found.push_back(item);
        }
    }
    return found;
}

void* ucp_worker::start_flush() const noexcept {
    static constexpr std::array<uint64_t, 32> plain{}; // a ucp_request_param_t with no field set
    return start_flush_(handle_, &plain);
}

void ucp_worker::finish(void* request) const noexcept {
    if (UCS_PTR_IS_PTR(request)) {
        while (request_status_(request) == UCS_INPROGRESS) {
            progress_(handle_);
        }
        free_request_(request);
    }
}

void ucp_worker::route_software_atomics(atomic_server server) const noexcept {
    static std::once_flag once;
    std::call_once(once, [&] {
        our_server = server;
        ucp_handler = atomic_handler_->cb;
        std::atomic_ref(atomic_handler_->cb) = handle_software_atomic;
    });
}

// UCX's log handlers form a stack. If the application has pushed one, add none: it would later pop
// ours in place of its own.
void filter_ucp_log() noexcept {
    if (ucs_log_num_handlers() <= 1) {
        ucs_log_push_handler(drop_false_alarm);
    }
}

void* worker_of_wireup_request(void* ep, uint8_t type) noexcept {
    return type == raw::ucp_wireup_msg_request ? static_cast<raw::ucp_ep*>(ep)->worker : nullptr;
}

const void* with_resource(const void* bitmap, unsigned index, uint64_t* scratch) noexcept {
    constexpr unsigned bits_per_word = 64;
    std::memcpy(scratch, bitmap, sizeof(raw::ucp_tl_bitmap));
    scratch[index / bits_per_word] |= UCS_BIT(index % bits_per_word);
    return scratch;
}

} // namespace mlx4::abi
