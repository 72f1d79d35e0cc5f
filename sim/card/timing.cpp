// SPDX-License-Identifier: BSD-3-Clause
// Follows a request through the bus, the adapters and the link. Each part adds to its latency, and
// is busy with it for a while. The prices are in sim/fabric/prices.h.
#include "sim/card/timing.h"

#include "sim/card/commands.h"
#include "sim/card/responder.h"
#include "sim/fabric/network.h"

#include <algorithm>
#include <cmath>

namespace mlx4sim {
namespace {

constexpr double bus_crossing = price::dma_read / 2;

uint64_t pieces_of(uint64_t bytes, uint64_t size) {
    return (bytes + size - 1) / size;
}

// The times for which a transfer occupies one direction of an adapter's slot.
class slot_timing {
public:
    explicit slot_timing(const adapter& card)
        : kind_(price::bus_generations[card.host->set.pcie_gen.at_or_last(card.index) - 1]),
          rate_(kind_.lane_rate * card.host->set.pcie_width.at_or_last(card.index) *
                price::bus_efficiency) {}

    double write(uint64_t bytes) const {
        return of(bytes + pieces_of(bytes, price::bus_write_size) * kind_.request_header);
    }
    double read_requests(uint64_t bytes) const {
        return of(pieces_of(bytes, price::bus_request_size) * kind_.request_header);
    }
    double read_data(uint64_t bytes) const {
        return of(bytes + pieces_of(bytes, price::bus_completion_size) * kind_.completion_header);
    }

private:
    double of(uint64_t bytes) const { return static_cast<double>(bytes) / rate_; }

    const price::bus_generation& kind_;
    double rate_;
};

double link_time(const port& via, uint64_t bytes) {
    constexpr uint8_t fdr = 16; // verbs encodes the slower speeds as multiples of SDR
    const settings& set = via.card->host->set;
    const uint8_t speed = set.traits().link_speed;
    const double lane = speed == fdr ? price::fdr_lane_rate : speed * price::sdr_lane_rate;
    const double rate = via.ethernet ? price::ethernet_rate : lane * set.link_width;
    return static_cast<double>(bytes) / (rate * price::link_efficiency);
}

// The emulator runs a node's ranks in an order that a real node would not. So only one miss in
// eight replaces an entry, which makes the hit rate depend on how many QPs are in use, and hardly
// on their order.
template <unsigned capacity>
bool is_cached(qp_cache<capacity>& cache, const qp& queue, uint16_t& entry) {
    constexpr uint32_t misses_per_replacement = 8;
    const uint32_t slot = shared().qps.slot_of(queue);
    if (std::exchange(cache.latest, slot) == slot || cache.entries[entry] == slot) {
        return true;
    }
    if (cache.used < capacity) {
        ++cache.used;
        entry = static_cast<uint16_t>(std::ranges::find(cache.entries, 0U) - cache.entries);
        cache.entries[entry] = slot;
    } else if (++cache.misses % misses_per_replacement == 0) {
        entry = static_cast<uint16_t>(random_stream{cache.misses}.next() % capacity);
        cache.entries[entry] = slot;
    }
    return false;
}

template <unsigned capacity>
void evict(qp_cache<capacity>& cache, const qp& queue, uint16_t entry) {
    const uint32_t slot = shared().qps.slot_of(queue);
    cache.latest = cache.latest == slot ? 0 : cache.latest;
    if (cache.entries[entry] == slot) {
        cache.entries[entry] = 0;
        --cache.used;
    }
}

// Moves `total` up to `to`, and returns the whole nanoseconds that this adds.
int64_t raise_to(double& total, double to) {
    const double before = std::exchange(total, std::max(total, to));
    return static_cast<int64_t>(total) - static_cast<int64_t>(before);
}

// The QP that a request goes to. None for a multicast, a raw frame or a local operation.
qp* receiver_of(qp& queue, const request& asked) {
    if (op::is_local(asked.opcode) || queue.type == IBV_QPT_RAW_PACKET ||
        queue.type == management_qp) {
        return nullptr;
    }
    if (queue.type != IBV_QPT_UD) {
        return peer_of(queue);
    }
    const port* far = destination_of(*queue.attr.via, asked.address.to);
    qp* peer = far != nullptr ? find_qp(*far->card, asked.address.qpn) : nullptr;
    return peer != nullptr && peer->attr.via == far ? peer : nullptr;
}

class journey {
public:
    journey(qp& queue, const work& item, const request& asked)
        : near_(queue), far_(receiver_of(queue, asked)), item_(item), asked_(asked),
          start_(item.fence ? std::max(item.posted_at, queue.load.completed_at) : item.posted_at) {}

