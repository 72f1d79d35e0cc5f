// SPDX-License-Identifier: BSD-3-Clause
// What passes between `mlx4sim vm` and its guest, over two virtio serial ports. Both ends are the
// same build, so structures travel as they are.
#pragma once

#include "sim/control/requests.h"
#include "sim/vm/descriptor.h"

#include <vector>

namespace mlx4sim {

inline constexpr const char* agent_port = "/dev/vport0p1";
inline constexpr const char* control_port = "/dev/vport0p2";

// Set in the guest, where the API and `mlx4sim inject` must ask the host.
inline constexpr const char* guest_variable = "MLX4SIM_GUEST";

// On the agent's port, each frame is a header and `size` bytes.
struct frame_header {
    enum class kind : uint32_t {
        output,
        error_output,
        wants_input, // the host answers with one `input` frame, which is empty at the end
        input,
        heartbeat,
        report, // the output of the job's `report_script`, just before `exited`
        exited, // one byte: the status, as a shell would give it
    };
    static constexpr size_t max_size = 16384;

    kind what;
    uint32_t size;
};

inline bool send_frame_to(int fd, frame_header::kind what, std::string_view payload = {}) {
    const frame_header header{what, static_cast<uint32_t>(payload.size())};
    return write_all(fd, std::string(bytes_of(header)).append(payload));
}

// On the control port. The tag tells a reply from one that a killed process has left behind.
template <class T>
struct tagged {
    uint64_t tag;
    T body;
};

// What the agent is to run. It reads this from its standard input.
struct guest_job {
    uid_t user = 0;
    std::vector<gid_t> groups; // the first is the primary one
    std::string directory;
    std::string library;       // to preload, for the API of mlx4sim.h
    std::string report_script; // for the shell, as root, once the command has ended; or empty
    std::vector<std::string> command, environment;

    std::string encode() const;
    static guest_job decode(std::istream& in);
};

// In the guest: has the host serve a request.
control_reply submit_to_host(const control_request& asked);

// In the guest, as its first process: runs the job, and passes on its input and output.
[[noreturn]] void run_agent();

} // namespace mlx4sim
