// SPDX-License-Identifier: BSD-3-Clause
// The doctor's command line.
#pragma once

#include <string>

namespace doctor {

struct options {
    enum class task { node, plug_in, fabric, summarize };
    enum class style { text, brief, json };

    task chosen = task::node;
    style output = style::text;
    std::string directory;
    unsigned ranks = 64;
    unsigned nodes = 0;
    unsigned wait_seconds = 20;
    bool self_test = false;
    bool strict = false;
};

// Ends the process after --help and --version, and with status 2 after a mistake.
options parse_options(int argc, char** argv);

} // namespace doctor
