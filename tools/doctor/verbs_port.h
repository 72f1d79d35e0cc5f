// SPDX-License-Identifier: BSD-3-Clause
// A port opened in plain verbs, for the questions that no transport can be made to ask.
#pragma once

#include "engine/qp.h"
#include "protocol/port_address.h"
#include "tools/doctor/report.h"

#include <cerrno>

namespace doctor {

namespace engine = mlx4::engine;

// Returns `object`, or throws if the call that should have made it gave null.
template <class T>
T* created(T* object, const char* what) {
    if (object == nullptr) {
        mlx4::fail(errno, "cannot create %s: %m", what);
    }
    return object;
}

// `name` may be that of the adapter or of one of its ports.
engine::context_ptr open_adapter(const std::string& name);

// A line of the adapter's folder in sysfs, such as "fw_ver" or "device/numa_node".
std::string attribute_of(const ibv_device& adapter, const std::string& file);

// Like "8.0 GT/s PCIe x8". `which` is "current" or "max".
std::string pcie_link_of(const ibv_device& adapter, const std::string& which);

// It uses the GID and the P_Key that the plug-in chose, so it takes the paths that a job would.
class verbs_port {
public:
    explicit verbs_port(const std::string& name); // like "mlx4_0:1"

    const std::string& name() const { return name_; }
    const mlx4::port_address& address() const { return address_; }
    ibv_context* context() const { return context_.get(); }
    ibv_pd* pd() const { return pd_.get(); }
    const ibv_device_attr& limits() const { return limits_; }

    // A line of the port's folder in sysfs, such as "rate".
    std::string attribute(const std::string& file) const;

    ibv_ah_attr path_to(const mlx4::port_address& peer) const;
    void bind(ibv_qp* qp, uint32_t qkey = 0) const;
    // Open to local and remote writes.
    engine::mr_ptr register_memory(void* address, size_t length) const;

private:
    std::string name_;
    uint8_t number_;
    mlx4::port_address address_;
    engine::context_ptr context_;
    engine::pd_ptr pd_;
    ibv_device_attr limits_{};
    uint8_t gid_index_ = 0;
};

} // namespace doctor