    void run() {
        double flight = take_wqe();
        double completion = 0; // what the sender's CQE takes after the flight
        if (op::is_local(asked_.opcode)) {
            use_adapter(near_, near_.card->load.sending, price::message);
            flight += bus_crossing;
        } else if (asked_.opcode == op::read || op::is_atomic(asked_.opcode)) {
            flight += fetch(flight);
        } else {
            flight += deliver();
            // An unreliable request is complete when it has left, a hop before it lands.
            completion = near_.reliable() ? acknowledge() : -price::hop;
        }
        if (item_.signalled) {
            use_adapter(near_, near_.card->load.receiving, price::descriptor);
            write_memory(near_, traffic::control, near_.card->host->set.cqe_size);
        }
        count(*near_.attr.via, counter::flight_ns, std::llround(flight));

        const double landed = start_ + longest_wait_ + flight;
        double& completed = near_.load.completed_at;
        completed = std::max(completed, landed + completion);
        if (far_ != nullptr && asked_.opcode != op::read) {
            reach(*far_, landed);
        }
        if (item_.signalled) {
            reach(near_, completed);
        }
    }

private:
    // The times of a message on the link: of its first packet, and of all.
    struct link_times {
        double first, whole;
    };

    // From the doorbell or the push until the adapter has the WQE.
    double take_wqe() {
        const auto chunks = static_cast<unsigned>(pieces_of(asked_.raw.size(), chunk_size));
        if (item_.pushed) {
            store_to_register(chunk_size, chunks);
            use_adapter(near_, near_.load.requester, price::qp_turn);
            return bus_crossing + chunks * price::pushed_chunk;
        }
        store_to_register(sizeof(uint32_t), item_.rung ? 1 : 0);
        use_adapter(near_, near_.load.requester, price::qp_turn * (item_.rung ? 2 : 1));
        for (unsigned chunk = 0; chunk < chunks; ++chunk) {
            read_memory(near_, traffic::control, chunk_size);
        }
        return bus_crossing + price::qp_turn + price::dma_read +
               slot_timing(*near_.card).read_data(asked_.raw.size());
    }

    // A send or an RDMA write, until its bytes and any receive CQE are in memory.
    double deliver() {
        unsigned gathers = 0;
        for (const data_segment& segment : asked_.segments()) {
            if (segment.inline_data == nullptr) {
                read_memory(near_, traffic::payload, segment.length);
                ++gathers;
            }
        }
        const unsigned header = op::is_write(asked_.opcode) ? price::rdma_header : 0;
        const link_times link = cross_link(&near_, far_, asked_.length, header);
        double time = send_from(near_, gathers) + (gathers != 0 ? price::dma_read : 0) +
                      price::hop + stream(gathers != 0 ? &near_ : nullptr, link, far_) +
                      bus_crossing;
        if (far_ == nullptr) {
            return time;
        }
        const bool takes_receive = asked_.opcode != op::write;
        time += receive_at(*far_, takes_receive ? 2 : 0);
        write_memory(*far_, traffic::payload, asked_.length);
        if (takes_receive) {
            read_memory(*far_, traffic::control, segment_size);
            write_memory(*far_, traffic::control, far_->card->host->set.cqe_size);
            use_adapter(*far_, far_->load.responder, price::qp_turn + link.whole);
            time += std::max(price::qp_turn - link.first, 0.0); // it begins with the header
        }
        return time;
    }

