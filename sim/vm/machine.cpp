// SPDX-License-Identifier: BSD-3-Clause
// One thread does everything, so the card needs no lock against the guest's accesses.
#include "sim/vm/machine.h"

#include "sim/card/scheduler.h"
#include "sim/cli/process.h"
#include "sim/vm/proxy.h"

#include <cinttypes>
#include <poll.h>
#include <sys/signalfd.h>

namespace mlx4sim {
namespace {

constexpr uint64_t longest_wait = 20 * millisecond;
constexpr size_t chunk = 4096;

// The emulated CPU is slow, and all of a job's processes share it.
constexpr uint64_t guest_doorbell_patience = 10'000 * millisecond;

enum source : uint8_t { signals, console, qtest, agent, control, input, first_proxy };

} // namespace

descriptor catch_ending_signals() {
    sigset_t caught;
    sigemptyset(&caught);
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) {
        sigaddset(&caught, number);
    }
    sigprocmask(SIG_BLOCK, &caught, nullptr);
    return descriptor(checked(signalfd(-1, &caught, SFD_CLOEXEC), "watch for signals"));
}

int machine::run() {
    while (!status_) {
        const uint64_t start = os::monotonic_ns();
        const uint64_t pause = tick();
        send_interrupts();
        wait_and_serve(pause);
        // Time in which we were suspended, or kept from writing, is not held against the guest.
        silence_ += std::min(os::monotonic_ns() - start, 2 * longest_wait);
        if (silence_ > hang_timeout_) {
            fail("hangs");
        }
    }
    return *status_;
}

// Returns how long it is until more work falls due.
uint64_t machine::tick() {
    const fabric_lock lock(fabric_lock::mode::in_signal_handler);
    if (shared().held) {
        return longest_wait;
    }
    adapters_.tick();
    watch_for_unrung_wqes(guest_doorbell_patience);
    return std::min(longest_wait, shared().earliest_wake - now());
}

// A reply waits for the interrupts that its request has caused, so that a program which injects a
// fault or steps the adapter finds the events afterwards.
void machine::send_interrupts() {
    for (const auto& [address, data] : adapters_.take_interrupts()) {
        write_all(guest_.qtest.get(), text("writel 0x%" PRIx64 " 0x%x\n", address, data).c_str());
        ++interrupts_in_flight_;
    }
    if (interrupts_in_flight_ == 0) {
        write_all(guest_.control.get(), std::exchange(unsent_replies_, {}));
    }
}

void machine::wait_and_serve(uint64_t pause) {
    std::vector<pollfd> ready;
    for (const int fd : {signals_, guest_.console.get(), guest_.qtest.get(), guest_.agent.get(),
                         guest_.control.get(), wants_input_ ? STDIN_FILENO : -1}) {
        ready.push_back({fd, POLLIN, 0});
    }
    for (const descriptor& proxy : guest_.proxies) {
        ready.push_back({proxy.get(), POLLIN, 0});
    }
    const timespec limit{0, static_cast<long>(pause)};
    ppoll(ready.data(), ready.size(), &limit, nullptr);
    const auto has_news = [&](size_t from) { return ready[from].revents != 0 && !status_; };

    if (has_news(signals)) {
        take_signal();
    }
    if (has_news(console)) {
        log_.take(read_some(ready[console].fd, chunk));
    }
    if (has_news(qtest)) { // one line for each write
        interrupts_in_flight_ -=
            static_cast<size_t>(std::ranges::count(read_some(ready[qtest].fd, chunk), '\n'));
    }
    size_t proxy = first_proxy;
    for (pci_function& function : adapters_.functions()) {
        if (has_news(proxy) && !serve_proxy(ready[proxy].fd, function)) {
            fail("has stopped");
        }
        ++proxy;
    }
    if (has_news(agent)) {
        take_frame();
    }
    if (has_news(control)) {
        take_request();
    }
    if (has_news(input)) {
        wants_input_ = false;
        send_frame_to(guest_.agent.get(), frame_header::kind::input,
                      read_some(STDIN_FILENO, chunk));
    }
}

void machine::take_frame() {
    frame_header header{};
    std::string payload;
    const bool whole = read_all(guest_.agent.get(), &header, sizeof header) &&
                       header.size <= frame_header::max_size;
    payload.resize(whole ? header.size : 0);
    if (!whole || !read_all(guest_.agent.get(), payload.data(), payload.size())) {
        return fail("has stopped");
    }
    silence_ = 0;
    switch (header.what) {
    case frame_header::kind::output:
        write_all(STDOUT_FILENO, payload);
        break;
    case frame_header::kind::error_output:
        write_all(STDERR_FILENO, payload);
        break;
    case frame_header::kind::wants_input:
        wants_input_ = true;
        break;
    case frame_header::kind::report:
        report_ = payload;
        break;
    case frame_header::kind::exited:
        status_ = static_cast<uint8_t>(payload.at(0));
        break;
    default:
        break;
    }
}

void machine::take_request() {
    tagged<control_request> request{};
    if (!read_all(guest_.control.get(), &request, sizeof request)) {
        return fail("has stopped");
    }
    const tagged<control_reply> reply{request.tag, serve(adapters_, request.body)};
    unsent_replies_ += bytes_of(reply);
}

// Nothing of the guest outlasts it, so its command is given no time to clean up.
void machine::take_signal() {
    signalfd_siginfo info{};
    read_all(signals_, &info, sizeof info);
    status_ = signal_status_base + static_cast<int>(info.ssi_signo);
}

void machine::fail(const char* how) {
    fcntl(guest_.console.get(), F_SETFL, O_NONBLOCK);
    for (std::string rest; !(rest = read_some(guest_.console.get(), chunk)).empty();) {
        log_.take(rest);
    }
    os::complain(text("the guest %s; its kernel's last lines:", how));
    log_.print_last_lines();
    status_ = guest_failure_status;
}

} // namespace mlx4sim
