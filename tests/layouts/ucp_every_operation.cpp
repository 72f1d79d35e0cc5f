// SPDX-License-Identifier: BSD-3-Clause
// One rank of a job in which all pairs exchange checked messages, all ranks contend with every
// atomic for a word of each, and each fences a flag behind data. Rank 0 prints "passed PART" or
// "wrong PART" as each part ends.
//
// usage: ucp_every_operation FILE RANK RANKS joint|separate PATIENCE
// With "separate", messages and one-sided operations have a UCP context each, as in OpenSHMEM.
// A part that takes more than PATIENCE seconds ends the rank.
#include "tests/jobs/check.h"
#include "tests/layouts/job_board.h"

#include <algorithm>
#include <numeric>

namespace {

using ucp_test::check;
using ucp_test::job_board;
using ucp_test::plain;

constexpr unsigned rounds = 8;

// What each rank maps for the others.
struct window {
    uint64_t words[3]; // the contested word, or its upper half, is the middle one
    uint64_t flag;
    uint8_t data[20000];
};

// A worker with an endpoint to each rank, its own too.
struct communicator : ucp_test::side {
    explicit communicator(ucp_context_h its_context)
        : side(its_context, false), context(its_context) {}

    void connect(job_board& job) {
        for (const std::string& peer : job.exchange(address())) {
            ucp_ep_params_t params{};
            params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
            params.address = reinterpret_cast<const ucp_address_t*>(peer.data());
            check(ucp_ep_create(worker, &params, &eps.emplace_back()) == UCS_OK, "reach a rank");
        }
    }

    ucp_context_h context;
    std::vector<ucp_ep_h> eps;
};

class rank_of_job {
public:
    rank_of_job(const char* file, unsigned rank, unsigned ranks, bool is_joint, unsigned patience)
        : job_(file, rank, ranks, [this] { idle(); }), patience_(patience) {
        constexpr uint64_t one_sided = UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
        alarm(patience_);
        rma_ =
            new communicator(ucp_test::open_context(one_sided | (is_joint ? UCP_FEATURE_TAG : 0)));
        tag_ = is_joint ? rma_ : new communicator(ucp_test::open_context(UCP_FEATURE_TAG));
    }

    void run() {
        tag_->connect(job_);
        report("messages", messages());
        if (rma_ != tag_) {
            rma_->connect(job_);
        }
        map_windows();
        contests<uint64_t>();
        contests<uint32_t>();
        report("fence", fenced_flags());
    }

private:
    void idle() {
        if (ucp_worker_progress(rma_->worker) + ucp_worker_progress(tag_->worker) == 0) {
            usleep(20);
        }
    }

    void finish(const std::vector<ucs_status_ptr_t>& requests) {
        for (ucs_status_ptr_t request : requests) {
            while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS) {
                idle();
            }
            tag_->finish(request);
        }
    }

    // After this, all that any rank has started is done.
    void settle() {
        finish({ucp_worker_flush_nbx(rma_->worker, &plain)});
        job_.barrier();
    }

    void report(const std::string& part, bool is_right) {
        const std::vector<uint64_t> verdicts = job_.exchange(is_right);
        if (job_.rank == 0) {
            std::printf("%s %s\n", std::ranges::count(verdicts, 0) == 0 ? "passed" : "wrong",
                        part.c_str());
            std::fflush(stdout);
        }
        alarm(patience_);
    }

    bool messages() {
        bool is_right = true;
        for (const size_t size : {8, 3000, 20000, 1 << 20}) {
            const bytes out = pattern(size, job_.rank);
            std::vector<bytes> in(job_.ranks, bytes(size));
            std::vector<ucs_status_ptr_t> requests;
            for (unsigned peer = 0; peer < job_.ranks; ++peer) {
                requests.push_back(
                    ucp_tag_recv_nbx(tag_->worker, in[peer].data(), size, peer, ~0UL, &plain));
                requests.push_back(
                    ucp_tag_send_nbx(tag_->eps[peer], out.data(), size, job_.rank, &plain));
            }
            finish(requests);
            for (unsigned peer = 0; peer < job_.ranks; ++peer) {
                is_right &= in[peer] == pattern(size, peer);
            }
        }
        return is_right;
    }