    double acknowledge() {
        return price::hop + cross_link(far_, &near_, 0, price::ack_header).whole;
    }

    // A read or an atomic, until its result and its CQE are in memory.
    double fetch(double time_so_far) {
        if (far_ == nullptr) {
            return 0;
        }
        const bool is_read = asked_.opcode == op::read;
        const link_times asking =
            cross_link(&near_, far_, 0, is_read ? price::rdma_header : price::atomic_header);
        const link_times answer = cross_link(far_, &near_, asked_.length, price::ack_header);
        read_memory(*far_, traffic::payload, asked_.length);
        write_memory(near_, traffic::payload, asked_.length);
        use_adapter(*far_, far_->load.responder, price::qp_turn + answer.whole);
        use_adapter(near_, near_.card->load.receiving, price::message + price::descriptor);
        if (!is_read) { // the adapter locks out other atomics until it has the word
            use_adapter(*far_, far_->card->load.atomics, price::qp_turn + price::dma_read);
            write_memory(*far_, traffic::payload, asked_.length);
        }
        double time = send_from(near_, 0) + price::hop + asking.whole;
        time += receive_at(*far_, 0) + price::qp_turn + price::dma_read;
        time += send_from(*far_, 1) + price::hop + stream(far_, answer, &near_) + bus_crossing;
        // Only so many may be outstanding, which can be a tighter limit than the QP's turns.
        const double share = (time_so_far + time) / std::max<int>(near_.attr.initiator_depth, 1);
        use_adapter(near_, near_.load.requester, std::max(price::qp_turn, share - price::qp_turn));
        return time;
    }

    // The payload's share of the latency. The first packet passes each stage in turn, and the rest
    // follow at the pace of the slowest. `source` is null if the bytes are in the WQE.
    double stream(const qp* source, const link_times& link, const qp* sink) const {
        const uint64_t length = asked_.length;
        const uint64_t first = std::min(length, mtu());
        double time = link.first + 2 * price::buffered_byte * static_cast<double>(first);
        double rest = link.whole - link.first;
        if (source != nullptr) {
            const slot_timing slot(*source->card);
            time += slot.read_data(first);
            rest = std::max(rest, slot.read_data(length - first));
        }
        if (sink != nullptr) {
            const slot_timing slot(*sink->card);
            time += slot.write(first);
            rest = std::max(rest, slot.write(length - first));
        }
        return time + rest;
    }

    uint64_t mtu() const {
        const bool is_connected = near_.reliable() || near_.type == IBV_QPT_UC;
        return is_connected ? near_.attr.mtu : max_mtu;
    }

    // Either QP may be null. Between the QPs of one port, packets never reach the link.
    link_times cross_link(qp* from, qp* to, uint64_t length, unsigned first_header) {
        if (from != nullptr && to != nullptr && from->attr.via == to->attr.via) {
            return {};
        }
        const path& route = near_.type == IBV_QPT_UD ? asked_.address.to : near_.attr.to;
        const unsigned header =
            (near_.attr.via->ethernet ? price::ethernet_header : price::infiniband_header) +
            (route.global ? price::global_header : 0) +
            (near_.type == IBV_QPT_UD ? price::datagram_header : 0) +
            (near_.type == IBV_QPT_XRC_SEND && from == &near_ ? price::xrc_header : 0);
        const uint64_t packets = std::max<uint64_t>(pieces_of(length, mtu()), 1);
        const traffic kind = length != 0 ? traffic::payload : traffic::control;
        link_times slower{};
        for (const auto& [end, way] : {std::pair{from, &port_load::out}, {to, &port_load::in}}) {
            if (end != nullptr) {
                port& via = *end->attr.via;
                const link_times own{
                    link_time(via, std::min(length, mtu()) + header + first_header),
                    link_time(via, length + packets * header + first_header)};
                count(via, counter::link_ns, use(via.load.link, via.load.*way, kind, own.whole));
                slower = own.whole > slower.whole ? own : slower;
            }
        }
        return slower;
    }

