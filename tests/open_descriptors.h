// SPDX-License-Identifier: BSD-3-Clause
// For the tests that look for leaked or wasted descriptors.
#pragma once

#include <filesystem>

// The count includes the one that reads the list.
inline long open_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}
