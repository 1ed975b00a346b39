#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "runnel/core/tensor.h"

namespace runnel::internal {

/// How a tensor is written for people.
struct TensorStyle {
  /// In a tensor of more elements than this, axes longer than `longest_whole_axis` show only their
  /// first and last three items.
  int64_t most_whole_elements;
  int64_t longest_whole_axis;
  /// These append a scalar, and what stands between two items of a part that has `rank` axes.
  absl::FunctionRef<void(const Tensor& scalar)> append_element;
  absl::FunctionRef<void(int rank)> append_separator;
};

/// Appends the elements, in a pair of brackets for each axis.
void append_tensor(const Tensor& tensor, const TensorStyle& style, std::string& text);

}  // namespace runnel::internal
