// What TensorFlow's own gradients do to its TensorLists, which unlike Runnel's have a size.
#pragma once

#include "runnel/core/op.h"

namespace runnel::internal {

/// A list of the same size, with zeros for each element that was written.
extern const OpDef kListZerosLike;
/// The sum of two lists of one size. An element that was never written counts as zero.
extern const OpDef kListAdd;

}  // namespace runnel::internal
