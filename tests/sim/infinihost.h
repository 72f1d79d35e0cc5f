// SPDX-License-Identifier: BSD-3-Clause
// The fixtures of the tests on InfiniHost, whose two models the names tavor and arbel stand for.
#pragma once

#include "tests/sim/rig.h"

namespace rig {

class tavor : public test {
protected:
    void SetUp() override {
        test::SetUp();
        set("model=tavor");
    }
};

class arbel : public test {
protected:
    void SetUp() override {
        test::SetUp();
        set("model=arbel");
    }
};

class either_infinihost : public test, public testing::WithParamInterface<std::string> {
protected:
    void SetUp() override {
        test::SetUp();
        set("model=" + GetParam());
    }
    static bool is_tavor() { return GetParam() == "tavor"; }
};

inline const auto infinihost_models = testing::Values("tavor", "arbel");
inline std::string model_name(const testing::TestParamInfo<std::string>& info) {
    return info.param;
}

// Links the requests into one list, which libmthca announces with as few doorbells as it may.
template <class Request>
Request* linked(std::vector<Request>& list) {
    for (size_t index = 0; index + 1 < list.size(); ++index) {
        list[index].next = &list[index + 1];
    }
    return list.data();
}

} // namespace rig
