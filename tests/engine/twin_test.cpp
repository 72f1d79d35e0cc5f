// SPDX-License-Identifier: BSD-3-Clause
// Posts the same random requests through libmlx4 and the engine, and compares all that follows.
#include "tests/engine/fixture.h"

#include <deque>
#include <random>

namespace mlx4::engine {
namespace {

struct twin_shape {
    const char* name;
    ibv_qp_type type;
    unsigned inline_bytes;
    const char* port = "ib";
    int gid_index = -1;
    bool blueflame = true;
    bool signal_all = false;
};

void PrintTo(const twin_shape& shape, std::ostream* out) {
    *out << shape.name;
}

// One request in both forms.
struct twin_request {
    ibv_send_wr verbs{};
    send_request ours;
    std::vector<ibv_sge> data;
    unsigned header_bytes = sizeof(ctrl_seg);
};

// All that a chain of requests leaves behind.
struct twin_effects {
    std::vector<std::vector<uint8_t>> wqes;
    std::vector<std::tuple<uint64_t, ibv_wc_opcode, uint32_t>> sends;
    std::vector<std::tuple<ibv_wc_status, ibv_wc_opcode, uint32_t, unsigned, uint32_t>> receives;
    std::string memory;
};

ibv_wc_opcode verbs_opcode(opcode op) {
    switch (op) {
    case opcode::write:
    case opcode::write_immediate:
        return IBV_WC_RDMA_WRITE;
    case opcode::read:
        return IBV_WC_RDMA_READ;
    case opcode::compare_swap:
        return IBV_WC_COMP_SWAP;
    case opcode::fetch_add:
        return IBV_WC_FETCH_ADD;
    case opcode::bind_window:
        return IBV_WC_BIND_MW;
    case opcode::local_invalidate:
        return IBV_WC_LOCAL_INV;
    default:
        return IBV_WC_SEND;
    }
}

class twins : public engine_test, public testing::WithParamInterface<twin_shape> {
protected:
    static constexpr size_t used_memory = 8192;
    static constexpr size_t receive_offset = 4096;

    void build();
    void connect_datagrams();
    void add_request(std::deque<twin_request>& chain, ibv_wr_opcode verbs_op, opcode op);
    void add_payload(twin_request& request);
    void add_random_request(std::deque<twin_request>& chain);
    std::vector<uint8_t> fields_read(const std::byte* wqe, const twin_request& request) const;
    twin_effects through_libmlx4(std::deque<twin_request>& chain);
    twin_effects through_engine(const std::deque<twin_request>& chain);
    void supply_receives(const std::deque<twin_request>& chain, size_t twin);
    void collect(twin_effects& effects) const;

    uint32_t below(uint32_t end) { return random() % end; }
    bool connectionless() const {
        return shape.type == IBV_QPT_UD || shape.type == IBV_QPT_RAW_PACKET;
    }
    std::string memory() const { return a.bytes(0, used_memory) + b.bytes(0, used_memory); }

