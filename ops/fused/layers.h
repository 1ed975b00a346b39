// Ops that add a bias and apply an activation to each tile of a result. They exist only in plans.
#pragma once

#include "runnel/core/op.h"
#include "runnel/kernels/dense/row_function.h"

namespace runnel::internal {

/// The attachment of a layer that has an activation.
struct Activation : Attachment {
  explicit Activation(kernels::RowFunction function) : function(function) {}
  kernels::RowFunction function;
};

/// Takes images, filters and perhaps a bias.
extern const OpDef kConvolutionLayer;
/// Takes `a`, `b`, `b` packed or an empty tensor, and perhaps a sum to add the product to.
extern const OpDef kDenseLayer;

}  // namespace runnel::internal
