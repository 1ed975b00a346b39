// The product of two float matrices in plain memory. See matmul.h for tensors.
#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

/// A product is fastest if its number of rows is a multiple of this.
inline constexpr int kStripRows = 6;
/// How many multiplications take about as long as one unit of `Device::parallel_for`'s cost.
inline constexpr int64_t kProductsInUnitCost = 16;

/// Element (i, j) is `data[i * row_stride + j * column_stride]`. One of the strides is 1.
template <class T>
struct MatrixView {
  const T* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

/// out = addend + a * b, where `a` is rows by depth and `b` is depth by columns. No size is 0.
template <class T>
struct Gemm {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  MatrixView<T> a;
  MatrixView<T> b;
  const T* packed_b = nullptr;  // If not null, it is read in place of `b`.
  const T* addend = nullptr;    // May be null, or the same as `out`.
  int64_t addend_stride = 0;    // Between rows, so 0 adds one row to all.
  T* out = nullptr;
  int64_t out_stride = 0;
};

/// `b` as panels of a few registers' width, each contiguous. The last is padded with zeros.
template <class T>
Tensor pack_panels(const Device& device, MatrixView<T> b, int64_t depth, int64_t columns);

template <class T>
void gemm(const Device& device, const Gemm<T>& product);

}  // namespace runnel::kernels
