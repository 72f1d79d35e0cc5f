// SPDX-License-Identifier: BSD-3-Clause
// All that the doctor writes or reads as JSON. The readers throw if the text is anything else.
#pragma once

#include "tools/doctor/fabric/records.h"

namespace doctor {

std::string to_json(const report& found);

// Each of these is one line.
std::string to_json(const fabric::member& card);
std::string to_json(const fabric::member_result& result);
fabric::member member_from_json(const std::string& text);
fabric::member_result result_from_json(const std::string& text);

} // namespace doctor
