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
