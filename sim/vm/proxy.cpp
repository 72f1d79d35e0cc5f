// SPDX-License-Identifier: BSD-3-Clause
// QEMU keeps this protocol to itself and may change it: see its include/hw/remote/mpqemu-link.h.
#include "sim/vm/proxy.h"

#include "sim/vm/descriptor.h"

#include <stdexcept>

namespace mlx4sim {
namespace {

enum class proxy_command : int32_t {
    memory_map, // of no use: we made the RAM. Its descriptors are dropped when it is read
    reply,
    config_write,
    config_read,
    bar_write,
    bar_read,
    interrupt_files, // of no use without KVM
    reset,
};

struct proxy_header {
    proxy_command command;
    uint64_t size;
};

union proxy_body {
    struct {
        uint32_t offset, value, size;
    } config;
    struct {
        uint64_t address, value;
        uint32_t size;
    } bar;
    uint8_t largest[256];
};

struct proxy_reply {
    proxy_header header;
    uint64_t value;
};

} // namespace

bool serve_proxy(int socket, pci_function& function) {
    proxy_header header{};
    proxy_body body{};
    if (!read_all(socket, &header, sizeof header)) {
        return false;
    }
    if (header.size > sizeof body || header.command < proxy_command::memory_map ||
        header.command > proxy_command::reset) {
        throw std::runtime_error(
            "this QEMU's x-pci-proxy-dev speaks another protocol; 7.2 is known to work");
    }
    if (!read_all(socket, &body, header.size)) {
        return false;
    }
    proxy_reply answer{{proxy_command::reply, sizeof answer.value}, 0};
    switch (header.command) {
    case proxy_command::config_write:
        function.config().write(body.config.offset, body.config.value, body.config.size);
        break;
    case proxy_command::config_read:
        answer.value = function.config().read(body.config.offset, body.config.size);
        break;
    case proxy_command::bar_write:
        function.write(body.bar.address, body.bar.value, body.bar.size);
        break;
    case proxy_command::bar_read:
        answer.value = function.read(body.bar.address);
        break;
    case proxy_command::reset:
        function.reset();
        break;
    default:
        return true;
    }
    return write_all(socket, bytes_of(answer));
}

} // namespace mlx4sim
