// SPDX-License-Identifier: BSD-3-Clause
// Our own settings' names, defaults and descriptions, and the tables that join them to those of
// stock_settings.cpp. docs/settings.md is checked against them.
#include "uct_mlx4/settings.h"

#include "iface/settings.h"
#include "uct_mlx4/setting_types.h"
#include "uct_mlx4/stock_settings.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>

namespace mlx4 {
namespace {

using abi::end_of_table;
using abi::nested_table;

using rows = std::initializer_list<ucs_config_field_t>;
using name = std::array<char, 48>;

// Holds every table that is put together here. UCX reads them until the process ends, and
// registering a component must not fail for want of heap.
class table_store {
public:
    ucs_config_field_t* next() noexcept { return rows_.data() + used_; }

    void add(const ucs_config_field_t& row) noexcept { rows_.at(used_++) = row; }
    void add_as(const name& full_name, ucs_config_field_t row) noexcept {
        row.name = (names_.at(used_) = full_name).data();
        add(row);
    }

private:
    static constexpr size_t most_rows = 384;

    std::array<ucs_config_field_t, most_rows> rows_{};
    std::array<name, most_rows> names_{};
    size_t used_ = 0;
};

constinit table_store store;

// Nests a row one level deeper, so that a variable with `prefix` overrides the one without it.
ucs_config_field_t under(const char* prefix, const ucs_config_field_t& nested) {
    const ucs_config_field_t* table = store.next();
    store.add(nested);
    store.add(end_of_table);
    return nested_table(prefix, "", 0, table);
}

// UCX's own ALLOC, FAILURE and MAX_NUM_EPS, with which every interface's settings start.
ucs_config_field_t base_fields(const char* defaults) {
    return under("IB_", nested_table("", defaults, 0, abi::iface_config_table));
}

// Adds an alias with a strict parser for each inherited row under `row`. UCX matches an alias to
// its row by their offsets, so inherited tables must all nest at offset 0.
void add_strict_aliases(const ucs_config_field_t& row) {
    if (const auto strict = strict_form_of(row.parser)) {
        store.add(abi::alias_row(row, *strict));
    }
    for (const auto* inner = abi::nested_rows(row); inner && inner->name; ++inner) {
        add_strict_aliases(*inner);
    }
}

// Adds an alias for each row under the name by which uct_config_get() finds it for stock's
// transports, such as UD_IB_TX_QUEUE_LEN. That name joins all the prefixes above a row, and ours
// has more of them.
void add_stocks_paths(const ucs_config_field_t& row, const char* above) {
    name path{};
    std::snprintf(path.data(), path.size(), "%s%s", above, row.name);
    const auto* inner = abi::nested_rows(row);
    if (inner == nullptr) {
        store.add_as(path, abi::alias_row(row, row.parser));
    }
    for (; inner && inner->name; ++inner) {
        add_stocks_paths(*inner, path.data());
    }
}

// Builds the table that UCX is given. An inherited row reads any variable as loosely as stock does.
// Its alias in this table is reached only by our own variable, and reads that strictly.
ucs_config_field_t* outermost_table(rows fields, rows more = {}) {
    ucs_config_field_t* table = store.next();
    for (const rows& part : {fields, more}) {
        std::ranges::for_each(part, [](const ucs_config_field_t& row) { store.add(row); });
    }
    std::ranges::for_each(fields, add_strict_aliases);
    std::ranges::for_each(more, add_strict_aliases);
    for (const ucs_config_field_t& row : fields) {
        if (std::string_view(row.name).ends_with("_VERBS_")) {
            add_stocks_paths(*abi::nested_rows(row), "");
        }
    }
    store.add(end_of_table);
    return table;
}

ucs_config_field_t close_timeout_field() noexcept {
    return {"CLOSE_TIMEOUT", "500ms",
            "How long closing an interface waits for its peers to confirm that it is leaving.",
            offsetof(channel_settings, close_timeout), seconds_type()};
}

// The settings of rc_mlx4 and xrc_mlx4 that stock UCX does not have.
const ucs_config_field_t* own_reliable_fields() noexcept {
    static const ucs_config_field_t fields[] = {
        {"CHANNEL_TIMEOUT", "30s",
         "How long a peer may leave a 32-bit atomic or an XRC control message unanswered\n"
         "before its adapter is asked whether it lives, or else it is taken for dead.",
         offsetof(channel_settings, timeout), seconds_type()},
        close_timeout_field(),
        end_of_table};
    return fields;
}

const ucs_config_field_t* ring_fields() noexcept {
    static const ucs_config_field_t fields[] = {
        {"EAGER_RINGS", "auto",
         "How many of its busiest senders may write short messages into rings that an interface\n"
         "polls. 0 turns that off. \"auto\" is 12 for mlx4 and mthca on x86-64, or else 0.",
         offsetof(ring_settings, count), count_type()},
        {"EAGER_RING_SIZE", "128k", "The memory of each such ring.", offsetof(ring_settings, size),
         bytes_type()},
        end_of_table};
    return fields;
}

ucs_config_field_t* reliable_table(const ucs_config_field_t& base, const char* defaults,
                                   rows own = {}) {
    using s = reliable_settings;
    return outermost_table(
        {base, under("RC_VERBS_", nested_table("RC_", defaults, offsetof(s, rc), rc_fields())),
         nested_table("MLX4_", "", offsetof(s, channel), own_reliable_fields()),
         nested_table("MLX4_", "", offsetof(s, rings), ring_fields())},
        own);
}

} // namespace

abi::config_table md_settings_table() noexcept {
    using s = md_settings;
    static const char* const atomic32_names[] = {"cpu", "masked", nullptr};
    static auto* const fields = outermost_table(
        {nested_table("IB_", "", offsetof(s, ib), ib_md_fields()),
         {"ATOMIC32", "cpu",
          "Who runs 32-bit atomics on this process's memory. \"masked\" is the adapter, which is\n"
          "faster but may undo a CPU's store to the other half of the aligned 8 bytes.",
          offsetof(s, atomic32), UCS_CONFIG_TYPE_ENUM(atomic32_names)},
         {"BLUEFLAME", "y", "Push small requests to the adapter instead of having it fetch them.",
          offsetof(s, blueflame), switch_type()},
         {"ENGINE", "native",
          "\"native\" drives mlx4 adapters directly. \"verbs\" offers rc_mlx4 and ud_mlx4 on any "
          "RDMA\n"
          "device, through libibverbs. Only the environment can set it.",
          offsetof(s, engine), UCS_CONFIG_TYPE_STRING},
         {"RCACHE", "y", "Cache registrations. From UCX 1.16 on, UCP does that instead.",
          offsetof(s, rcache), switch_type()},
         {"REPORT", "n",
          "\"y\" makes each process print what it did when it exits. A directory makes it write\n"
          "that there as JSON, for uct-mlx4-doctor --summarize.",
          offsetof(s, report), UCS_CONFIG_TYPE_STRING},
         {"XRC_DOMAIN", "auto",
          "A file or directory that stands for the job on each node: processes that name the same\n"
          "one share an XRC domain. \"auto\" is the launcher's.",
          offsetof(s, xrc_domain), UCS_CONFIG_TYPE_STRING}});
    return {"mlx4 memory domain", "MLX4_", fields, sizeof(s)};
}

abi::config_table rc_settings_table() noexcept {
    static auto* const fields =
        reliable_table(under("RC_VERBS_", under("RC_", base_fields("MAX_NUM_EPS=256"))), "");
    return {"rc_mlx4 transport", "RC_MLX4_", fields, sizeof(reliable_settings)};
}

abi::config_table xrc_settings_table() noexcept {
    // UCX_RC_VERBS_MAX_NUM_EPS ends RC at a job size, and that is where XRC should take over.
    static auto* const fields =
        reliable_table(under("RC_", base_fields("")), "TX_CQ_LEN=8192;IB_RX_QUEUE_LEN=16384",
                       {{"RX_SMALL_QUEUE_LEN", "15800",
                         "The most buffers of 256 bytes in one SRQ. Each is a credit for a\n"
                         "message of any length. Its senders share them, about 15 each;\n"
                         "further senders get further SRQs, and at least 4 each.",
                         offsetof(xrc_settings, rx_small_queue_len), count_type()}});
    return {"xrc_mlx4 transport", "XRC_MLX4_", fields, sizeof(xrc_settings)};
}

abi::config_table ud_settings_table() noexcept {
    using s = ud_settings;
    static const ucs_config_field_t channel_fields[] = {close_timeout_field(), end_of_table};
    static auto* const fields =
        outermost_table({under("UD_VERBS_", under("UD_", base_fields(""))),
                         under("UD_VERBS_", nested_table("UD_", "", offsetof(s, ud), ud_fields())),
                         nested_table("MLX4_", "", offsetof(s, channel), channel_fields)});
    return {"ud_mlx4 transport", "UD_MLX4_", fields, sizeof(s)};
}

} // namespace mlx4
