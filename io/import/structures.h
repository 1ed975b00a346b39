// Building a While or an If from items, whichever way the file spelled it.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "runnel/io/import/emitter.h"

namespace runnel::internal {

/// What importing a function, a branch or a part of a loop gave.
struct Outcome {
  Items results;
  /// What must run whenever it does. For a whole loop or cond, the While or the If.
  std::vector<Node*> targets = {};
};

using BranchImport = absl::FunctionRef<Outcome()>;
using LoopImport = absl::FunctionRef<Outcome(const Items&)>;

/// Only data becomes a result of the If. Both branches must agree on any handle.
Outcome import_cond(Emitter& emitter, const std::string& name, const Value& predicate,
                    BranchImport if_true, BranchImport if_false);

/// Only data becomes a loop variable. The body must pass any handle on unchanged.
Outcome import_loop(Emitter& emitter, const std::string& name, const Items& initial,
                    LoopImport condition, LoopImport body);

}  // namespace runnel::internal
