// SPDX-License-Identifier: BSD-3-Clause
// Opens many UCP workers, passes a message from the first to the last, and prints how many
// descriptors each worker took.
//
//     ucp_workers COUNT DESCRIPTOR_LIMIT
#include "tests/open_descriptors.h"
#include "tests/uct/ucp_side.h"

#include <sys/resource.h>

#include <list>

using namespace ucp_test;

int main(int, char** argv) { // NOLINT(bugprone-exception-escape): that would fail the test
    const long count = std::stol(argv[1]);
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = std::min<rlim_t>(std::stoull(argv[2]), limit.rlim_max);
    check(setrlimit(RLIMIT_NOFILE, &limit) == 0, "set the limit");

    ucp_context_h context = open_context(UCP_FEATURE_TAG);
    std::list<side> sides;
    side& first = sides.emplace_back(context, false);
    const long with_one = open_descriptors();
    while (std::ssize(sides) < count) {
        sides.emplace_back(context, false);
    }
    std::printf("descriptors_per_worker %g\n", static_cast<double>(open_descriptors() - with_one) /
                                                   static_cast<double>(count - 1));

    side& last = sides.back();
    const std::string address = last.address();
    ucp_ep_params_t to{};
    to.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    to.address = reinterpret_cast<const ucp_address_t*>(address.data());
    ucp_ep_h ep = nullptr;
    check(ucp_ep_create(first.worker, &to, &ep) == UCS_OK, "connect");
    long value = 0;
    std::thread sending(
        [&] { first.finish(ucp_tag_send_nbx(ep, &count, sizeof count, 0, &plain)); });
    last.finish(ucp_tag_recv_nbx(last.worker, &value, sizeof value, 0, 0, &plain));
    sending.join();
    check(value == count, "pass a message");
    std::fflush(stdout);
    std::_Exit(EXIT_SUCCESS); // closing is tested elsewhere
}