    // These two return the stall, if the QP is not in the pipeline's cache.
    double send_from(qp& queue, unsigned descriptors) {
        adapter_load& load = queue.card->load;
        return pass(queue, load.sending, descriptors,
                    is_cached(load.sending_cache, queue, queue.load.sending_entry));
    }
    double receive_at(qp& queue, unsigned descriptors) {
        adapter_load& load = queue.card->load;
        return pass(queue, load.receiving, descriptors,
                    is_cached(load.receiving_cache, queue, queue.load.receiving_entry));
    }

    double pass(qp& queue, resource& pipeline, unsigned descriptors, bool is_hit) {
        const double stall = is_hit ? 0 : price::dma_read;
        count(*queue.card, counter::qp_cache_misses, is_hit ? 0 : 1);
        use_adapter(queue, pipeline, stall + price::message + descriptors * price::descriptor);
        return stall;
    }

    void store_to_register(unsigned bytes, unsigned times) {
        use_bus(near_, near_.card->load.bus_in, traffic::control,
                times * (price::bus_transaction + slot_timing(*near_.card).write(bytes)));
    }

    void read_memory(qp& at, traffic kind, uint64_t bytes) {
        const slot_timing slot(*at.card);
        use_bus(at, at.card->load.bus_out, traffic::control, slot.read_requests(bytes));
        use_bus(at, at.card->load.bus_in, kind, price::bus_transaction + slot.read_data(bytes));
    }

    void write_memory(qp& at, traffic kind, uint64_t bytes) {
        use_bus(at, at.card->load.bus_out, kind, slot_timing(*at.card).write(bytes));
    }

    void use_bus(qp& at, resource& way, traffic kind, double time) {
        count(*at.card, counter::pcie_ns, use(at.card->load.bus, way, kind, time));
    }

    void use_adapter(qp& at, resource& part, double time) {
        count(*at.card, counter::adapter_ns,
              use(at.card->load.adapter, part, traffic::payload, time));
    }

    // Returns how much longer that makes the group busy. The parts form a pipeline, so the request
    // is delayed only by the one that has the longest queue of earlier requests.
    int64_t use(resource_group& group, resource& part, traffic kind, double time) {
        if (std::exchange(group.lull, shared().path.lulls) != shared().path.lulls) {
            group.busy_at_lull = group.busy;
        }
        resource::queue& line = part.queues[static_cast<size_t>(kind)];
        if (std::exchange(line.latest_request, number_) != number_) {
            longest_wait_ = std::max(longest_wait_, line.empty_at - start_);
        }
        line.empty_at = std::max(line.empty_at, start_) + time;
        if (kind == traffic::control) { // it still takes its time from the payload
            part.queues[static_cast<size_t>(traffic::payload)].empty_at += time;
        }
        part.busy = std::max(part.busy, group.busy_at_lull) + time;
        return raise_to(group.busy, part.busy);
    }

    // The QP's node can see the request from this time on.
    static void reach(qp& queue, double time) {
        node& host = *queue.card->host;
        host.path_time = std::max(host.path_time, time);
        count(*queue.card, counter::critical_path_ns, raise_to(shared().path.end, time));
    }

    qp& near_;
    qp* far_;
    const work& item_;
    const request& asked_;
    const uint64_t number_ = ++shared().path.requests;
    double start_;
    double longest_wait_ = 0;
};

} // namespace

double path_time_of(const qp& queue) {
    return std::max(queue.card->host->path_time, shared().path.latest_lull_at);
}

void evict_from_caches(const qp& queue) {
    evict(queue.card->load.sending_cache, queue, queue.load.sending_entry);
    evict(queue.card->load.receiving_cache, queue, queue.load.receiving_entry);
}

void price_request(qp& queue, const work& item, const request& asked) {
    journey(queue, item, asked).run();
}

} // namespace mlx4sim
