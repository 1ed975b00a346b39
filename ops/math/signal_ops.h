// TensorFlow's ops of these names take or give one complex tensor, so saving translates them.
#pragma once

#include "runnel/core/op.h"

namespace runnel::internal {

/// From (signal, length) to (real, imaginary), and from (real, imaginary, length) to the signal.
extern const OpDef kFourier, kInverseFourier;

}  // namespace runnel::internal
