// SPDX-License-Identifier: BSD-3-Clause
// A job as a file: strings that end in NUL, each list after its length.
#include "sim/vm/guest_link.h"

#include <istream>

namespace mlx4sim {

std::string guest_job::encode() const {
    std::string out;
    const auto put = [&](const std::string& word) { out.append(word).push_back('\0'); };
    put(std::to_string(user));
    put(directory);
    put(library);
    put(report_script);
    put(std::to_string(groups.size()));
    for (const gid_t group : groups) {
        put(std::to_string(group));
    }
    for (const auto* list : {&command, &environment}) {
        put(std::to_string(list->size()));
        std::ranges::for_each(*list, put);
    }
    return out;
}

guest_job guest_job::decode(std::istream& in) {
    const auto word = [&] {
        std::string read;
        std::getline(in, read, '\0');
        return read;
    };
    const auto number = [&] { return static_cast<unsigned>(std::stoul(word())); };
    guest_job job;
    job.user = number();
    job.directory = word();
    job.library = word();
    job.report_script = word();
    job.groups.resize(number());
    std::ranges::generate(job.groups, number);
    for (auto* list : {&job.command, &job.environment}) {
        list->resize(number());
        std::ranges::generate(*list, word);
    }
    return job;
}

} // namespace mlx4sim