    const twin_shape shape = GetParam();
    std::mt19937_64 random{shape.inline_bytes + shape.type};
    ibv_qp* stock = nullptr;
    station* ours = nullptr;
    ibv_qp_cap caps{};
    uint32_t stock_head = 0;
    std::array<ibv_qp*, 2> peers{};
    shared_receive_queue* xrc_srq = nullptr;
    ibv_ah* ah = nullptr;
    datagram_seg destination{};
    std::array<ibv_mw*, 2> windows{};
    ibv_mw* far_window = nullptr;
};

void twins::connect_datagrams() {
    make_ready(stock);
    make_ready(ours->qp.get());
    peers[0] = peers[1] = create_qp(b, shape.type);
    bind_to_port(peers[0], 1, 0, rig::qkey);
    make_ready(peers[0]);
    if (shape.type == IBV_QPT_RAW_PACKET) {
        ibv_flow_attr everything{0, IBV_FLOW_ATTR_ALL_DEFAULT, sizeof everything, 0, 0, 1, 0};
        own(ibv_create_flow(peers[0], &everything), ibv_destroy_flow);
        return;
    }
    ibv_ah_attr path = rig::path_to(b, {.gid_index = shape.gid_index});
    path.sl = 5;
    path.src_path_bits = 2;
    path.static_rate = IBV_RATE_10_GBPS;
    path.grh.traffic_class = 0x68;
    path.grh.flow_label = 0xabcde;
    ah = address(a, path);
    destination = make_datagram_seg(a.pd, path, peers[0]->qp_num, rig::qkey);
}

void twins::build() {
    rig::set(std::string("port1=") + shape.port);
    rig::set("vlans=100");
    rig::set("lmc=2");
    open_both();
    qp_spec spec = usual(shape.type);
    spec.send_segments = 1;
    spec.inline_bytes = shape.inline_bytes;
    blueflame* reg =
        shape.blueflame ? &make<blueflame>(make<blueflame_page>(a.ctx).borrow()) : nullptr;
    ours = &make_station(a, spec, nullptr, reg, shape.signal_all);

    ibv_qp_init_attr_ex stock_shape = qp_shape(a, shape.type);
    stock_shape.cap = {spec.send_depth, spec.receive_depth, 1, 2, spec.inline_bytes};
    stock_shape.sq_sig_all = shape.signal_all ? 1 : 0;
    stock = own(ibv_create_qp_ex(a.ctx, &stock_shape), ibv_destroy_qp);
    caps = stock_shape.cap;
    rig::initialise(stock); // through libmlx4, which then knows what it may offload
    if (connectionless()) {
        return connect_datagrams();
    }
    ibv_xrcd* domain = private_domain(b);
    if (shape.type == IBV_QPT_XRC_SEND) {
        xrc_srq = &make<shared_receive_queue>(limits_of(b), srq_spec{b.pd, 8, 1, domain, b.cq});
    }
    for (ibv_qp*& peer : peers) {
        if (xrc_srq != nullptr) {
            peer = xrc_target(domain);
        } else {
            peer = create_qp(b, shape.type);
            bind_to_port(peer, 1, 0);
        }
    }
    join(stock, peers[0]);
    join(ours->qp.get(), peers[1]);
    windows = {own(ibv_alloc_mw(a.pd, IBV_MW_TYPE_1), ibv_dealloc_mw),
               own(ibv_alloc_mw(a.pd, IBV_MW_TYPE_2), ibv_dealloc_mw)};
    far_window = own(ibv_alloc_mw(b.pd, IBV_MW_TYPE_2), ibv_dealloc_mw);
}

// Cuts a random length into pieces, some of them empty.
void twins::add_payload(twin_request& request) {
    constexpr uint32_t ethernet_header = 14;
    const uint32_t shortest = shape.type == IBV_QPT_RAW_PACKET ? ethernet_header : 0;
    const uint32_t longest_inline =
        std::min(caps.max_inline_data, inline_capacity(request.header_bytes, max_wqe_bytes));
    request.ours.inlined = request.ours.op != opcode::read && below(2) == 0;
    uint32_t left = below((request.ours.inlined ? longest_inline : 1000) - shortest + 1);
    const uint32_t pieces = std::max(shortest != 0 ? 1U : 0U,
                                     below(std::min(caps.max_send_sge, max_read_segments) + 1));
    for (uint32_t piece = 0; piece < pieces; ++piece) {
        const uint32_t length = piece + 1 == pieces ? left : below(left / 2 + 1);
        request.data.push_back(a.sge(below(3000), length + (piece == 0 ? shortest : 0)));
        left -= length;
    }
}

void twins::add_request(std::deque<twin_request>& chain, ibv_wr_opcode verbs_op, opcode op) {
    twin_request& request = chain.emplace_back();
    ibv_send_wr& wr = request.verbs;
    send_request& mine = request.ours;
    wr.opcode = verbs_op;
    mine.op = op;
    wr.wr_id = mine.id = random();
    mine.signal = below(2) == 0;
    mine.fence = below(4) == 0;
    mine.solicited = below(4) == 0;
    mine.checksums = connectionless() &&
                     (shape.type == IBV_QPT_UD) == (shape.port == std::string("ib")) &&
                     below(2) == 0;
    wr.imm_data = static_cast<uint32_t>(random());
    mine.immediate = be32::from_raw(wr.imm_data);
    if (xrc_srq != nullptr) {
        wr.qp_type.xrc.remote_srqn = mine.srqn = xrc_srq->number();
    }
    if (shape.type == IBV_QPT_UD) {
        wr.wr.ud = {ah, peers[0]->qp_num, rig::qkey};
        mine.destination = &destination;
        request.header_bytes += sizeof(datagram_seg);
    } else if (op == opcode::write || op == opcode::write_immediate || fetches(op)) {
        mine.remote_address = b.address(below(300) * sizeof(uint64_t));
        mine.rkey = b.mr->rkey;
        wr.wr.rdma = {mine.remote_address, mine.rkey};
        request.header_bytes += sizeof(remote_seg);
    }
    if (op == opcode::compare_swap || op == opcode::fetch_add) {
        mine.swap_add = random();
        mine.compare = below(2) == 0 ? b.word(mine.remote_address - b.address()) : random();
        wr.wr.atomic = {mine.remote_address, op == opcode::fetch_add ? mine.swap_add : mine.compare,
                        mine.swap_add, mine.rkey};
        request.data = {a.sge(below(3000), sizeof(uint64_t))};
    } else if (op != opcode::bind_window && op != opcode::local_invalidate) {
        add_payload(request);
    }
    if (op == opcode::send_invalidate || op == opcode::local_invalidate) {
        wr.invalidate_rkey = mine.invalidate_key =
            (op == opcode::send_invalidate ? far_window : windows[1])->rkey;
    }
}

void twins::add_random_request(std::deque<twin_request>& chain) {
    static constexpr std::pair<ibv_wr_opcode, opcode> choices[] = {
        {IBV_WR_SEND, opcode::send},
        {IBV_WR_SEND_WITH_IMM, opcode::send_immediate},
        {IBV_WR_RDMA_WRITE, opcode::write},
        {IBV_WR_RDMA_WRITE_WITH_IMM, opcode::write_immediate},
        {IBV_WR_RDMA_READ, opcode::read},
        {IBV_WR_ATOMIC_CMP_AND_SWP, opcode::compare_swap},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, opcode::fetch_add},
        {IBV_WR_SEND_WITH_INV, opcode::send_invalidate},
        {IBV_WR_BIND_MW, opcode::bind_window}};
    const uint32_t offered = shape.type == IBV_QPT_RAW_PACKET ? 1
                             : shape.type == IBV_QPT_UD       ? 2
                             : shape.type == IBV_QPT_UC       ? 4
                             : shape.type == IBV_QPT_XRC_SEND ? 7
                                                              : 9;
    const auto [verbs_op, op] = choices[below(offered)];
    add_request(chain, verbs_op, op);
    if (op != opcode::bind_window) {
        return;
    }
    const bool type_2 = below(2) == 0;
    ibv_mw* window = windows[type_2 ? 1 : 0];
    const unsigned access =
        (below(16) & rig::remote_rights) | (type_2 && below(2) == 0 ? IBV_ACCESS_ZERO_BASED : 0);
    const window_binding binding{window->rkey,   a.mr->lkey, a.address(below(100)),
                                 1 + below(100), access,     type_2};
    chain.back().ours.binding = binding;
    chain.back().verbs.bind_mw = {
        window, window->rkey, {a.mr, binding.address, binding.length, access}};
    if (type_2) { // so that the twin can bind it too
        add_request(chain, IBV_WR_LOCAL_INV, opcode::local_invalidate);
    }
}

// A WQE without what the adapter ignores: BlueFlame's additions, the padding of inline data, and
// the link-layer fields that its path does not use.
std::vector<uint8_t> twins::fields_read(const std::byte* wqe, const twin_request& request) const {
    const auto* start = reinterpret_cast<const uint8_t*>(wqe);
    size_t end = (start[7] & ctrl_seg::size_mask) * wqe_unit;
    if (request.ours.inlined) {
        end = request.header_bytes;
        for (const ibv_sge& piece : request.data) {
            for (uint32_t byte = 0; byte < piece.length; ++byte) {
                end += end == request.header_bytes || end % wqe_chunk == 0 ? inline_header + 1 : 1;
            }
        }
    }
    std::vector<uint8_t> bytes(start, start + end);
    bytes[1] = bytes[2] = bytes[4] = bytes[5] = bytes[6] = 0;
    if (shape.type == IBV_QPT_UD && shape.gid_index < 2) {
        std::fill_n(&bytes[sizeof(ctrl_seg) + offsetof(datagram_seg, vlan)],
                    shape.port == std::string("ib") ? 8 : 2, 0);
    }
    return bytes;
}

void twins::supply_receives(const std::deque<twin_request>& chain, size_t twin) {
    const ibv_sge buffer = b.sge(receive_offset, used_memory - receive_offset);
    for (const twin_request& request : chain) {
        if (verbs_opcode(request.ours.op) != IBV_WC_SEND &&
            request.ours.op != opcode::write_immediate) {
            continue;
        }
        if (xrc_srq != nullptr) {
            rig::receive(xrc_srq->get(), buffer);
        } else {
            rig::receive(peers[twin], {buffer});
        }
    }
}

void twins::collect(twin_effects& effects) const {
    for (const ibv_wc& wc : b.completions()) {
        const unsigned flags = wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV);
        effects.receives.emplace_back(wc.status, wc.opcode, wc.byte_len, flags,
                                      flags != 0 ? wc.imm_data : 0);
    }
    effects.memory = memory();
}

