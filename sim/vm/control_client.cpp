// SPDX-License-Identifier: BSD-3-Clause
// The guest's end of the control port.
#include "sim/fabric/os.h"
#include "sim/vm/guest_link.h"

#include <cstring>

namespace mlx4sim {
namespace {

// One process at a time can have the port open, which keeps requests apart.
descriptor open_control_port() {
    const timespec pause{0, millisecond};
    int fd = -1;
    while ((fd = os::open(control_port, O_RDWR)) < 0 && errno == EBUSY) {
        nanosleep(&pause, nullptr);
    }
    return descriptor(fd);
}

} // namespace

control_reply submit_to_host(const control_request& asked) {
    const descriptor link = open_control_port();
    const tagged<control_request> request{os::monotonic_ns(), asked};
    tagged<control_reply> reply{};
    bool good = write_all(link.get(), bytes_of(request));
    while (good && reply.tag != request.tag) {
        good = read_all(link.get(), &reply, sizeof reply);
    }
    if (!good) {
        return {.value = -1, .message = text("cannot reach 'mlx4sim vm' through %s", control_port)};
    }
    return reply.body;
}

} // namespace mlx4sim
