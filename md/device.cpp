// SPDX-License-Identifier: BSD-3-Clause
// Finds and opens adapters, and explains what they refuse.
#include "md/device.h"

#include "engine/error.h"

#include <sys/mman.h>

#include <functional>

namespace mlx4 {
namespace {

// The memory that libmlx4 has taken for the queue that this thread is creating. It goes into the
// message if the kernel refuses to pin it.
thread_local size_t last_queue_bytes = 0;

constexpr size_t usual_entry_bytes = 64; // of a CQ or a receive queue
constexpr size_t usual_request_bytes = 256;

// Our QPs that need no qp_context get this one, since a null context marks an event as stock's.
last_wqe_watch unwatched;

// Calls `visit` with each adapter that the engine drives, which can be opened only meanwhile.
void for_each_adapter(const std::function<void(ibv_device&)>& visit) {
    const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> list(
        ibv_get_device_list(nullptr), ibv_free_device_list);
    for (ibv_device** each = list.get(); each != nullptr && *each != nullptr; ++each) {
        if (engine::can_drive(**each)) {
            visit(**each);
        }
    }
}

std::string explain_open_failure(int code, const ibv_device& adapter) {
    switch (code) {
    case ENOMEM:
        return "it has no context left, for each takes one of a few hundred doorbell pages; run "
               "fewer processes on this node, or look for ones that an earlier job left behind";
    case EIO:
    case ENODEV:
    case ENXIO:
        return "it has failed or been removed; see the kernel's log";
    case EMFILE:
        return "raise 'ulimit -n'";
    case EACCES:
    case EPERM:
        return format("check the rights on /dev/infiniband/%s", adapter.dev_name);
    case ENOENT:
        return format("/dev/infiniband/%s is missing; a container must be given it",
                      adapter.dev_name);
    default:
        return "the kernel refused; see its log";
    }
}

engine::context_ptr open_context(const char* name) {
    engine::context_ptr context;
    for_each_adapter([&](ibv_device& adapter) {
        if (std::strcmp(adapter.name, name) != 0) {
            return;
        }
        context.reset(ibv_open_device(&adapter));
        if (const int code = errno; !context) {
            fail(code, "cannot open the adapter: %s: %s", std::strerror(code),
                 explain_open_failure(code, adapter).c_str());
        }
    });
    if (!context) {
        fail(ENODEV, "there is no adapter of that name for the %s engine", engine::name);
    }
    return context;
}

engine::pd_ptr allocate_pd(ibv_context* context) {
    engine::pd_ptr pd(ibv_alloc_pd(context));
    if (!pd) {
        fail_to("allocate a protection domain", errno);
    }
    return pd;
}

bool is_out_of_memory(int code) noexcept {
    return code == ENOMEM || code == EPERM; // the second, if no locked memory is allowed at all
}

// Returns the queue that `create` makes. If the kernel is out of memory for it, throws with the
// cause: the limit on locked memory if that was met, and `otherwise` if not. `likely_bytes` stands
// in for the queue's size if its memory has not come from us.
template <typename Create>
auto explaining_shortage(const std::string& otherwise, size_t likely_bytes, Create&& create) {
    last_queue_bytes = 0;
    try {
        return create();
    } catch (const error& refused) {
        if (!is_out_of_memory(refused.code().value())) {
            throw;
        }
        fail(ENOMEM, "%s: %s", refused.what(),
             explain_pin_failure(last_queue_bytes > 0 ? last_queue_bytes : likely_bytes, otherwise)
                 .c_str());
    }
}

} // namespace

bool is_only_rdma_device() noexcept {
    int count = 0;
    if (ibv_device** list = ibv_get_device_list(&count)) {
        ibv_free_device_list(list);
    }
    return count == 1;
}

std::vector<std::string> driven_adapters() {
    std::vector<std::string> names;
    for_each_adapter([&](const ibv_device& adapter) { names.emplace_back(adapter.name); });
    return names;
}

void* device::queue_allocator::allocate(size_t bytes, void* self) noexcept {
    auto& allocator = *static_cast<queue_allocator*>(self);
    bytes = round_to_pages(bytes);
    last_queue_bytes += bytes;
    void* queue = allocator.place.map_pages(bytes);
    if (queue == nullptr) {
        return nullptr;
    }
    try {
        const std::lock_guard guard(allocator.lock);
        allocator.queues.emplace(queue, bytes);
        return queue;
    } catch (const std::bad_alloc&) {
        munmap(queue, bytes);
        errno = ENOMEM;
        return nullptr;
    }
}

void device::queue_allocator::release(void* queue, void* self) noexcept {
    auto& allocator = *static_cast<queue_allocator*>(self);
    const int cause = errno; // libmlx4 frees the memory after a refused command, and returns errno
    const std::lock_guard guard(allocator.lock);
    if (const auto entry = allocator.queues.extract(queue)) {
        munmap(queue, entry.mapped().size());
    }
    errno = cause;
}

device::queue_allocator::queue_allocator(ibv_context* served)
    : context(served), place(served->device) {
    if (int err = engine::offer_queue_memory(context, {allocate, release, this})) {
        fail_to("give libmlx4 an allocator", err);
    }
}

device::queue_allocator::~queue_allocator() {
    engine::offer_queue_memory(context, {});
}

device::device(const char* name, bool use_blueflame)
    : own_context_(open_context(name)), own_pd_(allocate_pd(own_context_.get())),
      pd_(own_pd_.get()), queue_memory_(context()), may_use_blueflame_(use_blueflame) {
    start(nullptr);
}

device::device(const abi::stock_domain& stock, bool use_blueflame)
    : pd_(stock.pd()), queue_memory_(context()), may_use_blueflame_(use_blueflame) {
    start(&stock);
}

// Takes over the adapter's events last, so that stock still reads them if an earlier step throws.
void device::start(const abi::stock_domain* stock) {
    if (int err = ibv_query_device(context(), &limits_)) {
        fail_to("query the adapter", err);
    }
    features_ = engine::features_of(*context()->device, limits_);
    events_.emplace(context(), stock);
}

device::port_facts& device::current_facts(const std::lock_guard<std::mutex>&) const {
    if (const unsigned events = events_->port_events(); events != facts_.events) {
        facts_ = {.events = events, .ports = {}, .gids = {}};
    }
    return facts_;
}

ibv_port_attr device::query_port(uint8_t port) const {
    const std::lock_guard guard(facts_lock_);
    auto& known = current_facts(guard).ports;
    if (const auto found = known.find(port); found != known.end()) {
        return found->second;
    }
    ibv_port_attr attr{};
    if (int err = ibv_query_port(context(), port, &attr)) {
        fail(err, "cannot query port %d: %s", port, std::strerror(err));
    }
    return known[port] = attr;
}

int device::query_gid(uint8_t port, unsigned index, ibv_gid_entry& entry) const {
    const std::lock_guard guard(facts_lock_);
    auto& known = current_facts(guard).gids;
    if (const auto found = known.find({port, index}); found != known.end()) {
        entry = found->second;
        return 0;
    }
    const int refusal = ibv_query_gid_ex(context(), port, index, &entry, 0);
    if (refusal == 0) {
        known[{port, index}] = entry;
    }
    return refusal;
}

engine::blueflame device::borrow_blueflame() noexcept {
    if (!blueflame_ || !blueflame_->present()) {
        return {};
    }
    const engine::blueflame reg = blueflame_->borrow();
    if (!reg) {
        ucs_diag("%s: all BlueFlame registers of this context are in use; the next interface "
                 "uses doorbells",
                 name());
    }
    return reg;
}

void device::give_back(engine::blueflame& reg) noexcept {
    if (blueflame_) {
        blueflame_->give_back(reg);
    }
}

registration device::register_memory(void* address, size_t length, unsigned access) const {
    constexpr const char* out_of_translation_entries =
        "the adapter may be out of address translation entries (MTT); raise mlx4_core's "
        "log_mtts_per_seg, or register less";
    engine::mr_ptr mr(ibv_reg_mr(pd(), address, length, access));
    if (!mr) {
        const int code = errno;
        const std::string why =
            is_out_of_memory(code)  ? explain_pin_failure(length, out_of_translation_entries)
            : code != EFAULT        ? "the kernel refused"
            : access == every_right ? "check that all of it is mapped and writable"
                                    : "check that all of it is mapped";
        if (code != EFAULT) {
            count_refused_registration();
        }
        fail(code == ENOMEM || code == EFAULT ? code : EIO,
             "cannot register %zu bytes at %p: %s: %s", length, address, std::strerror(code),
             why.c_str());
    }
    const be32 key(mr->lkey);
    const size_t offset_in_page = reinterpret_cast<uintptr_t>(address) % round_to_pages(1);
    return {std::move(mr), pinned_bytes(round_to_pages(offset_in_page + length)), key};
}

engine::completion_queue device::create_cq(unsigned entries, ibv_comp_channel* channel) const {
    engine::completion_queue cq = explaining_shortage(
        format("the adapter is out of CQs (it has %d) or of MTT space", limits_.max_cq),
        usual_entry_bytes * entries,
        [&] { return engine::completion_queue(context(), entries, channel); });
    if (may_use_blueflame_) {
        std::call_once(first_cq_, [&] { blueflame_.emplace(cq); });
    }
    return cq;
}

engine::shared_receive_queue device::create_srq(engine::srq_spec spec) const {
    spec.pd = pd();
    engine::shared_receive_queue srq = explaining_shortage(
        format("the adapter is out of SRQs (it has %d) or of MTT space", limits_.max_srq),
        usual_entry_bytes * spec.depth,
        [&] { return engine::shared_receive_queue(limits_, spec); });
    events_->publish_creation();
    return srq;
}

std::string device::out_of_qps(ibv_qp_type type) const {
    return format("the adapter is out of QPs (it has %d) or of MTT space; %s", limits_.max_qp,
                  type == IBV_QPT_RC && features_.xrc
                      ? "xrc_mlx4 needs far fewer: set UCX_TLS=xrc_mlx4,sm,self or lower "
                        "UCX_RC_MLX4_MAX_NUM_EPS"
                  : type != IBV_QPT_UD ? "ud_mlx4 needs only one: set UCX_TLS=ud_mlx4,sm,self"
                                       : "run fewer processes on this node");
}

engine::qp_ptr device::create_qp(engine::qp_spec spec) const {
    spec.pd = pd();
    spec.context = spec.context != nullptr ? spec.context : &unwatched;
    engine::qp_ptr qp = explaining_shortage(out_of_qps(spec.type),
                                            usual_request_bytes * spec.send_depth +
                                                usual_entry_bytes * spec.receive_depth,
                                            [&] { return engine::create_qp(limits_, spec); });
    events_->publish_creation();
    return qp;
}

engine::qp_ptr device::create_xrc_target(ibv_xrcd* domain) const {
    engine::qp_ptr qp = explaining_shortage(out_of_qps(IBV_QPT_XRC_RECV), 0,
                                            [&] { return engine::create_xrc_target(domain); });
    events_->publish_creation();
    return qp;
}

} // namespace mlx4
