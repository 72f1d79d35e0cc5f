// SPDX-License-Identifier: BSD-3-Clause
// Unpacks the legacy write() command ABI and finds each command's handler.
#include "sim/kernel/uverbs.h"

#include "sim/card/scheduler.h"
#include "sim/fabric/os.h"
#include "sim/fabric/parse.h"
#include "sim/kernel/command.h"

namespace mlx4sim {
namespace {

enum traits : uint8_t {
    plain = 0,
    has_extended_form = 1,
    releases = 2, // works on a failed device too
};

struct handler {
    uint32_t number;
    const char* name;
    int (*run)(command&);
    int firmware_commands; // that Linux usually issues for it
    unsigned kind;
};

// clang-format off
constexpr handler handlers[] = {
    {IB_USER_VERBS_CMD_GET_CONTEXT,         "get_context",         get_context,         0, plain},
    {IB_USER_VERBS_CMD_QUERY_DEVICE,        "query_device",        query_device,        0, has_extended_form},
    {IB_USER_VERBS_CMD_QUERY_PORT,          "query_port",          query_port,          1, plain},
    {IB_USER_VERBS_CMD_ALLOC_PD,            "alloc_pd",            alloc_pd,            0, plain},
    {IB_USER_VERBS_CMD_DEALLOC_PD,          "dealloc_pd",          dealloc_pd,          0, releases},
    {IB_USER_VERBS_CMD_REG_MR,              "reg_mr",              reg_mr,              1, plain},
    {IB_USER_VERBS_CMD_REREG_MR,            "rereg_mr",            rereg_mr,            2, plain},
    {IB_USER_VERBS_CMD_DEREG_MR,            "dereg_mr",            dereg_mr,            1, releases},
    {IB_USER_VERBS_CMD_ALLOC_MW,            "alloc_mw",            alloc_mw,            1, plain},
    {IB_USER_VERBS_CMD_DEALLOC_MW,          "dealloc_mw",          dealloc_mw,          1, releases},
    {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, "create_comp_channel", create_comp_channel, 0, plain},
    {IB_USER_VERBS_CMD_CREATE_CQ,           "create_cq",           create_cq,           1, has_extended_form},
    {IB_USER_VERBS_CMD_RESIZE_CQ,           "resize_cq",           resize_cq,           1, plain},
    {IB_USER_VERBS_CMD_DESTROY_CQ,          "destroy_cq",          destroy_cq,          1, releases},
    {IB_USER_VERBS_CMD_CREATE_SRQ,          "create_srq",          create_srq,          1, plain},
    {IB_USER_VERBS_CMD_CREATE_XSRQ,         "create_xsrq",         create_xsrq,         1, plain},
    {IB_USER_VERBS_CMD_MODIFY_SRQ,          "modify_srq",          modify_srq,          1, plain},
    {IB_USER_VERBS_CMD_QUERY_SRQ,           "query_srq",           query_srq,           1, plain},
    {IB_USER_VERBS_CMD_DESTROY_SRQ,         "destroy_srq",         destroy_srq,         1, releases},
    {IB_USER_VERBS_CMD_OPEN_XRCD,           "open_xrcd",           open_xrcd,           1, plain},
    {IB_USER_VERBS_CMD_CLOSE_XRCD,          "close_xrcd",          close_xrcd,          1, releases},
    {IB_USER_VERBS_CMD_CREATE_QP,           "create_qp",           create_qp,           0, has_extended_form},
    {IB_USER_VERBS_CMD_OPEN_QP,             "open_qp",             open_qp,             0, plain},
    {IB_USER_VERBS_CMD_MODIFY_QP,           "modify_qp",           modify_qp,           1, plain},
    {IB_USER_VERBS_CMD_QUERY_QP,            "query_qp",            query_qp,            1, plain},
    {IB_USER_VERBS_CMD_DESTROY_QP,          "destroy_qp",          destroy_qp,          1, releases},
    {IB_USER_VERBS_CMD_ATTACH_MCAST,        "attach_mcast",        attach_mcast,        3, plain},
    {IB_USER_VERBS_CMD_DETACH_MCAST,        "detach_mcast",        detach_mcast,        3, releases},
    {IB_USER_VERBS_EX_CMD_CREATE_FLOW,      "create_flow",         create_flow,         1, has_extended_form},
    {IB_USER_VERBS_EX_CMD_DESTROY_FLOW,     "destroy_flow",        destroy_flow,        1, has_extended_form | releases},
};
// clang-format on

// "any" leaves out the commands that release something: a program can do nothing about those.
bool is_to_fail(const handler& verb, const adapter& card) {
    fabric& all = shared();
    const bool chosen = all.failing_command < 0
                            ? (verb.kind & releases) == 0
                            : all.failing_command == static_cast<int>(verb.number);
    return chosen && all.fail_command.strikes(card.host->id);
}

int dispatch(const handler& verb, command& asked) {
    adapter& card = asked.card();
    count(card, counter::commands);
    if (is_to_fail(verb, card)) {
        count(card, counter::injected_failures);
        return shared().failure_errno;
    }
    if (card.failed && (verb.kind & releases) == 0) {
        return EIO;
    }
    const int error = verb.run(asked);
    count(card, counter::firmware_commands, error == 0 ? verb.firmware_commands : 0);
    if (!shared().held) {
        run_due_work();
    }
    return error;
}

int run_plain(const handler& verb, context& ctx, const ib_uverbs_cmd_hdr& header,
              std::span<const uint8_t> body) {
    constexpr size_t word = 4;
    uint64_t response = 0; // where there is one, its address is the request's first field
    if (header.in_words * word != body.size() + sizeof header ||
        (header.out_words != 0 && body.size() < sizeof response)) {
        return EINVAL;
    }
    memcpy(&response, body.data(), header.out_words != 0 ? sizeof response : 0);
    command asked(ctx, false, body, {os::pointer_to<uint8_t>(response), header.out_words * word});
    return dispatch(verb, asked);
}

int run_extended(const handler& verb, context& ctx, const ib_uverbs_cmd_hdr& header,
                 std::span<const uint8_t> body) {
    constexpr size_t word = 8;
    ib_uverbs_ex_cmd_hdr more{};
    memcpy(&more, body.data(), std::min(sizeof more, body.size()));
    if ((header.in_words + more.provider_in_words) * word + sizeof more != body.size()) {
        return EINVAL;
    }
    command asked(ctx, true, body.subspan(sizeof more),
                  {os::pointer_to<uint8_t>(more.response),
                   (header.out_words + more.provider_out_words) * word});
    asked.set_generic_sizes(header.in_words * word, header.out_words * word);
    return dispatch(verb, asked);
}

} // namespace

int run_command(context& ctx, std::span<const uint8_t> written) {
    ib_uverbs_cmd_hdr header{};
    if (written.size() < sizeof header) {
        return EINVAL;
    }
    memcpy(&header, written.data(), sizeof header);
    const bool extended = (header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0;
    for (const handler& verb : handlers) {
        if (verb.number == (header.command & ~IB_USER_VERBS_CMD_FLAG_EXTENDED) &&
            (!extended || (verb.kind & has_extended_form) != 0)) {
            return (extended ? run_extended : run_plain)(verb, ctx, header,
                                                         written.subspan(sizeof header));
        }
    }
    return EOPNOTSUPP;
}

std::optional<int> verb_named(std::string_view name) {
    for (const handler& verb : handlers) {
        if (same_word(name, verb.name)) {
            return static_cast<int>(verb.number);
        }
    }
    return same_word(name, "any") ? std::optional(-1) : std::nullopt;
}

text verb_names() {
    text names("any");
    for (const handler& verb : handlers) {
        names.add(", %s", verb.name);
    }
    return names;
}

} // namespace mlx4sim
