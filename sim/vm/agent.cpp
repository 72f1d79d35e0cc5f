// SPDX-License-Identifier: BSD-3-Clause
// The guest's first process, once the driver is loaded and the host's files are its root.
#include "sim/cli/process.h"
#include "sim/cli/setup.h"
#include "sim/vm/guest_link.h"

#include <cstring>
#include <grp.h>
#include <iostream>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

namespace mlx4sim {
namespace {

using frame = frame_header::kind;

constexpr int heartbeat_period_ms = 500;
constexpr rlim_t open_files = 16384;

struct pipe_ends {
    pipe_ends() {
        int ends[2] = {};
        checked(pipe2(ends, O_CLOEXEC), "make a pipe");
        reader = descriptor(ends[0]);
        writer = descriptor(ends[1]);
    }

    descriptor reader, writer;
};

[[noreturn]] void become_command(guest_job& job) {
    const rlimit no_limit{RLIM_INFINITY, RLIM_INFINITY};
    const rlimit files{open_files, open_files};
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    setsid();
    setrlimit(RLIMIT_MEMLOCK, &no_limit); // as on a cluster's nodes
    setrlimit(RLIMIT_NOFILE, &files);
    if (chdir(job.directory.c_str()) != 0 || setgroups(job.groups.size(), job.groups.data()) != 0 ||
        setgid(job.groups.front()) != 0 || setuid(job.user) != 0) {
        os::complain(
            text("cannot start in %s in the guest: %s", job.directory.c_str(), strerror(errno)));
        _exit(not_executable_status);
    }
    std::vector<char*> environment = argument_vector(job.environment);
    environ = environment.data();
    setenv(guest_variable, "1", 1);
    preload(job.library, "/dev/shm");
    exec_or_exit(argument_vector(job.command).data());
}

// Runs a shell script, and returns as much of its output as one frame holds.
std::string output_of(const std::string& script) {
    pipe_ends stream;
    if (checked(fork(), "fork") == 0) {
        dup2(stream.writer.get(), STDOUT_FILENO);
        std::vector<std::string> command = {"/bin/sh", "-c", script};
        exec_or_exit(argument_vector(command).data());
    }
    stream.writer = descriptor();
    std::string output;
    for (std::string part;
         !(part = read_some(stream.reader.get(), frame_header::max_size - output.size()))
              .empty();) {
        output += part;
    }
    return output;
}

class agent {
public:
    explicit agent(guest_job job)
        : link_(checked(os::open(agent_port, O_RDWR), "open the port to the host")),
          report_script_(job.report_script) {
        sigset_t held;
        sigemptyset(&held);
        sigaddset(&held, SIGCHLD);
        sigaddset(&held, SIGPIPE);
        sigprocmask(SIG_BLOCK, &held, nullptr);
        signals_ = descriptor(checked(signalfd(-1, &held, SFD_CLOEXEC), "watch for signals"));

        pipe_ends streams[3];
        for (const pipe_ends& stream : streams) { // so that the command can open /dev/stdout
            checked(fchown(stream.reader.get(), job.user, job.groups.front()), "give away a pipe");
        }
        child_ = checked(fork(), "fork");
        if (child_ == 0) {
            dup2(streams[0].reader.get(), STDIN_FILENO);
            dup2(streams[1].writer.get(), STDOUT_FILENO);
            dup2(streams[2].writer.get(), STDERR_FILENO);
            become_command(job);
        }
        input_ = std::move(streams[0].writer);
        output_ = std::move(streams[1].reader);
        errors_ = std::move(streams[2].reader);
        for (const descriptor* ours : {&input_, &output_, &errors_}) {
            fcntl(ours->get(), F_SETFL, O_NONBLOCK);
        }
    }

    void run() {
        send_frame_to(link_.get(), frame::wants_input);
        while (!status_) {
            serve_once();
        }
        // A pipe holds four frames. What the command's children write later is of no interest.
        for (int frames = 0; frames < 4; ++frames) {
            pass_on(output_, frame::output);
            pass_on(errors_, frame::error_output);
        }
        if (!report_script_.empty()) {
            send_frame_to(link_.get(), frame::report, output_of(report_script_));
        }
        send_frame_to(link_.get(), frame::exited, bytes_of(*status_));
    }

private:
    void serve_once() {
        pollfd ready[] = {{output_.get(), POLLIN, 0},
                          {errors_.get(), POLLIN, 0},
                          {link_.get(), POLLIN, 0},
                          {unwritten_.empty() ? -1 : input_.get(), POLLOUT, 0},
                          {signals_.get(), POLLIN, 0}};
        if (poll(ready, std::size(ready), heartbeat_period_ms) == 0) {
            send_frame_to(link_.get(), frame::heartbeat);
        }
        if (ready[0].revents != 0) {
            pass_on(output_, frame::output);
        }
        if (ready[1].revents != 0) {
            pass_on(errors_, frame::error_output);
        }
        if (ready[2].revents != 0) {
            take_input();
        }
        if (ready[3].revents != 0) {
            feed_input();
        }
        if (ready[4].revents != 0) {
            reap();
        }
    }

    void pass_on(descriptor& stream, frame as) {
        if (const std::string data = read_some(stream.get(), frame_header::max_size);
            !data.empty()) {
            send_frame_to(link_.get(), as, data);
        } else {
            stream = descriptor();
        }
    }

    void take_input() {
        frame_header header{};
        read_all(link_.get(), &header, sizeof header);
        unwritten_.resize(header.size);
        read_all(link_.get(), unwritten_.data(), unwritten_.size());
        if (unwritten_.empty()) {
            input_ = descriptor();
        }
    }

    void feed_input() {
        const ssize_t written = write(input_.get(), unwritten_.data(), unwritten_.size());
        if (written < 0 && errno == EPIPE) {
            input_ = descriptor();
        } else if (written > 0 && unwritten_.erase(0, static_cast<size_t>(written)).empty()) {
            send_frame_to(link_.get(), frame::wants_input);
        }
    }

    // Orphans come to the first process too. They may keep it from ever being idle.
    void reap() {
        read_some(signals_.get(), sizeof(signalfd_siginfo));
        int status = 0;
        for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
            status_ = ended == child_ ? static_cast<uint8_t>(shell_status(status)) : status_;
        }
        send_frame_to(link_.get(), frame::heartbeat);
    }

    descriptor link_, signals_, input_, output_, errors_;
    pid_t child_ = 0;
    std::string report_script_, unwritten_;
    std::optional<uint8_t> status_;
};

} // namespace

void run_agent() {
    agent first_process(guest_job::decode(std::cin));
    first_process.run();
    for (;;) { // the host ends the machine
        pause();
    }
}

} // namespace mlx4sim
