// SPDX-License-Identifier: BSD-3-Clause
// What ib_mthca adds to the generic commands. libmthca registers each ring as a region and passes
// only its key, so both sides work out the same geometry from the sizes that were asked for.
#pragma once

#include "sim/kernel/command.h"

namespace mlx4sim::mthca {

void describe_context(command& asked);

// Each takes the driver's part of its command, and fills in where the rings and records are.
// False if the request is invalid.
bool lay_out_cq(command& asked, uint32_t entries, cq_context& wanted);
bool lay_out_resized_cq(command& asked, ring& wanted);
bool lay_out_srq(command& asked, uint32_t max_wr, uint32_t max_sge, srq_context& wanted);
bool lay_out_qp(command& asked, const ib_uverbs_ex_create_qp& in, driver_qp& draft,
                qp_context& wanted);

} // namespace mlx4sim::mthca
