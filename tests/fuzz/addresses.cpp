// SPDX-License-Identifier: BSD-3-Clause
// Fuzzes what a peer sends out of band: addresses and remote keys.
#include "md/remote_key.h"
#include "tests/fuzz/input.h"

namespace uct_test::fuzz {
namespace {

// On the heap and of the exact size, so that a read beyond it shows.
std::vector<char> exactly(const bytes& content) {
    return {content.begin(), content.end()};
}

void use(const victim& self, uct_ep_h ep, const memory& word, uct_rkey_t key) {
    for (const unsigned wait : {0, 0, 0, 20, 2000}) {
        send_packed(ep, pattern(1, self.attr.cap.am.max_bcopy));
        if ((self.attr.cap.flags & UCT_IFACE_FLAG_PUT_SHORT) != 0) {
            uct_ep_put_short(ep, "word", sizeof(uint32_t), word.address(), key);
            uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, word.address(), key);
        }
        self.run(wait);
    }
}

} // namespace

void addresses(input& from) {
    victim self(from.PickValueInArray({"rc_mlx4", "xrc_mlx4", "ud_mlx4"}));
    const memory& word = self.allocate(sizeof(uint32_t));
    const bytes device_address = self.device_address();
    const auto* device = reinterpret_cast<const uct_device_addr_t*>(device_address.data());
    const bytes iface_address = damage(self.iface_address(), from);
    uct_iface_is_reachable(
        self.iface(), device,
        reinterpret_cast<const uct_iface_addr_t*>(exactly(iface_address).data()));
    try {
        uct_ep_h ep = self.create_endpoint(self.connects_to_ep() ? bytes() : iface_address);
        if (self.connects_to_ep()) {
            const std::vector<char> address = exactly(damage(self.address_of(ep), from));
            uct_ep_connect_to_ep(ep, device,
                                 reinterpret_cast<const uct_ep_addr_t*>(address.data()));
        }
        use(self, ep, word, word.key());
    } catch (const refused& refusal) {
        require(UCS_STATUS_IS_ERR(refusal.status), "a refusal with no error");
    }
}

void remote_keys(input& from) {
    victim self(from.PickValueInArray({"rc_mlx4", "xrc_mlx4"}));
    const memory& word = self.allocate(sizeof(uint32_t));
    const bytes packed = damage(to_bytes(word.key()), from);
    uct_rkey_bundle_t key{};
    require(uct_rkey_unpack(self.component(), exactly(packed).data(), &key) == UCS_OK,
            "a key is refused, though only its owner's adapter can judge it");
    use(self, self.connect(self), word, key.rkey);
    require((word.word<uint32_t>(0) != 0) == (mlx4::key_of(key.rkey) == mlx4::key_of(word.key())),
            "the key does not decide whether memory is written");
    uct_rkey_release(self.component(), &key);
}

} // namespace uct_test::fuzz
