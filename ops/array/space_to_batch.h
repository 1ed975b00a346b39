// The form that TensorFlow gives a dilated convolution: interleaved pixels become separate images,
// which are convolved and interleaved again.
#pragma once

#include "runnel/core/op.h"
#include "runnel/core/value.h"

namespace runnel::internal {

/// Each takes a tensor, the block's sizes, and the paddings or crops.
extern const OpDef kSpaceToBatch, kBatchToSpace;

}  // namespace runnel::internal
