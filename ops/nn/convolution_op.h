// What the planner needs to make a convolution that also adds a bias and applies an activation.
#pragma once

#include "runnel/core/op.h"
#include "runnel/core/value.h"
#include "runnel/kernels/dense/row_function.h"

namespace runnel::internal {

bool is_convolution(const Node& node);
/// A depthwise convolution's filters, as those of a convolution with a group for each channel.
Value as_grouped_filters(const Value& filters);

// These take a node with a Conv2D's attributes and inputs, and perhaps a bias as its third.
Types infer_convolution(const Node& node);
Kernel bind_convolution(const Node& node, kernels::RowFunction activation);

}  // namespace runnel::internal
