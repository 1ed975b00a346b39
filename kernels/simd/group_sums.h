// The inner loop of sparse products and of pooled embeddings.
#pragma once

#include <cstdint>

#include "runnel/kernels/levels.h"

namespace runnel::kernels {

/// A list of rows of a matrix. Term i is `weights[i]` times the row `rows[i * step]`.
template <class T>
struct Terms {
  const T* matrix;
  int64_t width;
  const int64_t* rows;
  int64_t step;
  const T* weights;  // Null if they are all 1.
  int64_t count;
};

template <class T>
struct GroupSums {
  /// Row g of `out` becomes the sum of the terms [starts[g], starts[g + 1]), taken in order.
  void (*sum)(const Terms<T>& terms, const int64_t* starts, int64_t groups, T* out);
};

}  // namespace runnel::kernels
