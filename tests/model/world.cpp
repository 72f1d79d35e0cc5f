// SPDX-License-Identifier: BSD-3-Clause
// Chooses what happens next, and which routes that gives a cause to fail.
#include "tests/model/world.h"

#include "tests/model/lockstep.h"

namespace uct_test {
namespace {

constexpr size_t most_ranks = 6;
constexpr size_t most_routes = 40;
// The adapter gives up after 8 tries of 30 ms, and the channel after 3 s.
constexpr milliseconds longest_brief_cut = 60ms;
constexpr milliseconds longest_pause = 400ms;
constexpr milliseconds calm_between = 100ms;
constexpr milliseconds nearly_a_time_out = 2000ms;
constexpr milliseconds past_a_time_out = 3500ms;

} // namespace

void model::SetUp() {
    cluster::SetUp();
    // The self-test needs a running adapter, but only once.
    for (int node = 0; node < nodes; ++node) {
        remove(add(node));
    }
}

uint64_t model::run_seed(uint64_t seed) {
    SCOPED_TRACE("to replay: MODEL_SEED=" + std::to_string(seed));
    dice_.emplace(seed);
    dice_->note("seed", int64_t(seed));
    seed_everything(seed);
    elapsed_ = disturbed_until_ = 0ms;
    lockstep::before_nap = [this] { end_disturbance(); };
    choose_conditions();
    for (size_t count = dice_->between(2, 4); count > 0; --count) {
        add_rank();
    }
    for (size_t count = dice_->between(1, 10); count > 0; --count) {
        add_route();
    }
    if (dice_->one_in(4)) { // before the pools have grown
        disturbed_until_ = milliseconds(dice_->below(longest_pause.count()));
        begin_shortage(any_rank().node, dice_->one_in(3));
    }
    for (size_t steps = dice_->between(100, 600); steps > 0 && !HasFailure(); --steps) {
        take_step();
    }
    finish();
    lockstep::before_nap = nullptr;
    cluster::TearDown(); // looks for leaks and violations
    cluster::SetUp();
    mlx4sim_step();
    mlx4sim_advance(std::nano::den); // nothing of this run is left to fall due in the next
    mlx4sim_step();
    return dice_->digest();
}

void model::choose_conditions() {
    settings_ = {{"FAILURE", "warn"},
                 {"MLX4_RCACHE", "n"},
                 {"MLX4_CLOSE_TIMEOUT", "0"},
                 {"MLX4_CHANNEL_TIMEOUT", "3s"},
                 {"UD_TIMEOUT", "3s"},
                 {"RC_TIMEOUT", "30ms"},
                 {"IB_TX_QUEUE_LEN", dice_->one_of({"32", "64", "256"})},
                 {"IB_RX_QUEUE_LEN", dice_->one_of({"8", "32", "512", "4096"})},
                 {"IB_RX_MAX_POLL", dice_->one_of({"1", "16"})},
                 {"IB_TX_MAX_BUFS", dice_->one_of({"16", "inf"})},
                 {"IB_SEG_SIZE", dice_->one_of({"1024", "8256"})},
                 {"IB_PATH_MTU", dice_->one_of({"512", "default"})},
                 {"RC_TX_CQ_LEN", dice_->one_of({"16", "1024"})},
                 {"RC_TX_CQ_MODERATION", dice_->one_of({"1", "8", "64"})},
                 {"RC_FC_WND_SIZE", dice_->one_of({"4", "16", "512"})},
                 {"RC_MAX_RD_ATOMIC", dice_->one_of({"1", "auto"})},
                 {"UD_MAX_WINDOW", dice_->one_of({"4", "256"})},
                 {"XRC_MLX4_RX_SMALL_QUEUE_LEN", dice_->one_of({"16", "64", "15800"})}};
    // No eager ring, one that wraps often and for which the senders compete, or the default.
    if (const size_t rings = dice_->below(3); rings < 2) {
        for (const std::string transport : {"RC_MLX4_", "XRC_MLX4_"}) {
            settings_[transport + "EAGER_RINGS"] = std::to_string(rings);
            settings_[transport + "EAGER_RING_SIZE"] = "8k";
        }
    }
    had_long_shortage_ = false;
    has_jitter_ = dice_->one_in(2);
    has_fatal_faults_ = !dice_->one_in(3);
    loss_ = dice_->one_of({"0", "0", "0.01", "0.05"});
    mlx4sim_jitter(has_jitter_ ? 1 : 0);
    set_loss();
}

void model::set_loss() const {
    for (const std::string kind : {"ud_loss=", "ud_dup=", "ud_reorder="}) {
        mlx4sim_set((kind + loss_).c_str());
    }
}

rank& model::any_rank() {
    return *std::next(ranks_.begin(), ptrdiff_t(dice_->below(ranks_.size())));
}

// Only a running rank can do anything with its endpoint.
route* model::any_route(const std::function<bool(const route&)>& suits) {
    std::vector<route*> suitable;
    for (route& each : routes_) {
        if (each.ep != nullptr && each.source->doing == rank::activity::running && suits(each)) {
            suitable.push_back(&each);
        }
    }
    return suitable.empty() ? nullptr : suitable[dice_->below(suitable.size())];
}

void model::take_step() {
    const size_t choice = dice_->below(100);
    if (choice < 50) {
        send_burst();
    } else if (choice < 70) {
        dice_->note("turn", 0);
        turn();
    } else if (choice < 92) {
        pass(milliseconds(dice_->one_in(20) ? dice_->between(5, 60) : 1));
    } else {
        change_something();
    }
    spread_blame();
}

void model::send_burst() {
    if (route* sender = any_route(&route::is_open)) {
        send_burst_on(*sender);
    }
}

void model::send_burst_on(route& sender) {
    const bool only_messages = dice_->one_in(6);
    for (size_t count = dice_->between(1, dice_->one_in(only_messages ? 2 : 10) ? 100 : 6);
         count > 0; --count) {
        if (only_messages) {
            sender.start_message();
        } else if (dice_->one_in(30)) {
            fence_interface(*sender.source);
        } else {
            sender.start_any_operation();
        }
    }
}

void model::fence_interface(const rank& source) {
    dice_->note("fence on node", source.node);
    EXPECT_EQ(uct_iface_fence(source.iface(), 0), UCS_OK);
    for (route& each : routes_) {
        if (each.source == &source) {
            each.on_fence();
        }
    }
}

void model::change_something() {
    const size_t choice = dice_->below(has_fatal_faults_ ? 44 : 32);
    if (choice < 12) {
        add_route();
    } else if (choice < 14) {
        despite_shortage([this] { add_rank(); });
    } else if (choice < 16) {
        any_rank().release_kept();
    } else if (choice < 22) {
        disturb_briefly();
    } else if (choice < 24) {
        incast(any_rank());
    } else if (choice < 26) {
        close_after_last_messages();
    } else if (choice < 31) {
        const bool destroys = choice < 29;
        if (route* closing = any_route([&](const route& it) { return destroys || it.is_open(); })) {
            close_route(*closing, destroys);
        }
    } else if (choice == 31) {
        compute_for_long(any_rank());
    } else if (choice < 37) {
        use_bad_key();
    } else if (choice < 42 && ranks_.size() > 2) {
        end_disturbance();
        remove_rank(any_rank(), dice_->one_in(2));
    } else if (choice == 42) {
        cut_for_long(int(dice_->below(nodes)));
    } else if (choice == 43) {
        run_short_for_long(int(dice_->below(nodes)));
    }
}

void model::add_rank() {
    if (ranks_.size() == most_ranks) {
        return;
    }
    const int node = int(dice_->below(nodes));
    dice_->note("new rank on node", node);
    settings_["MLX4_ATOMIC32"] = dice_->one_of({"cpu", "masked"});
    rank& added = ranks_.emplace_back(GetParam(), node, settings_, async_mode_);
    added.keeps_messages = dice_->one_in(4);
    added.on_message = [this, &added](const bytes& message) {
        const auto number = static_cast<uint32_t>(route::header_of(message));
        ASSERT_TRUE(number < routes_.size() && routes_[number].target == &added)
            << "a message that nobody sent to this rank";
        routes_[number].on_message(message);
    };
    added.on_failure = [this](uct_ep_h ep, ucs_status_t status) {
        const auto failed = std::ranges::find(routes_, ep, &route::ep);
        ASSERT_NE(failed, routes_.end()) << "a destroyed endpoint failed";
        failed->on_failure(status);
    };
}

void model::remove_rank(rank& leaving, bool says_goodbye) {
    dice_->note(says_goodbye ? "exit on node" : "kill on node", leaving.node);
    for (route& each : routes_) {
        if (each.target == &leaving) {
            blame(each);
        }
    }
    if (!says_goodbye) {
        mlx4sim_set("ud_loss=1");
    }
    for (route& each : routes_) {
        if (each.source == &leaving) {
            each.lose_source();
        }
    }
    for (route& each : routes_) {
        if (each.target == &leaving) {
            each.lose_target();
        }
    }
    std::erase_if(shaky_, [&](const auto& qp) { return qp.first == &leaving; });
    std::erase_if(estranged_, [&](const auto& pair) { return pair.contains(&leaving); });
    ranks_.remove_if([&](const rank& candidate) { return &candidate == &leaving; });
    set_loss();
}

void model::add_route() {
    rank& from = any_rank();
    add_route(from, any_rank());
}

void model::add_route(rank& from, rank& to) {
    if (routes_.size() >= most_routes || from.doing != rank::activity::running ||
        (from.connects_to_ep() && to.doing != rank::activity::running)) {
        return;
    }
    dice_->note("new route", int64_t(routes_.size()), from.node * 10 + to.node);
    const size_t there = routes_.size();
    despite_shortage([&] {
        routes_.emplace_back(there, *dice_, from, to, from.connect(to));
        if (from.connects_to_ep()) {
            routes_[there].twin =
                &routes_.emplace_back(there + 1, *dice_, to, from, to.last_endpoint());
            routes_.back().twin = &routes_[there];
        }
    });
    if (dice_->one_in(2)) { // while it is still connecting
        spread_blame();
        send_burst_on(routes_[there]);
    }
}

// Long messages from many senders at once, with a few short ones between them.
void model::incast(rank& target) {
    dice_->note("incast to node", target.node);
    for (size_t count = dice_->below(9); count > 0; --count) {
        add_route(any_rank(), target);
    }
    spread_blame();
    const size_t most = dice_->one_in(3) ? 80 : 8;
    for (route& each : routes_) {
        for (size_t count = dice_->between(1, most);
             count > 0 && each.target == &target && each.is_open() &&
             each.source->doing == rank::activity::running;
             --count) {
            dice_->one_in(5) ? each.start_message() : each.start_long_message();
        }
    }
}

void model::close_route(route& closing, bool destroys) {
    if (closing.twin != nullptr) {
        closing.twin->may_fail = true;
    }
    destroys ? closing.destroy() : closing.cancel();
}

// As a program ends. Its peer may begin to compute when it has seen only some of them.
void model::close_after_last_messages() {
    route* last = any_route([](const route& it) { return it.is_open() && it.target != nullptr; });
    if (last == nullptr) {
        return;
    }
    dice_->note("last messages", last->id);
    for (size_t bursts = dice_->between(1, 6); bursts > 0; --bursts) {
        for (size_t count = dice_->between(1, 40); count > 0 && last->is_open(); --count) {
            last->start_message();
        }
        pass(1ms);
    }
    if (last->is_open()) {
        last->start_flush();
    }
    rank& peer = *last->target;
    const bool may_compute = &peer != last->source && peer.doing == rank::activity::running;
    for (int waited = 0; waited < 100 && last->is_open() && !last->is_idle(); ++waited) {
        if (may_compute && dice_->one_in(8)) {
            peer.doing = rank::activity::computing;
        }
        pass(1ms);
    }
    close_route(*last, true);
    pass(milliseconds(dice_->below(5)));
    if (may_compute) {
        peer.doing = rank::activity::running;
    }
}

void model::use_bad_key() {
    route* careless =
        any_route([](const route& it) { return it.is_open() && it.target != nullptr; });
    if (careless == nullptr || is("ud_mlx4")) {
        return;
    }
    route* neighbour = any_route([&](const route& it) {
        return it.is_open() && &it != careless && it.source == careless->source &&
               it.target_node == careless->target_node;
    });
    const auto pass_until = [this](const condition& done) {
        for (int waited = 0; waited < 40 && !done(); ++waited) {
            pass(1ms);
        }
    };
    if (neighbour != nullptr) {
        pass_until([&] { return careless->source->is_flushed(); });
    }
    if (!careless->is_open()) {
        return;
    }
    blame(*careless);
    spread_blame();
    despite_shortage([&] { careless->use_bad_key(); });

    // On XRC a neighbour's get is now replayed, and its fence must still hold back a later put.
    if (neighbour != nullptr && neighbour->is_open() && !dice_->one_in(4)) {
        neighbour->start_get_of_word();
        if (dice_->one_in(2)) { // which must not overtake the bad request, and so arrive twice
            neighbour->start_message();
        }
        neighbour->fence();
        pass_until([&] { return careless->has_failed(); });
        for (int puts = 0; puts < 3 && neighbour->is_open(); ++puts) {
            neighbour->start_put_of_word();
        }
    }
}

// A refused request fails the RC endpoint at the other end. XRC's neighbours are safe, unless the
// refusal is lost, as jitter has it, and their shared QP times out.
void model::blame(route& victim) {
    victim.may_fail = true;
    if (victim.twin != nullptr) {
        victim.twin->may_fail = true;
    }
    if (is("xrc_mlx4") && has_jitter_) {
        shaky_.emplace(victim.source, victim.target_node);
    }
}

void model::spread_blame() {
    for (route& each : routes_) {
        each.may_fail |= shaky_.contains({each.source, each.target_node}) ||
                         estranged_.contains({each.source, each.target});
    }
}

void model::excuse_routes_of(int node, bool may_be_given_up) {
    for (route& each : routes_) {
        if (each.source != nullptr && (each.source->node == node || each.target_node == node)) {
            each.may_fail = true;
            if (may_be_given_up) {
                estranged_.insert({each.source, each.target});
            }
        }
    }
}

void model::cut_for_long(int node) {
    dice_->note("long cut", node);
    end_disturbance();
    const milliseconds length(dice_->between(longest_brief_cut.count(), past_a_time_out.count()));
    excuse_routes_of(node, length > nearly_a_time_out);
    inject("cut", node);
    send_burst();
    pass(length);
    inject("join", node);
    // A time-out that has nearly run out would hit routes that are made now.
    pass(past_a_time_out);
}

// What needs memory to connect, or for its first 32-bit atomic, may fail. Nothing may hang.
void model::run_short_for_long(int node) {
    dice_->note("long shortage", node);
    end_disturbance();
    had_long_shortage_ = true;
    excuse_routes_of(node, true);
    begin_shortage(node, false);
    disturbed_until_ = elapsed_ + past_a_time_out;
    for (int bursts = 0; bursts < 10; ++bursts) {
        send_burst();
        pass(past_a_time_out / 10);
    }
    pass(past_a_time_out);
}

// Whether its senders' requests wait, since it has as many unread messages as RX_QUEUE_LEN allows.
// RC's own messages take buffers too, so there the adapter is asked.
bool model::is_out_of_buffers(const rank& busy) {
    if (is("rc_mlx4")) {
        const int64_t before = counter("rnr_naks");
        pass(5ms);
        return counter("rnr_naks") > before;
    }
    size_t unread = 0;
    for (const route& each : routes_) {
        if (each.target == &busy) {
            unread += each.unread_longer_than(is("xrc_mlx4") ? longest_short_message : 0);
        }
    }
    return unread >= std::stoul(settings_["IB_RX_QUEUE_LEN"]);
}

// The two cases in which, by the manual, a rank that is out of buffers delays traffic to another:
// on XRC that to its node, and anywhere that of a sender whose CQ or pool was made tiny.
bool model::may_wait_for(const route& other, const rank& busy) {
    const bool is_tiny = settings_["IB_TX_MAX_BUFS"] != "inf" ||
                         (!is("ud_mlx4") && settings_["RC_TX_CQ_LEN"] == "16");
    return (is_tiny || (is("xrc_mlx4") && other.target_node == busy.node)) &&
           std::ranges::any_of(routes_, [&](const route& each) {
               return each.source == other.source && each.target == &busy;
           });
}

// For longer than any time-out. That fails nothing, and delays only the rank's own traffic.
void model::compute_for_long(rank& busy) {
    dice_->note("long computation on node", busy.node);
    end_disturbance();
    busy.doing = rank::activity::computing;
    if (dice_->one_in(2)) {
        incast(busy);
    }
    for (int bursts = 0; bursts < 20; ++bursts) {
        send_burst();
        pass(1ms);
    }
    std::vector<route*> others;
    for (route& each : routes_) {
        if (each.is_open() && !each.may_fail && each.source != &busy && each.target != &busy) {
            others.push_back(&each);
            each.start_flush();
        }
    }
    pass(past_a_time_out);
    const bool is_full = is_out_of_buffers(busy);
    for (const route* each : others) {
        EXPECT_TRUE(each->is_idle() || (is_full && may_wait_for(*each, busy)))
            << "route " << each->id << " waits for a third rank";
    }
    busy.doing = rank::activity::running;
}

// One at a time, and with calm between, so that together they never reach a time-out.
void model::disturb_briefly() {
    if (undo_disturbance_ || elapsed_ < disturbed_until_ + calm_between) {
        return;
    }
    rank& victim = any_rank();
    const size_t kind = dice_->below(3);
    disturbed_until_ =
        elapsed_ +
        milliseconds(dice_->below((kind == 0 ? longest_brief_cut : longest_pause).count()));
    if (kind == 0) {
        dice_->note("brief cut", victim.node);
        inject("cut", victim.node);
        undo_disturbance_ = [node = victim.node] { inject("join", node); };
    } else if (kind == 1) {
        dice_->note("pause on node", victim.node);
        victim.doing = dice_->one_in(2) ? rank::activity::stopped : rank::activity::computing;
        undo_disturbance_ = [&victim] { victim.doing = rank::activity::running; };
    } else {
        begin_shortage(victim.node, dice_->one_in(3));
    }
}

void model::begin_shortage(int node, bool of_one_registration) {
    dice_->note("shortage on node", node, of_one_registration ? 1 : 0);
    set_shortage_ = [=](bool is_on) {
        if (of_one_registration) {
            inject(std::string("fail-command command=reg_mr nth=") + (is_on ? "1" : "0"), node);
        } else {
            is_on ? refuse_registrations(node) : allow_registrations(node);
        }
    };
    set_shortage_(true);
    undo_disturbance_ = [this] { std::exchange(set_shortage_, nullptr)(false); };
}

// The application's own calls would report the shortage to it, which is not what is tested here.
void model::despite_shortage(const std::function<void()>& allocate) const {
    if (set_shortage_) {
        set_shortage_(false);
    }
    allocate();
    if (set_shortage_) {
        set_shortage_(true);
    }
}

void model::end_disturbance() {
    if (undo_disturbance_) {
        dice_->note("calm", 0);
        std::exchange(undo_disturbance_, nullptr)();
    }
}

void model::pass(milliseconds time) {
    dice_->note("wait", time.count());
    for (; time > 0ms; --time) {
        run_for(1ms);
        lockstep::read_device_events();
        if (++elapsed_ >= disturbed_until_) {
            end_disturbance();
        }
    }
}

void model::finish() {
    end_disturbance();
    for (route& each : routes_) {
        if (each.is_open() && !HasFailure()) {
            each.start_flush();
        }
    }
    std::string unfinished;
    const auto is_done = [&] {
        unfinished.clear();
        for (const route& each : routes_) {
            unfinished += each.unfinished();
        }
        return HasFailure() ||
               (unfinished.empty() && std::ranges::all_of(ranks_, &rank::is_flushed));
    };
    EXPECT_TRUE(run_until(is_done)) << "it hangs:\n" << unfinished;
    while (!ranks_.empty()) {
        remove_rank(ranks_.front(), true);
    }

    std::vector<std::string> log = take_log();
    std::erase_if(log, [this](const std::string& line) { // a rank that cannot accept says why
        return had_long_shortage_ && line.find("MTT") != std::string::npos &&
               line.find("connection to") == std::string::npos;
    });
    const auto failures = std::ranges::count_if(routes_, &route::has_failed);
    EXPECT_EQ(std::ssize(log), failures) << "each failure is logged once, and nothing else";
    if (HasFailure()) {
        ADD_FAILURE() << testing::PrintToString(settings_) << "\njitter " << has_jitter_
                      << ", loss " << loss_ << ", log " << testing::PrintToString(log);
    }
    routes_.clear();
    shaky_.clear();
    estranged_.clear();
}

} // namespace uct_test
