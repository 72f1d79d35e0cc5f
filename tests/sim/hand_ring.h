// SPDX-License-Identifier: BSD-3-Clause
// Writes WQEs by hand, for what libmlx4 cannot post and for planted mistakes.
#pragma once

#include "tests/sim/rig.h"

#include <cstring>
#include <endian.h>
#include <infiniband/mlx4dv.h>
#include <sys/mman.h>
#include <unistd.h>

namespace rig {

// The 32-bit words of a WQE after its control segment, in host order.
struct segments {
    segments& word(uint32_t value) {
        words.push_back(value);
        return *this;
    }
    segments& quad(uint64_t value) { return word(value >> 32).word(value); }
    segments& remote(const host& target, size_t offset = 0) {
        return quad(target.address(offset)).word(target.mr->rkey).word(0);
    }
    segments& data(const ibv_sge& sge) { return word(sge.length).word(sge.lkey).quad(sge.addr); }
    // One inline segment of 'x' bytes, wherever that ends.
    segments& inline_bytes(uint32_t length) {
        word(MLX4_INLINE_SEG | length);
        words.resize((words.size() + (length + 3) / 4 + 3) / 4 * 4, 0x78787878);
        return *this;
    }

    std::vector<uint32_t> words;
};

class hand_ring {
public:
    explicit hand_ring(ibv_qp* qp) : qp_(qp) {
        mlx4dv_obj objects{};
        objects.qp = {qp, &layout};
        EXPECT_EQ(mlx4dv_init_obj(&objects, MLX4DV_OBJ_QP), 0);
    }

    uint32_t stride() const { return 1U << layout.sq.wqe_shift; }
    uint32_t* slot(uint32_t index) const {
        return reinterpret_cast<uint32_t*>(static_cast<char*>(layout.buf.buf) + layout.sq.offset +
                                           index % layout.sq.wqe_cnt * stride());
    }

    // Hands a WQE over, as for BlueFlame, but rings nothing.
    uint32_t* post(uint32_t opcode, const segments& body = {},
                   uint32_t flags = MLX4_WQE_CTRL_CQ_UPDATE) {
        uint32_t* wqe = slot(next);
        const uint32_t size = 16 + 4 * body.words.size();
        for (size_t at = 0; at < body.words.size(); ++at) {
            slot(next + (16 + 4 * at) / stride())[(4 + at) % (stride() / 4)] =
                htobe32(body.words[at]);
        }
        wqe[1] = htobe32(qp_->qp_num << 8 | size / 16);
        wqe[2] = htobe32(flags);
        wqe[3] = 0;
        __atomic_store_n(wqe,
                         htobe32(((next & layout.sq.wqe_cnt) != 0 ? 1U << 31 : 0) |
                                 (next & 0xffff) << 8 | opcode),
                         __ATOMIC_RELEASE);
        next += (size + stride() - 1) / stride();
        for (uint32_t word = 16; stamping && word < stride() / 4; word += 16) {
            slot(next + 2048 / stride() - 1)[word] = 0xffffffff;
        }
        return wqe;
    }

    void ring() const { ring(qp_->qp_num); }
    void ring(uint32_t qpn) const {
        *static_cast<volatile uint32_t*>(layout.sdb) = htobe32(qpn << 8);
    }

    mlx4dv_qp layout{};
    uint32_t next = 0;
    bool stamping = true;

private:
    ibv_qp* qp_;
};

// A second mapping of a context's BlueFlame page.
class blueflame_page {
public:
    explicit blueflame_page(ibv_context* ctx)
        : page_(mmap(nullptr, getpagesize(), PROT_WRITE, MAP_SHARED, ctx->cmd_fd, getpagesize())) {}
    ~blueflame_page() { munmap(page_, getpagesize()); }
    blueflame_page(const blueflame_page&) = delete;
    blueflame_page& operator=(const blueflame_page&) = delete;

    bool mapped() const { return page_ != MAP_FAILED; }
    volatile uint64_t* half(unsigned reg, unsigned which) const {
        return static_cast<uint64_t*>(page_) + reg * 64 + which * 32;
    }

    void push(unsigned reg, unsigned which, const uint32_t* wqe, size_t bytes = 64) const {
        for (size_t at = 0; at < bytes / 8; ++at) {
            uint64_t value = 0;
            memcpy(&value, wqe + 2 * at, sizeof value);
            half(reg, which)[at] = value;
        }
    }

private:
    void* page_;
};

} // namespace rig
