// SPDX-License-Identifier: BSD-3-Clause
// QPs that the engine drives from end to end, on the emulator.
#pragma once

#include "engine/native/cq.h"
#include "engine/native/general/request_poster.h"
#include "engine/native/hidden.h"
#include "engine/native/qp_layout.h"
#include "engine/native/srq.h"
#include "tests/sim/rig.h"

#include <fcntl.h>
#include <gmock/gmock.h>

namespace mlx4::engine {

// A CQ with its reader.
struct polled_cq {
    explicit polled_cq(const rig::host& on, unsigned entries = 255)
        : channel(create_comp_channel(on.ctx)), queue(on.ctx, entries, channel.get()),
          reader(queue) {}

    std::vector<cqe> drain() {
        rig::settle();
        std::vector<cqe> all;
        while (reader.ready()) {
            all.push_back(reader.take());
        }
        reader.publish();
        return all;
    }

    void arm(cq_reader::wake_on condition) { reader.arm(condition, events_taken); }

    unsigned take_events() {
        const unsigned before = events_taken;
        while (take_event(*channel)) {
            ++events_taken;
        }
        return events_taken - before;
    }

    // Fails the test unless there is exactly one, and a good one.
    cqe only() {
        const std::vector<cqe> all = drain();
        EXPECT_EQ(all.size(), 1U);
        EXPECT_FALSE(all.at(0).is_error()) << "syndrome " << static_cast<int>(all.at(0).cause);
        return all.at(0);
    }

    comp_channel_ptr channel;
    completion_queue queue;
    cq_reader reader;
    unsigned events_taken = 0;
};

// A QP in INIT, with both its rings.
struct station {
    station(const ibv_device_attr& limits, const qp_spec& spec, polled_cq& completions,
            blueflame* reg, bool signal_all)
        : cq(completions), qp(bound(create_qp(limits, spec))), poster(qp.get(), signal_all, reg),
          receives(qp.get()) {}

    static qp_ptr bound(qp_ptr qp) {
        bind_to_port(qp.get(), 1, 0, rig::qkey);
        return qp;
    }

    refusal try_post(const send_request& request) { return poster.post({&request, 1}).reason; }

    void post(send_request request, std::initializer_list<ibv_sge> data = {}) {
        request.data = data;
        const refusal reason = try_post(request);
        ASSERT_EQ(reason, refusal::none) << describe(reason);
    }

    // Posts a signalled request, and retires it.
    cqe run(send_request request, std::initializer_list<ibv_sge> data = {}) {
        request.signal = true;
        post(request, data);
        rig::settle();
        if (!cq.reader.ready()) {
            rig::pass_time(20 * rig::millisecond);
        }
        const cqe entry = cq.drain().at(0);
        poster.complete(entry);
        return entry;
    }

    void receive(std::initializer_list<ibv_sge> list) {
        ASSERT_TRUE(receives.post(list));
        receives.publish();
    }

    polled_cq& cq;
    qp_ptr qp;
    request_poster poster;
    receive_wq receives;
};

class engine_test : public rig::test {
protected:
    // Lives until the end of the test, or destroy().
    template <class T, class... Arguments>
    T& make(Arguments&&... arguments) {
        return *own(
            new T(std::forward<Arguments>(arguments)...), +[](T* object) {
                delete object;
                return 0;
            });
    }

    static ibv_device_attr limits_of(const rig::host& on) {
        ibv_device_attr limits{};
        EXPECT_EQ(ibv_query_device(on.ctx, &limits), 0);
        return limits;
    }

    static qp_spec usual(ibv_qp_type type = IBV_QPT_RC) {
        return {.type = type,
                .send_depth = 8,
                .send_segments = 3,
                .inline_bytes = 60,
                .receive_depth = type == IBV_QPT_XRC_SEND ? 0U : 8U,
                .receive_segments = 2};
    }

    station& make_station(const rig::host& on, qp_spec spec, polled_cq* cq = nullptr,
                          blueflame* reg = nullptr, bool signal_all = false) {
        cq = cq != nullptr ? cq : &make<polled_cq>(on);
        spec.pd = on.pd;
        spec.send_cq = spec.receive_cq = cq->queue.get();
        return make<station>(limits_of(on), spec, *cq, reg, signal_all);
    }

    void join(ibv_qp* from_a, ibv_qp* from_b, uint8_t rnr_retries = 7) const {
        connection to{.path = rig::path_to(b),
                      .remote_qpn = from_b->qp_num,
                      .reads_sent = 4,
                      .reads_served = 4,
                      .timeout = 8,
                      .retries = 1,
                      .rnr_delay = 1,
                      .rnr_retries = rnr_retries};
        connect(from_a, to);
        to.path = rig::path_to(a);
        to.remote_qpn = from_a->qp_num;
        connect(from_b, to);
    }

    std::pair<station&, station&> stations(const qp_spec& near = usual(),
                                           const qp_spec& far = usual()) {
        open_both();
        const std::pair<station&, station&> made{make_station(a, near), make_station(b, far)};
        join(made.first.qp.get(), made.second.qp.get());
        return made;
    }

    ibv_xrcd* private_domain(const rig::host& on) {
        ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
        return own(ibv_open_xrcd(on.ctx, &attr), ibv_close_xrcd);
    }

    ibv_qp* xrc_target(ibv_xrcd* domain) {
        return make<qp_ptr>(station::bound(create_xrc_target(domain))).get();
    }

    // A request aimed at b's memory.
    send_request to_b(opcode op, size_t offset = 0) const {
        return {.op = op, .remote_address = b.address(offset), .rkey = b.mr->rkey};
    }
};

} // namespace mlx4::engine
