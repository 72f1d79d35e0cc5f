// SPDX-License-Identifier: BSD-3-Clause
// Whether a job started from this environment would use the plug-in.
#include "tools/doctor/checks.h"
#include "tools/doctor/verbs_port.h"
#include "tools/uct/objects.h"

#include <ucp/api/ucp.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>

namespace doctor {
namespace {

using tools::check;
using tools::owned;

// "unset A and B, or " for those of the variables that are set. Empty if none is.
std::string unset_or(std::vector<std::string> variables) {
    std::erase_if(variables, [](const std::string& name) { return !std::getenv(name.c_str()); });
    return variables.empty() ? "" : "unset " + listed(variables) + ", or ";
}

// UCP's description of an endpoint to a peer that neither shared memory nor "self" can reach.
std::string describe_remote_endpoint(unsigned ranks) {
    ucp_config_t* config = nullptr;
    check(ucp_config_read(nullptr, nullptr, &config), "read UCX's settings");
    const owned<ucp_config_t*, ucp_config_release> config_owner(config);
    check(ucp_config_modify(config, "SHM_DEVICES", ""), "leave shared memory out");
    check(ucp_config_modify(config, "SELF_DEVICES", ""), "leave self out");

    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
    params.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
    params.estimated_num_eps = ranks;
    ucp_context_h context = nullptr;
    check(ucp_init(&params, config, &context), "start UCX");
    const owned<ucp_context_h, ucp_cleanup> context_owner(context);
    const ucp_worker_params_t defaults{};
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &defaults, &worker), "create a worker");
    const owned<ucp_worker_h, ucp_worker_destroy> worker_owner(worker);

    ucp_address_t* address = nullptr;
    size_t size = 0;
    check(ucp_worker_get_address(worker, &address, &size), "get the worker's address");
    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    peer.address = address;
    ucp_ep_h ep = nullptr;
    const ucs_status_t status = ucp_ep_create(worker, &peer, &ep);
    ucp_worker_release_address(worker, address);
    check(status, "create an endpoint");

    char text[16384] = {};
    const owned<FILE*, std::fclose> stream(fmemopen(text, sizeof(text) - 1, "w"));
    check(stream ? UCS_OK : UCS_ERR_NO_MEMORY, "describe the endpoint");
    ucp_ep_print_info(ep, stream.get());
    std::fflush(stream.get());
    return text;
}

// The lanes that play `role`, from lines like "lane[0]: 2:rc_mlx4/mlx4_0:1.0 md[1] ... am".
std::string lanes_for(const std::string& description, const std::string& role) {
    std::string lanes;
    std::istringstream lines(description);
    for (std::string line; std::getline(lines, line);) {
        char resource[64];
        if (std::sscanf(line.c_str(), "# lane[%*d]: %*d:%63[^. ]", resource) == 1 &&
            (line + ' ').find(' ' + role) != std::string::npos) {
            lanes += (lanes.empty() ? "" : " and ") + std::string(resource);
        }
    }
    return lanes;
}

// `lanes` is like "rc_mlx4/mlx4_0:1". RC takes a QP for each pair of ranks that talk.
void check_supply_of_qps(report& found, const std::string& lanes, size_t ranks) {
    if (!lanes.starts_with("rc_mlx4/")) {
        return;
    }
    const engine::context_ptr adapter = open_adapter(lanes.substr(lanes.find('/') + 1));
    ibv_device_attr limits{};
    ibv_query_device(adapter.get(), &limits);
    const size_t supply = limits.max_qp;
    const bool hopeless = ranks > supply;
    const size_t here = hopeless ? 1 : std::min<size_t>(sysconf(_SC_NPROCESSORS_ONLN), ranks / 2);
    if (const size_t need = here * (ranks - here); hopeless || need > supply) {
        found.add(hopeless ? level::problem : level::warning, "selection",
                  format("over rc_mlx4, %zu of %zu ranks on this node can need %zu QPs, and %s has "
                         "%zu",
                         here, ranks, need, adapter->device->name, supply),
                  unset_or({"UCX_TLS", "UCX_RC_MLX4_MAX_NUM_EPS"}) +
                      "set UCX_TLS=xrc_mlx4,sm,self, which needs far fewer");
    }
}

} // namespace

void check_selection(report& found, unsigned ranks) {
    const std::string description = describe_remote_endpoint(ranks);
    const std::string messages = lanes_for(description, "am ");
    const std::string large = lanes_for(description, "rma_bw#");
    const std::string atomics = lanes_for(description, "amo#");
    const bool ours = messages.find("_mlx4/") != std::string::npos;
    found.add(ours ? level::ok : level::problem, "selection",
              format("between nodes, %u ranks get: messages %s, rendezvous %s, atomics %s", ranks,
                     messages.c_str(), (large.empty() ? messages : large).c_str(),
                     atomics.empty() ? "in software" : atomics.c_str()),
              ours ? "" : unset_or({"UCX_TLS", "UCX_NET_DEVICES"}) + "set UCX_TLS=rc,sm,self");
    check_supply_of_qps(found, messages, ranks);
}

} // namespace doctor
