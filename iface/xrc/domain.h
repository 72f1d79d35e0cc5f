// SPDX-License-Identifier: BSD-3-Clause
// The XRC domain of a job on one node.
//
// The kernel keys a domain by an inode. We borrow one that the job has anyway, so that no file is
// left behind however the job ends.
#pragma once

#include "iface/attention.h"
#include "md/device.h"

namespace mlx4 {

class xrc_domain {
public:
    // `setting` is "auto" or the path of a file or directory. Throws if that cannot be opened.
    explicit xrc_domain(const char* setting);

    // The same in all processes of a node that share the domain, and in no other there.
    uint64_t id() const noexcept { return id_; }
    const std::string& source() const noexcept { return source_; }

    // Opens it on the adapter, at the first call. Throws.
    ibv_xrcd* open(const device& adapter);

private:
    std::string source_;
    std::shared_ptr<file_descriptor> file_; // one for all workers, which may be hundreds
    uint64_t id_ = 0;
    engine::xrcd_ptr xrcd_;
};

} // namespace mlx4
