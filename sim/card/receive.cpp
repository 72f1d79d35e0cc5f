// SPDX-License-Identifier: BSD-3-Clause
// Takes receive WQEs from a QP's ring or from an SRQ's list.
#include "sim/card/receive.h"

#include "sim/card/bus.h"
#include "sim/card/keys.h"
#include "sim/card/mthca/receive.h"
#include "sim/fabric/report.h"

namespace mlx4sim {
namespace {

constexpr uint32_t end_of_list_lkey = 0x100;
constexpr size_t link_offset = 2;

// The index of the WQE that follows this one in an SRQ's list.
uint16_t successor(const srq& list, const uint8_t* header) {
    return list.card->is_mthca() ? mthca::successor(list, header) : be16(header + link_offset);
}

// Reads the links of an SRQ a page at a time: software posts thousands of WQEs at once.
class link_reader {
public:
    explicit link_reader(const srq& list) : list_(list) {}

    uint16_t after(uint16_t index) {
        const uint64_t offset = uint64_t{index} * list_.buffer.stride;
        const uint64_t page = offset / sizeof page_ * sizeof page_;
        if (page != loaded_) {
            loaded_ = page;
            dma_read(*list_.memory, list_.buffer.address + page, page_,
                     std::min(sizeof page_, list_.buffer.size() - page));
        }
        return successor(list_, page_ + (offset - page));
    }

private:
    const srq& list_;
    uint64_t loaded_ = UINT64_MAX;
    uint8_t page_[4096] = {};
};

void break_list(srq& list, const text& details) {
    if (list.memory->gone) {
        return;
    }
    list.broken = true;
    violation(*list.card, "srq-list", name_of(list), details);
    host_bus->raise_event(list, IBV_EVENT_SRQ_ERR);
}

} // namespace

// Each link must lead to a WQE that is not in the list yet.
void take_posted(srq& list) {
    const uint16_t posted = list.card->is_tavor()
                                ? list.announced
                                : static_cast<uint16_t>(dma_read_word(*list.memory, list.record));
    if (posted == list.posted) {
        return;
    }
    for (link_reader links(list); list.posted != posted && !list.memory->gone; ++list.posted) {
        const uint16_t next = links.after(list.spare);
        list.in_list[list.spare] = true;
        if (next >= list.buffer.entries) {
            return break_list(list, text("WQE %u links to %u, outside the ring", list.spare, next));
        }
        if (list.in_list[next]) {
            return break_list(list, text("the list loops: WQE %u links to WQE %u, which is posted "
                                         "already",
                                         list.spare, next));
        }
        list.spare = next;
    }
}

next_receive::next_receive(qp& queue, srq* source)
    : queue_(queue), source_(source),
      posted_(source != nullptr ? read_from_list() : read_from_ring()) {}

bool next_receive::read_from_ring() {
    const ring& buffer = queue_.receive_ring;
    if (buffer.entries == 0) {
        return false;
    }
    const uint32_t announced = queue_.card->is_tavor()
                                   ? queue_.receives_announced
                                   : dma_read_word(memory(), queue_.receive_record);
    const auto waiting = static_cast<uint16_t>(announced - queue_.receives_consumed);
    if (waiting > buffer.entries && !memory().gone) {
        violation(
            queue_, "rq-overflow",
            text("the doorbell record announces %u WQEs in a ring of %u", waiting, buffer.entries));
        return false;
    }
    return waiting != 0 &&
           dma_read(memory(), buffer.at(queue_.receives_consumed), bytes_, buffer.stride);
}

bool next_receive::read_from_list() {
    srq& list = *source_;
    if (!list.broken) {
        take_posted(list);
    }
    return !list.broken && list.posted != list.consumed &&
           dma_read(memory(), list.buffer.at(list.next), bytes_, list.buffer.stride);
}

syndrome next_receive::place(const scatter_list& message, uint64_t skip) {
    const bool from_list = source_ != nullptr;
    const accessor who{queue_, from_list ? source_->pdn : queue_.pdn};
    const uint32_t stride = (from_list ? source_->buffer : queue_.receive_ring).stride;
    const uint8_t* end =
        bytes_ + (queue_.card->is_tavor() && !from_list ? queue_.next_receive_size : stride);
    const uint64_t needed = skip + message.length();
    const uint8_t* at = bytes_ + (from_list || queue_.card->is_mthca() ? segment_size : 0);

    scatter_list buffers;
    for (; buffers.length() < needed; at += segment_size) {
        if (at == end || be32(at + 4) == end_of_list_lkey) {
            return syndrome::local_length;
        }
        const auto length =
            static_cast<uint32_t>(std::min<uint64_t>(be32(at), needed - buffers.length()));
        const data_segment segment{nullptr, be64(at + 8), be32(at + 4), length};
        if (length != 0 && !map_local(who, segment, IBV_ACCESS_LOCAL_WRITE, buffers)) {
            return syndrome::local_protection;
        }
    }
    count(*queue_.card, counter::dma_writes, std::ssize(buffers.slice(skip, needed).pieces()));
    placed_ = dma_copy(message, buffers, skip);
    if (const uint64_t bad = queue_.card->host->set.bad_byte;
        placed_ && queue_.reliable() && bad < message.length()) {
        uint8_t byte = 0;
        dma_copy(message.slice(bad, bad + 1), scatter_list(&byte, 1));
        byte = ~byte;
        dma_copy(scatter_list(&byte, 1), buffers, skip + bad);
    }
    return syndrome::none;
}

bool next_receive::place_inline(const scatter_list& message) {
    const ring& buffer = queue_.receive_ring;
    if (!queue_.inline_receive || message.length() > std::min(buffer.stride, queue_.attr.mtu)) {
        return false;
    }
    scatter_list slot;
    slot.add(&memory(), buffer.at(queue_.receives_consumed), buffer.stride);
    count(*queue_.card, counter::dma_writes, message.length() != 0 ? 1 : 0);
    placed_ = dma_copy(message, slot);
    return true;
}

void next_receive::consume_from_list() {
    srq& list = *source_;
    const uint16_t next = successor(list, bytes_);
    list.in_list[list.next] = false;
    ++list.consumed;
    if (list.consumed == list.posted ? next != list.spare
                                     : next >= list.buffer.entries || !list.in_list[next]) {
        break_list(list, text("the link of WQE %u changed after it was posted", list.next));
    }
    list.next = next;
    if (static_cast<uint16_t>(list.posted - list.consumed) < list.limit) {
        list.limit = 0;
        host_bus->raise_event(list, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
}

void next_receive::complete(cqe& entry) {
    count(*queue_.card, counter::receive_wqe_reads);
    if (source_ == nullptr) {
        if (queue_.card->is_mthca()) {
            mthca::consume_receive(queue_, bytes_, entry);
        } else {
            ++queue_.receives_consumed;
        }
        return entry.write_to(*queue_.receive_cq, queue_);
    }
    entry.wqe_index(source_->next);
    consume_from_list();
    if (queue_.type != IBV_QPT_XRC_RECV) {
        return entry.write_to(*queue_.receive_cq, queue_);
    }
    entry.xrc_srq(static_cast<uint32_t>(source_->number)).write_to(*source_->xrc_cq, queue_);
}

void flush_receives(qp& queue) {
    for (;;) {
        next_receive slot(queue, nullptr);
        if (!slot.posted()) {
            return;
        }
        slot.fail(syndrome::flushed);
    }
}

} // namespace mlx4sim
