// SPDX-License-Identifier: BSD-3-Clause
// All that the doctor writes or reads as JSON. The readers throw if the text is anything else.
#pragma once

#include "tools/doctor/fabric/records.h"
#include "tools/doctor/summary.h"

namespace doctor {

std::string to_json(const report& found);
std::string to_json(const job_summary& job);
mlx4::report::process process_from_json(const std::string& text);

// Each of these is one line.
std::string to_json(const fabric::member& card);
std::string to_json(const fabric::member_result& result);
fabric::member member_from_json(const std::string& text);
fabric::member_result result_from_json(const std::string& text);

} // namespace doctor
