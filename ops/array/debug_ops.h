// The two ops whose inputs differ from those that TensorFlow saves.
#pragma once

#include "runnel/core/op.h"

namespace runnel::internal {

const OpDef& print_op();
const OpDef& assert_op();

}  // namespace runnel::internal
