// SPDX-License-Identifier: BSD-3-Clause
// The registers of BAR 0 and the pages of BAR 2.
#include "sim/pci/function.h"

#include "sim/card/scheduler.h"
#include "sim/card/uar.h"
#include "sim/fabric/report.h"

#include <cstring>
#include <endian.h>

namespace mlx4sim {
namespace {

constexpr uint32_t command_register_offset = 0x80680;
constexpr uint32_t reset_register_offset = 0xf0010;

// In the command register.
namespace hcr {
constexpr size_t in_parameter = 0, modifier = 8, out_parameter = 12, token = 20, control = 24;
constexpr uint32_t go = 1U << 23, wants_event = 1U << 22;
} // namespace hcr

// The first doorbell pages each serve four event queues.
constexpr uint32_t eq_doorbell_offset = 0x800;
constexpr uint32_t eq_doorbell_size = 8;
constexpr uint32_t eqs_in_page = 4;
constexpr uint32_t eq_pages = 128;

// The machine blocks the signals that it handles, and so needs no mask of the lock's.
constexpr auto signals_blocked = fabric_lock::mode::in_signal_handler;

} // namespace

uint64_t pci_function::read(uint64_t address) {
    const auto place = config_.decode(address);
    const fabric_lock lock(signals_blocked);
    if (place && place->bar == 0) {
        return read_register(place->offset) | uint64_t{read_register(place->offset + 4)} << 32U;
    }
    if (place) {
        violation(firmware_.card, "bad-register", name_of(firmware_.card),
                  text("register 0x%x was read; the doorbell and BlueFlame pages are for stores",
                       place->offset % uar_page_size));
    }
    return UINT64_MAX;
}

// Any other register reads as 0, which tells the driver that it may own and reset the adapter.
uint32_t pci_function::read_register(uint32_t offset) const {
    if (const uint32_t at = offset - command_register_offset; at <= hcr::control) {
        return htobe32(be32(&command_[at]));
    }
    if (const uint32_t at = offset - config_space::msix_table_offset;
        at < config_space::msix_table_size) {
        return config_.read_msix(at);
    }
    if (offset == clock_offset || offset == clock_offset + 4) {
        return htobe32(
            static_cast<uint32_t>(core_clock_cycles() >> (offset == clock_offset ? 32U : 0U)));
    }
    return offset == error_buffer_offset && firmware_.card.failed ? htobe32(1) : 0;
}

void pci_function::write(uint64_t address, uint64_t value, uint32_t size) {
    const auto place = config_.decode(address);
    if (place && place->bar == 0) {
        write_register(place->offset, static_cast<uint32_t>(value));
    } else if (place) {
        write_uar(place->offset,
                  {reinterpret_cast<const uint8_t*>(&value), std::min<size_t>(size, sizeof value)});
    }
}

void pci_function::write_register(uint32_t offset, uint32_t value) {
    if (const uint32_t at = offset - command_register_offset; at <= hcr::control) {
        memcpy(&command_[at], &value, sizeof value);
        if (at == hcr::control && (be32toh(value) & hcr::go) != 0) {
            run_command();
        }
    } else if (offset - config_space::msix_table_offset < config_space::msix_table_size) {
        config_.write_msix(offset - config_space::msix_table_offset, value);
    } else if (offset == reset_register_offset) {
        reset();
    }
}

void pci_function::write_uar(uint32_t offset, std::span<const uint8_t> data) {
    const uint32_t page = offset / uar_page_size;
    const uint32_t within = offset % uar_page_size;
    if (page < eq_pages && within >= eq_doorbell_offset && data.size() == sizeof(uint32_t)) {
        const uint32_t number =
            page * eqs_in_page + (within - eq_doorbell_offset) / eq_doorbell_size;
        firmware_.events.ring_doorbell(number, be32(data.data()));
    } else {
        store_to_uar(firmware_.page(page),
                     page < uar_pages ? uar_page::doorbell : uar_page::blueflame, within, data);
    }
}

void pci_function::reset() {
    const fabric_lock lock(signals_blocked);
    firmware_.reset();
    command_ = {};
}

// A command ends inside the store that starts it.
void pci_function::run_command() {
    const fabric_lock lock(signals_blocked);
    const uint32_t control = be32(&command_[hcr::control]);
    firmware_command asked{.opcode = static_cast<uint16_t>(control & 0xfffU),
                           .variant = static_cast<uint8_t>(control >> 12U & 0xfU),
                           .modifier = be32(&command_[hcr::modifier]),
                           .in_parameter = be64(&command_[hcr::in_parameter]),
                           .out_parameter = be64(&command_[hcr::out_parameter])};
    const auto status = static_cast<uint8_t>(execute(firmware_, asked));
    put_be64(&command_[hcr::out_parameter], asked.out_parameter);
    put_be32(&command_[hcr::control], uint32_t{status} << 24U | (control & mask24 & ~hcr::go));
    if (!shared().held) {
        run_due_work();
    }
    if ((control & hcr::wants_event) != 0) {
        event done{event_type::command};
        put_be16(done.data + 2, be16(&command_[hcr::token]));
        done.data[11] = status;
        put_be64(done.data + 12, asked.out_parameter);
        firmware_.events.post(done);
    }
}

} // namespace mlx4sim
