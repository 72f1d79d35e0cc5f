// SPDX-License-Identifier: BSD-3-Clause
// What a launcher would give the ranks of a job: a barrier, and a place to publish bytes. It is a
// file that they all map, so it works whatever the fabric does.
#pragma once

#include "tests/uct/ucp_side.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <vector>

namespace ucp_test {

class job_board {
public:
    // `idle` is called while a rank waits for the others.
    job_board(const char* path, unsigned own_rank, unsigned size, std::function<void()> idle)
        : rank(own_rank), ranks(size), idle_(std::move(idle)) {
        const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
        check(ranks <= most_ranks && file >= 0 && ftruncate(file, sizeof *shared_) == 0,
              "open the job's file");
        shared_ = static_cast<contents*>(
            mmap(nullptr, sizeof *shared_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
        check(shared_ != MAP_FAILED, "map the job's file");
        close(file);
    }

    void barrier() {
        barriers_ += ranks;
        for (++shared_->arrivals; shared_->arrivals < barriers_;) {
            idle_();
        }
    }

    // Returns what each rank has given.
    std::vector<std::string> exchange(const std::string& mine) {
        check(mine.size() <= sizeof shared_->slots[rank].bytes, "publish so many bytes");
        shared_->slots[rank].length = mine.copy(shared_->slots[rank].bytes, mine.size());
        barrier();
        std::vector<std::string> all;
        for (unsigned each = 0; each < ranks; ++each) {
            all.emplace_back(shared_->slots[each].bytes, shared_->slots[each].length);
        }
        barrier();
        return all;
    }

    std::vector<uint64_t> exchange(uint64_t mine) {
        std::vector<uint64_t> all;
        for (const std::string& text : exchange(std::to_string(mine))) {
            all.push_back(std::stoull(text));
        }
        return all;
    }

    const unsigned rank, ranks;

private:
    static constexpr unsigned most_ranks = 8;

    struct contents {
        std::atomic<unsigned> arrivals;
        struct {
            size_t length;
            char bytes[8192];
        } slots[most_ranks];
    };

    contents* shared_;
    unsigned barriers_ = 0;
    std::function<void()> idle_;
};

} // namespace ucp_test
