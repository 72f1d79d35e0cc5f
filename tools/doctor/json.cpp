// SPDX-License-Identifier: BSD-3-Clause
// The one file that includes the JSON library, which is slow to compile.
#include "tools/doctor/json.h"

#include "base/host_name.h"

#include <nlohmann/json.hpp>

#include <bit>

namespace mlx4 {

using address_bytes = std::array<uint8_t, sizeof(port_address)>;

static void to_json(nlohmann::json& to, const port_address& address) {
    to = std::bit_cast<address_bytes>(address);
}

static void from_json(const nlohmann::json& from, port_address& address) {
    address = std::bit_cast<port_address>(from.get<address_bytes>());
}

} // namespace mlx4

namespace doctor {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(finding, severity, topic, text, cure)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(probe_result, answered, sent, lost, microseconds)

namespace fabric {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(rail_port, name, address, qpn, traits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(member, host, rank, traits, ports, faults)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(link_result, rail, partner, unreachable, probes, data_fault)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(member_result, links, faults)
} // namespace fabric

namespace {

// Paths and messages need not be UTF-8.
std::string text_of(const json& value, int indent = -1) {
    return value.dump(indent, ' ', true, json::error_handler_t::replace);
}

json findings_of(const report& found) {
    json findings = json::array();
    for (const finding& f : found.findings()) {
        findings.push_back({{"level", name_of(f.severity)},
                            {"topic", f.topic},
                            {"text", f.text},
                            {"cure", f.cure}});
    }
    return findings;
}

} // namespace

std::string to_json(const report& found) {
    return text_of({{"host", mlx4::host_name()},
                    {"working", !found.has_problem()},
                    {"findings", findings_of(found)}},
                   1);
}

std::string to_json(const job_summary& job) {
    json interfaces = json::array();
    for (const auto& [lane, counts] : job.sum.lanes) {
        json& entry =
            interfaces.emplace_back(json{{"transport", lane.first}, {"port", lane.second}});
        for (size_t i = 0; i < mlx4::report::figure_count; ++i) {
            entry[mlx4::report::figure_names[i]] = counts.values[i];
        }
    }
    return text_of({{"processes", job.processes},
                    {"hosts", job.hosts},
                    {"unfinished", job.unfinished},
                    {"programs", job.programs},
                    {"versions", job.versions},
                    {"seconds", job.sum.seconds},
                    {"peak_pinned_bytes", job.sum.peak_pinned_bytes},
                    {"refused_registrations", job.sum.refused_registrations},
                    {"interfaces", interfaces},
                    {"findings", findings_of(job.found)}},
                   1);
}

mlx4::report::process process_from_json(const std::string& text) {
    const json from = json::parse(text);
    mlx4::report::process one;
    from.at("host").get_to(one.host);
    from.at("job").get_to(one.job);
    from.at("rank").get_to(one.rank);
    from.at("ranks").get_to(one.ranks);
    // The reports of release 0.1 lack these four, and some of the figures.
    one.program = from.value("program", one.program);
    one.version = from.value("version", one.version);
    one.seconds = from.value("seconds", one.seconds);
    one.finished = from.value("finished", one.finished);
    from.at("peak_pinned_bytes").get_to(one.peak_pinned_bytes);
    from.at("refused_registrations").get_to(one.refused_registrations);
    for (const json& entry : from.at("interfaces")) {
        auto& counts = one.lanes[{entry.at("transport"), entry.at("port")}].values;
        for (size_t i = 0; i < mlx4::report::figure_count; ++i) {
            counts[i] = entry.value(mlx4::report::figure_names[i], uint64_t{0});
        }
    }
    return one;
}

std::string to_json(const fabric::member& card) {
    return text_of(card);
}

std::string to_json(const fabric::member_result& result) {
    return text_of(result);
}

fabric::member member_from_json(const std::string& text) {
    return json::parse(text).get<fabric::member>();
}

fabric::member_result result_from_json(const std::string& text) {
    return json::parse(text).get<fabric::member_result>();
}

} // namespace doctor
