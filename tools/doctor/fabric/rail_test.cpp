// SPDX-License-Identifier: BSD-3-Clause
// A probe carries the address of the sender's rc_mlx4 endpoint, and the partner connects before it
// answers. So the first answer says that messages may follow.
#include "tools/doctor/fabric/rail_test.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

namespace doctor::fabric {
namespace {

// At most six, however many nodes there are: neighbours, which share a switch, and distant ones.
std::set<unsigned> partners_of(const std::vector<member>& roster, unsigned self, unsigned rail) {
    std::vector<unsigned> ring;
    size_t own = 0;
    for (unsigned place = 0; place < roster.size(); ++place) {
        if (rail < roster[place].ports.size()) {
            own = place == self ? ring.size() : own;
            ring.push_back(place);
        }
    }
    const size_t size = ring.size();
    std::set<unsigned> partners;
    for (const size_t step : {size_t{1}, static_cast<size_t>(std::sqrt(size)), size * 2 / 5}) {
        partners.insert({ring[(own + step) % size], ring[(own + size - step) % size]});
    }
    partners.erase(self);
    return partners;
}

// A failure on one link is that link's result, and the others go on.
void attempt(link_result& result, auto&& step) {
    try {
        step();
    } catch (const std::runtime_error& error) {
        result.data_fault = error.what();
    }
}

} // namespace

rail_test::rail_test(const std::string& port)
    : port_(port), prober_(port_), home_("rc_mlx4", port), rank_(home_, 1, true) {
    if (rank_.attr.ep_addr_len > sizeof(prober::greeting)) {
        mlx4::fail(EPROTO, "the plug-in is newer than this doctor");
    }
}

rail_port rail_test::describe() const {
    const mlx4::port_address& address = port_.address();
    const uint16_t pkey = address.pkey.host();
    return {.name = port_.name(),
            .address = address,
            .qpn = prober_.qpn(),
            .traits = {{"MTU", std::to_string(mlx4::mtu_bytes(address.mtu))},
                       {"partition", format("0x%04x", pkey & ~address.full_member)},
                       {"membership", (pkey & address.full_member) != 0 ? "full" : "limited"},
                       {"firmware", port_.limits().fw_ver},
                       {"link rate", port_.attribute("rate")},
                       {"slot", pcie_link_of(*port_.context()->device, "current")}}};
}

void rail_test::start(const std::vector<member>& roster, unsigned self, unsigned rail) {
    messages_.emplace(rank_.iface(), self);
    for (const unsigned partner : partners_of(roster, self, rail)) {
        link& to = links_[partner];
        to.result.rail = rail;
        to.result.partner = partner;
        open_link(self, roster[partner].ports[rail], to);
    }
}

void rail_test::open_link(unsigned self, const rail_port& partner, link& to) {
    const char* obstacle = partner.address.version != port_.address().version
                               ? "the versions of uct-mlx4 cannot talk to each other"
                               : port_.address().why_cannot_reach(partner.address);
    if (obstacle != nullptr) {
        to.result.unreachable = obstacle;
        return;
    }
    prober::greeting ep_address{};
    attempt(to.result, [&] {
        uct_ep_params_t params{};
        params.field_mask = UCT_EP_PARAM_FIELD_IFACE;
        params.iface = rank_.iface();
        uct_ep_h ep = nullptr;
        tools::check(uct_ep_create(&params, &ep), "cannot create an endpoint");
        to.ep.reset(ep);
        uct_ep_get_address(ep, reinterpret_cast<uct_ep_addr_t*>(ep_address.data()));
    });
    try {
        prober_.add_peer(self, to.result.partner, partner.address, partner.qpn, ep_address);
    } catch (const mlx4::error& no_route) {
        to.result.unreachable = no_route.what();
    }
}

void rail_test::connect(link& to, const prober::greeting& ep_address) {
    if (to.connected || !to.result.data_fault.empty()) {
        return;
    }
    if (ep_address == prober::greeting{}) {
        to.result.data_fault = "one end cannot create an endpoint";
        return;
    }
    attempt(to.result, [&] {
        // All that tells two ports apart is in the endpoint's address, so our own will do here.
        std::vector<char> device(rank_.attr.device_addr_len);
        auto* device_address = reinterpret_cast<uct_device_addr_t*>(device.data());
        uct_iface_get_device_address(rank_.iface(), device_address);
        tools::check(
            uct_ep_connect_to_ep(to.ep.get(), device_address,
                                 reinterpret_cast<const uct_ep_addr_t*>(ep_address.data())),
            "cannot connect");
        to.connected = true;
    });
}

bool rail_test::progress() {
    const bool heard = prober_.progress([this](uint32_t partner, const prober::greeting& words) {
        connect(links_.at(partner), words);
    });
    for (auto& [partner, to] : links_) {
        const checked_messages::tally& tally = messages_->with(partner);
        if (to.connected && to.result.data_fault.empty() && prober_.has_answered(partner) &&
            tally.sent < messages) {
            const ucs_status_t status = messages_->send(partner, to.ep.get());
            if (status != UCS_OK && status != UCS_ERR_NO_RESOURCE) {
                to.result.data_fault = format("cannot send: %s", ucs_status_string(status));
            }
        }
        if (std::exchange(to.received, tally.received) != tally.received) {
            to.advanced = clock::now();
        }
    }
    return rank_.progress() > 0 || heard;
}

bool rail_test::is_done(clock::duration patience) {
    return std::ranges::all_of(links_, [&](const auto& entry) {
        const link& to = entry.second;
        return !is_probed(to) || (prober_.is_done(entry.first, patience) &&
                                  (to.received >= messages || !to.result.data_fault.empty() ||
                                   clock::now() - to.advanced > patience));
    });
}

std::vector<link_result> rail_test::results() {
    std::vector<link_result> all;
    for (const auto& [partner, to] : links_) {
        link_result& result = all.emplace_back(to.result);
        const checked_messages::tally& tally = messages_->with(partner);
        result.probes = is_probed(to) ? prober_.result(partner) : probe_result{};
        if (tally.damaged > 0) {
            result.data_fault = format("%u of %u messages were damaged", tally.damaged, messages);
        } else if (result.data_fault.empty() && tally.received != messages) {
            result.data_fault = format("%u of %u messages came", tally.received, messages);
        }
    }
    return all;
}

} // namespace doctor::fabric
