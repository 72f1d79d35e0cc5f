// SPDX-License-Identifier: BSD-3-Clause
// Connects two emulated nodes, and drives them between measurements.
#include "bench/rig.h"

#include "bench/adapter.h"

#include <cstdlib>
#include <thread>

namespace bench {

node open_emulated_node(const std::string& transport, int number) {
    mlx4sim_set_node(number);
    return {transport, "mlx4_0:1"};
}

namespace {

// The interfaces that are opened next read the setting.
node open_first_node(const std::string& transport, bool may_use_rings) {
    setenv("UCX_MLX4_EAGER_RINGS", may_use_rings ? "auto" : "0", 1);
    return open_emulated_node(transport, 0);
}

} // namespace

rig::rig(const std::string& transport, int endpoints, bool may_use_rings)
    : here(open_first_node(transport, may_use_rings)), there(open_emulated_node(transport, 1)),
      sender(here, endpoints), receiver(there, endpoints) {
    for (int i = 0; i < endpoints; ++i) {
        endpoints_.push_back(sender.connect(receiver, false));
        if (transport == "xrc_mlx4") { // it joins at its first operation, which it refuses
            uct_ep_put_short(endpoints_.back(), nullptr, 0, 0, 0);
        }
        settle();
    }
    flush();
}

// A handshake waits for UCX's asynchronous thread, which under Valgrind runs only if we sleep.
void rig::flush() {
    for (settle(); !sender.is_flushed() || !receiver.is_flushed(); settle()) {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
}

rig::~rig() {
    flush();
    mlx4sim_resume(); // closing, and the next rig's self-tests, may wait for the adapter
}

void rig::settle() {
    // Two quiet rounds, since a progress call may post a reply and still report no work.
    for (int quiet = 0; quiet < 2;) {
        const unsigned work = step_adapter() + sender.progress() + receiver.progress();
        quiet = work == 0 ? quiet + 1 : 0;
    }
}

} // namespace bench
