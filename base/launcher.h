// SPDX-License-Identifier: BSD-3-Clause
// What Open MPI, MPICH's Hydra or Slurm tell a process about its job.
#pragma once

#include <cstdlib>
#include <initializer_list>
#include <string>

namespace mlx4 {

// The number in the first of the variables that is set, or -1.
inline int first_number_in(std::initializer_list<const char*> variables) {
    for (const char* variable : variables) {
        if (const char* value = std::getenv(variable)) {
            return std::atoi(value);
        }
    }
    return -1;
}

// Slurm comes last: under an mpirun in a Slurm job, its variables count mpirun's daemons.
inline int launcher_rank() {
    return first_number_in({"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"});
}

inline int launcher_size() {
    return first_number_in({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"});
}

inline int launcher_local_size() {
    return first_number_in(
        {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"});
}

// The same for all processes of one launch. Empty if the launcher gives none.
inline std::string launcher_job() {
    const char* job = std::getenv("SLURM_JOB_ID");
    const char* step = std::getenv("SLURM_STEP_ID");
    if (const char* name = std::getenv("PMIX_NAMESPACE")) {
        return name;
    }
    return job != nullptr && step != nullptr ? std::string(job) + '.' + step : "";
}

} // namespace mlx4
