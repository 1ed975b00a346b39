// A variable as kernels see it.
#pragma once

#include <mutex>
#include <string>

#include "runnel/core/device.h"
#include "runnel/core/node.h"
#include "runnel/core/resources.h"

namespace runnel::internal {

/// A variable's value in one session. Hold `mutex` while using the rest. A kernel that updates a
/// variable with its optimizer's slots locks them in the order of its inputs.
struct VariableState {
  /// The state of the variable that is this input of `node`. For use when binding a kernel.
  static VariableState& of(const Node& node, int input, Resources& resources);

  /// The value. Throws FAILED_PRECONDITION, naming the variable, if it has none yet.
  const Tensor& read() const;
  /// The same, ready to be changed in place. It is copied only if a snapshot is still held.
  Tensor& write(const Device& device);

  std::mutex mutex;
  std::string name;
  bool is_local = false;
  Tensor value;
};

/// The handle of a variable, to pass to `add_op`. Throws, naming `op_name`, for anything else.
Output variable_handle(std::string_view op_name, const Operand& variable);

}  // namespace runnel::internal
