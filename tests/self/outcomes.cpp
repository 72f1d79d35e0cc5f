// SPDX-License-Identifier: BSD-3-Clause
// One case for each way in which a test can end, for the harness's own tests.
#include <gtest/gtest.h>

#include <cstdlib>

TEST(outcome, passes) {
    SUCCEED();
}

TEST(outcome, fails) {
    FAIL() << "on purpose";
}

TEST(outcome, crashes) {
    std::abort();
}

TEST(outcome, skips) {
    GTEST_SKIP() << "on purpose";
}

TEST(outcome, spoils_the_exit_status) {
    ASSERT_EQ(std::atexit([] { std::_Exit(EXIT_FAILURE); }), 0);
}
