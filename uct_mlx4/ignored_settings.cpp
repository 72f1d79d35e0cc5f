// SPDX-License-Identifier: BSD-3-Clause
// Warns of the settings that we do not honour. docs/stock-settings.md accounts for stock's others.
#include "uct_mlx4/ignored_settings.h"

#include "engine/adapter.h"
#include "engine/error.h"
#include "md/settings.h"
#include "uct_mlx4/engine_choice.h"
#include "uct_mlx4/setting_types.h"
#include "uct_mlx4/typed_word.h"

namespace mlx4 {
namespace {

struct ignored_setting {
    const char* name;
    const char* instead;
};

constexpr const char* limit_reads = "MAX_RD_ATOMIC limits how many reads are outstanding";

constexpr ignored_setting ignored_settings[] = {
    {"IB_DEVICE_SPECS", "UCX_NET_DEVICES chooses among adapters"},
    {"RC_MAX_GET_ZCOPY", limit_reads},
    {"RC_VERBS_MAX_GET_ZCOPY", limit_reads},
    {"RC_TX_NUM_GET_BYTES", limit_reads},
    {"RC_VERBS_TX_NUM_GET_BYTES", limit_reads},
    {"RC_VERBS_TX_MAX_WR", "TX_QUEUE_LEN limits how many requests are outstanding"}};

// "auto" and "inf" limit nothing, and draw no warning: a site's ucx.conf is often the whole output
// of `ucx_info -c`.
bool has_effect(const std::string& value) noexcept {
    return parse_count(value).value_or(0) < setting_auto;
}

} // namespace

void warn_of_ignored_settings(std::string_view family) {
    for (const auto& [name, instead] : ignored_settings) {
        if (!std::string_view(name).starts_with("IB_") &&
            !std::string_view(name).starts_with(family)) {
            continue;
        }
        if (const auto value = abi::read_variable(name); value && has_effect(*value)) {
            warn_once(format("the mlx4 transports ignore UCX_%s; %s", name, instead));
        }
    }
}

void warn_of_ignored_engine(const char* wanted) {
    const char* const granted[] = {"", engine::name, nullptr};
    if (!is_one_of(wanted, granted) && getenv(ENGINE_VARIABLE) == nullptr) {
        warn_once(format(ENGINE_VARIABLE "=%s counts only in the environment, not in a file or a "
                                         "program's own settings; the %s engine is used",
                         wanted, engine::name));
    }
}

} // namespace mlx4
