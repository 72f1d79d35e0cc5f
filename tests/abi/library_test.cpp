// SPDX-License-Identifier: BSD-3-Clause
// What abi::library says of the UCX libraries that this program is linked with.
#include "abi/library.h"
#include "abi/ucx.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

namespace mlx4::abi {
namespace {

TEST(library, finds_only_what_it_defines_itself) {
    const library libuct(dlsym(RTLD_DEFAULT, "uct_md_open"));
    EXPECT_EQ(libuct.find<void>("uct_md_close"), dlsym(RTLD_DEFAULT, "uct_md_close"));
    ASSERT_NE(dlsym(RTLD_DEFAULT, "ucs_status_string"), nullptr);
    EXPECT_EQ(libuct.find<void>("ucs_status_string"), nullptr);
    EXPECT_EQ(libuct.find<void>("no_such_function"), nullptr);
    EXPECT_EQ(dlerror(), nullptr);
}

TEST(library, lets_others_replace_only_what_it_calls_through_the_dynamic_linker) {
    const library libuct(dlsym(RTLD_DEFAULT, "uct_md_open"));
    EXPECT_TRUE(libuct.lets_others_replace("ucs_status_string"));
    EXPECT_FALSE(libuct.lets_others_replace("uct_md_open")); // exported, but never called there
}

TEST(library, of_an_address_in_no_library_has_nothing) {
    const int on_the_stack = 0;
    const library none(&on_the_stack);
    EXPECT_EQ(none.find<void>("uct_md_open"), nullptr);
    EXPECT_FALSE(none.lets_others_replace("uct_md_open"));
}

} // namespace
} // namespace mlx4::abi
