// The `mpi` that the rest of the program uses: runnel::mpi or, in a build without that, a job that
// always has one rank.
#pragma once

#ifdef PRONOUNCE_HAS_MPI

#include "runnel/mpi/distributed.h"

namespace pronounce {
namespace mpi = runnel::mpi;
}

#else

#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "runnel/runnel.h"

namespace pronounce::mpi {

struct World {
  World() {
    // Each copy would train alone, and all would save to one folder.
    for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
      const char* ranks = std::getenv(name);
      if (ranks == nullptr || std::string_view(ranks) == "1") continue;
      throw std::runtime_error(
          "this build cannot run under mpirun, as it lacks runnel::mpi; install the package "
          "libopenmpi-dev, and configure and build again");
    }
  }

  int rank() const { return 0; }
  int threads() const { return 0; }
  template <class Items>
  Items share(const Items& items) const {
    return items;
  }
};

inline runnel::Value broadcast_variables(const World& /*world*/, runnel::Graph& graph) {
  return runnel::group(graph, {});
}

inline std::vector<runnel::Value> all_reduce(const World& /*world*/, const runnel::Values& values) {
  return values;
}

}  // namespace pronounce::mpi

#endif
