// SPDX-License-Identifier: BSD-3-Clause
// Writes the counters as JSON.
#include "sim/cli/stats.h"

#include "sim/fabric/network.h"

#include <ostream>

namespace mlx4sim {
namespace {

void write_fields(std::ostream& out, const counters& set, size_t fields = counter_count) {
    for (size_t index = 0; index < fields; ++index) {
        out << (index == 0 ? "" : ", ") << '"' << counter_names[index]
            << "\": " << set.values[index];
    }
}

void write_adapter(std::ostream& out, const adapter& card) {
    out << "\n      {";
    write_fields(out, card.counted);
    out << ", \"ports\": [";
    for (const port& via : card.ports) {
        out << (&via == card.ports ? "" : ",") << "\n        {";
        write_fields(out, via.counted, port_counter_count);
        out << '}';
    }
    out << "]}";
}

void write_node(std::ostream& out, const node& host) {
    out << "\n    {";
    write_fields(out, host.counted);
    out << ", \"adapters\": [";
    for (unsigned index = 0; index < host.set.adapters; ++index) {
        out << (index == 0 ? "" : ",");
        write_adapter(out, adapter_of(host, index));
    }
    out << "]}";
}

} // namespace

void write_stats(std::ostream& out) {
    const fabric& all = shared();
    unsigned last_used = max_nodes - 1;
    while (last_used > 0 && all.nodes[last_used].boots == 0) {
        --last_used;
    }
    out << "{\n  \"total\": {";
    write_fields(out, all.counted);
    out << "},\n  \"nodes\": [";
    for (unsigned id = 0; id <= last_used; ++id) {
        out << (id == 0 ? "" : ",");
        write_node(out, all.nodes[id]);
    }
    out << "\n  ],\n  \"prices\": {\"dma_read\": " << price::dma_read
        << ", \"message\": " << price::message << ", \"descriptor\": " << price::descriptor
        << ", \"sending_qps\": " << price::sending_qps
        << ", \"receiving_qps\": " << price::receiving_qps << "}\n}\n";
}

} // namespace mlx4sim