    void map_windows() {
        mine_ = static_cast<window*>(mmap(nullptr, sizeof(window), PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        ucp_mem_map_params_t params{};
        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        params.address = mine_;
        params.length = sizeof(window);
        ucp_mem_h mapping = nullptr;
        void* key = nullptr;
        size_t length = 0;
        check(ucp_mem_map(rma_->context, &params, &mapping) == UCS_OK &&
                  ucp_rkey_pack(rma_->context, mapping, &key, &length) == UCS_OK,
              "map a window");
        windows_ = job_.exchange(reinterpret_cast<uintptr_t>(mine_));
        for (const std::string& packed : job_.exchange({static_cast<char*>(key), length})) {
            ucp_ep_h ep = rma_->eps[keys_.size()];
            check(ucp_ep_rkey_unpack(ep, packed.data(), &keys_.emplace_back()) == UCS_OK,
                  "unpack a key");
        }
    }

    template <class Word>
    static constexpr size_t word_offset = 2 * sizeof(uint64_t) - sizeof(Word);

    template <class Word>
    volatile Word& my_word() {
        return *reinterpret_cast<Word*>(reinterpret_cast<char*>(mine_) + word_offset<Word>);
    }

    // `result` is null for an atomic that fetches nothing.
    template <class Word>
    ucs_status_ptr_t start(ucp_atomic_op_t op, unsigned target, size_t offset, const Word& operand,
                           Word* result) {
        ucp_request_param_t params{};
        params.op_attr_mask =
            UCP_OP_ATTR_FIELD_DATATYPE | (result != nullptr ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
        params.datatype = ucp_dt_make_contig(sizeof(Word));
        params.reply_buffer = result;
        return ucp_atomic_op_nbx(rma_->eps[target], op, &operand, 1, windows_[target] + offset,
                                 keys_[target], &params);
    }

    // Runs an atomic on the word of every rank at once, and returns what each held.
    template <class Word>
    std::vector<Word> fetch(ucp_atomic_op_t op, Word operand) {
        std::vector<Word> found(job_.ranks);
        std::vector<ucs_status_ptr_t> requests;
        for (unsigned target = 0; target < job_.ranks; ++target) {
            requests.push_back(start(op, target, word_offset<Word>, operand, &found[target]));
        }
        finish(requests);
        return found;
    }

    template <class Word>
    void post(ucp_atomic_op_t op, Word operand) {
        std::vector<ucs_status_ptr_t> requests;
        for (unsigned target = 0; target < job_.ranks; ++target) {
            requests.push_back(start<Word>(op, target, word_offset<Word>, operand, nullptr));
        }
        finish(requests);
        finish({ucp_worker_flush_nbx(rma_->worker, &plain)});
    }

    // `body` contends, and returns a share. The shares of all ranks and their words must add up to
    // `expected` for each rank, and the bytes around the word must stay.
    template <class Word>
    void contest(const std::string& name, Word initial, Word expected, auto&& body) {
        std::ranges::fill(mine_->words, UINT64_MAX / 3);
        my_word<Word>() = initial;
        settle();
        const Word share = body();
        settle();
        const std::vector<uint64_t> all = job_.exchange(Word(share + my_word<Word>()));
        my_word<Word>() = static_cast<Word>(UINT64_MAX / 3);
        report(name + std::to_string(8 * sizeof(Word)),
               Word(std::reduce(all.begin(), all.end())) == Word(expected * job_.ranks) &&
                   std::ranges::count(mine_->words, UINT64_MAX / 3) == std::ssize(mine_->words));
    }

    template <class Word>
    void contests() {
        const Word turns = job_.ranks * rounds;
        const Word one_to_turns = turns * (turns + 1) / 2;
        const auto sum_over_rounds = [](auto&& one_round) {
            Word sum = 0;
            for (Word round = 0; round < rounds; ++round) {
                const std::vector<Word> found = one_round(round);
                sum = std::reduce(found.begin(), found.end(), sum);
            }
            return sum;
        };
        // Each value from -turns to 0 is seen once, so the carry runs through every bit.
        contest<Word>("fetch_add", -turns, -one_to_turns, [&] {
            return sum_over_rounds([&](Word) { return fetch<Word>(UCP_ATOMIC_OP_ADD, 1); });
        });
        // Each value that is swapped in comes out once, or is there at the end.
        contest<Word>("swap", 0, one_to_turns, [&] {
            return sum_over_rounds([&](Word round) {
                return fetch<Word>(UCP_ATOMIC_OP_SWAP, job_.rank * rounds + round + 1);
            });
        });
        contest<Word>("add", 0, turns, [&] {
            return sum_over_rounds([&](Word) {
                post<Word>(UCP_ATOMIC_OP_ADD, 1);
                return std::vector<Word>();
            });
        });
        // Each success adds one to a word, and takes one from the share.
        contest<Word>("compare_swap", 0, 0, [&] {
            std::vector<Word> expected(job_.ranks);
            return sum_over_rounds([&](Word) { return increment_if(expected); });
        });
        bit_contests<Word>();
    }

    template <class Word>
    std::vector<Word> increment_if(std::vector<Word>& expected) {
        std::vector<Word> found(job_.ranks), shares;
        std::vector<ucs_status_ptr_t> requests;
        for (unsigned target = 0; target < job_.ranks; ++target) {
            found[target] = expected[target] + 1;
            requests.push_back(start(UCP_ATOMIC_OP_CSWAP, target, word_offset<Word>,
                                     expected[target], &found[target]));
        }
        finish(requests);
        for (unsigned target = 0; target < job_.ranks; ++target) {
            const bool has_won = found[target] == expected[target];
            shares.push_back(has_won ? -1 : 0);
            expected[target] = found[target] + has_won;
        }
        return shares;
    }

    // Each rank owns a bit at either end of the word. Its share counts the times that it did not
    // find them as it had left them.
    template <class Word>
    void bit_contests() {
        const Word bits = Word{1} << job_.rank | Word{1} << (8 * sizeof(Word) - 1 - job_.rank);
        const auto surprises = [&](ucp_atomic_op_t op, Word operand, Word expected) -> Word {
            return std::ranges::count_if(fetch(op, operand),
                                         [&](Word found) { return (found & bits) != expected; });
        };
        contest<Word>("fetch_bits", 0, 0, [&] {
            Word count = 0;
            for (unsigned round = 0; round < rounds / 4; ++round) {
                count += surprises(UCP_ATOMIC_OP_OR, bits, 0);
                count += surprises(UCP_ATOMIC_OP_XOR, bits, bits);
                count += surprises(UCP_ATOMIC_OP_XOR, bits, 0);
                count += surprises(UCP_ATOMIC_OP_AND, ~bits, bits);
            }
            return count;
        });
        contest<Word>("bits", 0, 0, [&] {
            post(UCP_ATOMIC_OP_OR, bits);
            Word count = surprises(UCP_ATOMIC_OP_ADD, 0, bits);
            post<Word>(UCP_ATOMIC_OP_AND, ~bits);
            count += surprises(UCP_ATOMIC_OP_ADD, 0, 0);
            post(UCP_ATOMIC_OP_XOR, bits);
            count += surprises(UCP_ATOMIC_OP_ADD, 0, bits);
            post(UCP_ATOMIC_OP_XOR, bits);
            return count;
        });
    }

    // In each round every rank writes to another, which looks at the data as soon as it sees the
    // flag.
    bool fenced_flags() {
        bool is_right = true;
        const volatile uint64_t& flag = mine_->flag;
        for (unsigned round = 1; round <= 2 * rounds; ++round) {
            const unsigned target = (job_.rank + 1 + round % (job_.ranks - 1)) % job_.ranks;
            const bytes data = pattern(round % 4 < 2 ? 4000 : sizeof mine_->data, round);
            const uint64_t one = 1;
            finish({ucp_put_nbx(rma_->eps[target], data.data(), data.size(),
                                windows_[target] + offsetof(window, data), keys_[target], &plain)});
            check(ucp_worker_fence(rma_->worker) == UCS_OK, "fence");
            ucs_status_ptr_t raising =
                start<uint64_t>(UCP_ATOMIC_OP_ADD, target, offsetof(window, flag), one, nullptr);
            while (flag != round) {
                idle();
            }
            is_right &= std::equal(data.rbegin(), data.rend(),
                                   std::reverse_iterator(mine_->data + data.size()));
            finish({raising});
            settle();
        }
        return is_right;
    }

    job_board job_;
    unsigned patience_;
    communicator *rma_, *tag_;
    window* mine_ = nullptr;
    std::vector<uint64_t> windows_;
    std::vector<ucp_rkey_h> keys_;
};

} // namespace

int main(int argc, char** argv) {
    check(argc == 6, "read the arguments");
    rank_of_job(argv[1], std::stoi(argv[2]), std::stoi(argv[3]), std::string(argv[4]) == "joint",
                std::stoi(argv[5]))
        .run();
    std::_Exit(EXIT_SUCCESS);
}