twin_effects twins::through_libmlx4(std::deque<twin_request>& chain) {
    supply_receives(chain, 0);
    for (size_t at = 0; at < chain.size(); ++at) {
        const send_request& mine = chain[at].ours;
        ibv_send_wr& wr = chain[at].verbs;
        wr.next = at + 1 < chain.size() ? &chain[at + 1].verbs : nullptr;
        wr.sg_list = chain[at].data.data();
        wr.num_sge = static_cast<int>(chain[at].data.size());
        wr.send_flags = (mine.signal ? IBV_SEND_SIGNALED : 0) | (mine.fence ? IBV_SEND_FENCE : 0) |
                        (mine.solicited ? IBV_SEND_SOLICITED : 0) |
                        (mine.inlined ? IBV_SEND_INLINE : 0) |
                        (mine.checksums ? IBV_SEND_IP_CSUM : 0);
    }
    ibv_send_wr* bad = nullptr;
    EXPECT_EQ(ibv_post_send(stock, &chain[0].verbs, &bad), 0);
    twin_effects effects;
    const mlx4dv_qp layout = layout_of(stock);
    for (const twin_request& request : chain) {
        const size_t offset =
            layout.sq.offset + ((stock_head++ % layout.sq.wqe_cnt) << layout.sq.wqe_shift);
        effects.wqes.push_back(
            fields_read(static_cast<std::byte*>(layout.buf.buf) + offset, request));
    }
    for (const ibv_wc& wc : a.completions()) {
        EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
        effects.sends.emplace_back(wc.wr_id, wc.opcode, wc.byte_len);
    }
    collect(effects);
    return effects;
}

