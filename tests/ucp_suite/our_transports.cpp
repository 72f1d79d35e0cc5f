// SPDX-License-Identifier: BSD-3-Clause
// Linked into UCX's UCP tests, so that those written for the mlx5 transports run over ours, and
// those of clients and servers run on loopback. The linker's --wrap diverts the tests' calls here.
#include <ifaddrs.h>
#include <net/if.h>
#include <ucp/api/ucp.h>

#include <cstdlib>
#include <map>
#include <sstream>
#include <string>

namespace {

std::string with_ours_for_mlx5(const char* list) {
    static const std::map<std::string, std::string> ours = {
        {"rc_x", "rc_mlx4,ud_mlx4:aux"}, {"rc_mlx5", "rc_mlx4"}, {"dc_x", "xrc_mlx4"},
        {"dc_mlx5", "xrc_mlx4"},         {"ud_x", "ud_mlx4"},    {"ud_mlx5", "ud_mlx4"}};
    std::string result;
    std::istringstream names(list);
    for (std::string name; std::getline(names, name, ',');) {
        const auto found = ours.find(name);
        result += (result.empty() ? "" : ",") + (found == ours.end() ? name : found->second);
    }
    return result;
}

} // namespace

#define REAL(symbol) __asm__("__real_" symbol)
#define WRAPPER(symbol) __asm__("__wrap_" symbol)

ucs_status_t real_modify(ucp_config_t*, const char*, const char*) REAL("ucp_config_modify");
ucs_status_t modify(ucp_config_t*, const char*, const char*) WRAPPER("ucp_config_modify");
ucs_status_t real_modify_own(ucp_config_t*, const char*, const char*)
    REAL("ucp_config_modify_internal");
ucs_status_t modify_own(ucp_config_t*, const char*, const char*)
    WRAPPER("ucp_config_modify_internal");
int real_list_addresses(ifaddrs**) REAL("getifaddrs");
int list_addresses(ifaddrs**) WRAPPER("getifaddrs");
bool has_rdmacm(const char*) WRAPPER("_ZN3ucs16is_rdmacm_netdevEPKc"); // ucs::is_rdmacm_netdev
int slowness() WRAPPER("_ZN3ucs20test_time_multiplierEv");             // ucs::test_time_multiplier

// The suite divides its counts and sizes by this, and multiplies its time-outs. Under Valgrind it
// takes 20. With 1, single cases put 39 GB through the emulator in datagrams.
int slowness() {
    return 10;
}

// The emulator has no rdmacm. With UCP_SUITE_CM set, a client finds its server through UCX's TCP
// connection manager instead, and UCP then moves the connection to the adapter.
ucs_status_t modify(ucp_config_t* config, const char* name, const char* value) {
    if (std::string(name) != "TLS" || std::string(value) == "all") {
        return real_modify(config, name, value);
    }
    const char* tcp = std::getenv("UCP_SUITE_CM") != nullptr ? ",tcp" : "";
    return real_modify(config, name, (with_ours_for_mlx5(value) + tcp).c_str());
}

ucs_status_t modify_own(ucp_config_t* config, const char* name, const char* value) {
    if (std::string(name) == "CM_USE_ALL_DEVICES") {
        value = "y"; // or the connection would stay on TCP
    } else if (std::string(name) == "KEEPALIVE_INTERVAL" &&
               std::getenv("UCP_SUITE_NO_KEEPALIVE") != nullptr) {
        value = "inf"; // see WITHOUT_KEEPALIVE in test_ucp_suite.py
    }
    return real_modify_own(config, name, value);
}

bool has_rdmacm(const char* /*interface*/) {
    return true;
}

// Shows every address as down but IPv4 loopback.
int list_addresses(ifaddrs** list) {
    const int status = real_list_addresses(list);
    for (ifaddrs* entry = status == 0 ? *list : nullptr; entry; entry = entry->ifa_next) {
        if ((entry->ifa_flags & IFF_LOOPBACK) == 0 || entry->ifa_addr->sa_family != AF_INET) {
            entry->ifa_flags = 0;
        }
    }
    return status;
}

// The tests compare an interface's operation with this one's address, and never call it. The real
// one is in a module of UCX, which cannot be linked against.
extern "C" __attribute__((visibility("hidden"))) void uct_ud_iface_flush() {}
