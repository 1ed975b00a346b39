#pragma once

#include "runnel/core/shape.h"

namespace runnel {

struct TensorArrayOptions {
  /// Whether writing past the end makes the array longer, rather than failing.
  bool dynamic_size = false;
  /// What is known of every element's shape.
  Shape element_shape = Shape::any();
  /// Whether all elements must have one shape, which the first write then fixes.
  bool infer_shape = true;
};

}  // namespace runnel