twin_effects twins::through_engine(const std::deque<twin_request>& chain) {
    supply_receives(chain, 1);
    std::vector<send_request> requests;
    for (const twin_request& request : chain) {
        requests.push_back(request.ours);
        requests.back().data = request.data;
    }
    uint16_t index = ours->poster.ring().head();
    EXPECT_EQ(ours->poster.post(requests).posted, requests.size());
    twin_effects effects;
    for (const twin_request& request : chain) {
        effects.wqes.push_back(fields_read(ours->poster.ring().slot(index++), request));
    }
    for (const cqe& entry : ours->cq.drain()) {
        EXPECT_TRUE(entry.is_good_send());
        effects.sends.emplace_back(ours->poster.complete(entry), verbs_opcode(entry.send_opcode()),
                                   fetches(entry.send_opcode()) ? entry.length.host() : 0);
    }
    collect(effects);
    return effects;
}

TEST_P(twins, get_the_same_wqes_completions_and_memory) {
    if (shape.type == IBV_QPT_RAW_PACKET && geteuid() != 0) {
        GTEST_SKIP() << "raw QPs need root";
    }
    build();
    const rig::growth delivered("received_bytes", 1);
    for (size_t offset = 0; offset < used_memory; offset += sizeof(uint64_t)) {
        a.word(offset) = random();
        b.word(offset) = random();
    }
    while (stock_head < std::max(600U, 10 * ours->poster.ring().slots())) {
        SCOPED_TRACE("the chain at WQE " + std::to_string(stock_head));
        std::deque<twin_request> chain;
        for (const size_t length = below(2) == 0 ? 1 : 2 + below(4); chain.size() < length;) {
            add_random_request(chain);
        }
        chain.back().ours.signal = true;
        const std::string before = memory();
        const twin_effects expected = through_libmlx4(chain);
        a.put(0, before.substr(0, used_memory));
        b.put(0, before.substr(used_memory));
        const twin_effects actual = through_engine(chain);
        ASSERT_FALSE(expected.sends.empty());
        ASSERT_EQ(actual.wqes, expected.wqes);
        ASSERT_EQ(actual.sends, expected.sends);
        ASSERT_EQ(actual.receives, expected.receives);
        ASSERT_TRUE(actual.memory == expected.memory);
    }
    EXPECT_GT(delivered(), 10000);
}

INSTANTIATE_TEST_SUITE_P(engine, twins,
                         testing::Values(twin_shape{"rc_stride_64", IBV_QPT_RC, 0},
                                         twin_shape{.name = "rc_stride_128_doorbells",
                                                    .type = IBV_QPT_RC,
                                                    .inline_bytes = 88,
                                                    .blueflame = false},
                                         twin_shape{.name = "rc_stride_256_all_signalled",
                                                    .type = IBV_QPT_RC,
                                                    .inline_bytes = 200,
                                                    .signal_all = true},
                                         twin_shape{"rc_stride_512", IBV_QPT_RC, 440},
                                         twin_shape{"rc_stride_1024", IBV_QPT_RC, 912},
                                         twin_shape{"uc", IBV_QPT_UC, 88},
                                         twin_shape{"xrc", IBV_QPT_XRC_SEND, 200},
                                         twin_shape{"ud", IBV_QPT_UD, 60},
                                         twin_shape{"ud_with_grh", IBV_QPT_UD, 884, "ib", 0},
                                         twin_shape{"roce", IBV_QPT_UD, 180, "eth", 1},
                                         twin_shape{"roce_with_vlan", IBV_QPT_UD, 180, "eth", 2},
                                         twin_shape{"raw", IBV_QPT_RAW_PACKET, 200, "eth"}),
                         testing::PrintToStringParamName());

} // namespace
} // namespace mlx4::engine
