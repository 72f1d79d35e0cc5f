// SPDX-License-Identifier: BSD-3-Clause
// Which processes share an XRC domain under each launcher.
#include "iface/xrc/domain.h"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <filesystem>
#include <functional>

namespace uct_test {
namespace {

class xrc_domains : public testing::Test {
protected:
    void TearDown() override { std::filesystem::remove_all(root_); }

    std::string folder(const std::string& name, bool is_private = true) const {
        namespace fs = std::filesystem;
        fs::create_directories(root_ / name);
        fs::permissions(root_ / name, is_private ? fs::perms::owner_all : fs::perms::all);
        return root_ / name;
    }

    // What a child process computes.
    static uint64_t in_child(const std::function<uint64_t()>& compute) {
        std::array<int, 2> ends{};
        uint64_t value = 0;
        EXPECT_EQ(pipe(ends.data()), 0);
        const pid_t child = fork();
        if (child == 0) {
            value = compute();
            std::_Exit(write(ends[1], &value, sizeof value) > 0 ? 0 : 1);
        }
        close(ends[1]);
        EXPECT_EQ(read(ends[0], &value, sizeof value), static_cast<ssize_t>(sizeof value));
        close(ends[0]);
        waitpid(child, nullptr, 0);
        return value;
    }

    // 0 if the rank has a domain to itself.
    static uint64_t domain_of_rank(const char* variable, const std::string& value) {
        return in_child([&] {
            setenv(variable, value.c_str(), 1);
            const mlx4::xrc_domain domain("auto");
            return domain.source() == "this process" ? 0 : domain.id();
        });
    }

    // Ranks that have `variable` share a domain if they descend from the same `daemon`.
    static void expect_one_for_each(const char* daemon, const char* variable) {
        const auto job = [&] {
            prctl(PR_SET_NAME, daemon);
            const auto rank = [&] {
                prctl(PR_SET_NAME, "wrapper");
                return domain_of_rank(variable, "1");
            };
            const uint64_t first = in_child(rank);
            return in_child(rank) == first ? first : 0;
        };
        const uint64_t first = in_child(job);
        EXPECT_NE(first, 0U);
        EXPECT_NE(in_child(job), first);
        EXPECT_EQ(domain_of_rank(variable, "1"), 0U);
    }

    const std::filesystem::path root_ = testing::TempDir() + "xrc-" + std::to_string(getpid());
};

TEST_F(xrc_domains, follow_open_mpis_job_directory_and_put_no_file_there) {
    folder("job1");
    folder("job2");
    const uint64_t first = domain_of_rank("OMPI_FILE_LOCATION", folder("job1/0"));
    EXPECT_NE(first, 0U);
    EXPECT_EQ(domain_of_rank("OMPI_FILE_LOCATION", folder("job1/1")), first);
    EXPECT_NE(domain_of_rank("OMPI_FILE_LOCATION", folder("job2/0")), first);
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root_)) {
        EXPECT_TRUE(entry.is_directory()) << entry;
    }
}

TEST_F(xrc_domains, follow_the_pmix_server_unless_others_can_use_its_directory) {
    const uint64_t first = domain_of_rank("PMIX_SERVER_TMPDIR", folder("step1"));
    EXPECT_NE(first, 0U);
    EXPECT_EQ(domain_of_rank("PMIX_SERVER_TMPDIR", folder("step1")), first);
    EXPECT_NE(domain_of_rank("PMIX_SERVER_TMPDIR", folder("step2")), first);
    EXPECT_EQ(domain_of_rank("PMIX_SERVER_TMPDIR", folder("tmp", false)), 0U);
}

TEST_F(xrc_domains, follow_slurms_step_daemon_through_a_wrapper) {
    expect_one_for_each("slurmstepd", "SLURM_JOB_ID");
}

TEST_F(xrc_domains, follow_mpichs_proxy_through_a_wrapper) {
    expect_one_for_each("hydra_pmi_proxy", "PMI_RANK");
}

} // namespace
} // namespace uct_test
