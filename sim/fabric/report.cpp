// SPDX-License-Identifier: BSD-3-Clause
// Violations and the trace.
#include "sim/fabric/report.h"

#include "sim/fabric/os.h"

namespace mlx4sim {
namespace {

// One mistake in a loop must not bury its first report.
constexpr uint64_t max_printed_violations = 20;

const char* type_name(ibv_qp_type type) {
    switch (type) {
    case IBV_QPT_RC:
        return "RC";
    case IBV_QPT_UC:
        return "UC";
    case IBV_QPT_UD:
        return "UD";
    case IBV_QPT_XRC_SEND:
        return "XRC";
    case IBV_QPT_XRC_RECV:
        return "XRC target";
    case management_qp:
        return "management";
    default:
        return "raw";
    }
}

} // namespace

text device_name(const adapter& card) {
    return text("%s%u", card.is_mthca() ? "mthca" : "mlx4_", card.index);
}

text name_of(const adapter& card) {
    return text("node%u %s", card.host->id, device_name(card).c_str());
}

text name_of(const qp& queue) {
    return name_of(*queue.card).add(" %s QP 0x%x", type_name(queue.type), queue.qpn);
}

text name_of(const srq& list) {
    return name_of(*list.card).add(" SRQ 0x%x", static_cast<uint32_t>(list.number));
}

void violation(adapter& card, const char* rule, const text& subject, const text& details) {
    fabric& all = shared();
    const text report("violation [%s] %s: %s", rule, subject.c_str(), details.c_str());
    count(card, counter::violations);
    if (++all.open_violations == 1) {
        all.first_violation = report;
    }
    if (all.open_violations <= max_printed_violations) {
        os::complain(report);
    }
    if (tracing()) {
        trace(subject, text("violation [%s]", rule));
    }
}

// The file is opened for each line, because a descriptor kept open would be the program's to close.
void trace(const text& subject, const text& event) {
    const text line("%.6f %s %s\n", static_cast<double>(now()) / 1e9, subject.c_str(),
                    event.c_str());
    const int fd = os::open(shared().trace_path.c_str(), O_WRONLY | O_APPEND);
    if (fd >= 0) {
        os::write(fd, line.c_str(), line.size());
        os::close(fd);
    }
}

} // namespace mlx4sim
