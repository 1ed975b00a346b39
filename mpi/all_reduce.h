#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runnel/mpi/rendezvous.h"

namespace runnel::mpi {

struct Reduction {
  /// For a mean; otherwise it is a sum.
  std::optional<Operand> weight = {};
  /// If the values are gradients, their variables. The session must then have had a broadcast.
  std::vector<Variable> variables = {};
};

/// `all_reduce` and `average`, as one node.
std::vector<Value> add_all_reduce(const World& world, const std::vector<Value>& values,
                                  const Reduction& reduction, SourceLine line);

/// Takes part, with no data, in the all-reduce of those ranks whose headers ask for one.
void sit_out_all_reduce(const Rendezvous& rendezvous, const std::vector<Header>& headers);

/// A session's resource, with no name.
struct BroadcastRecord {
  std::atomic<bool> has_run = false;
};

}  // namespace runnel::mpi
