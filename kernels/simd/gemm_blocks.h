// One thread's share of a product of float matrices. dense/gemm.h has whole products.
#pragma once

#include <cstdint>

#include "runnel/kernels/dense/row_function.h"
#include "runnel/kernels/levels.h"

namespace runnel::kernels {

/// A product is fastest if its number of rows is a multiple of this.
inline constexpr int kStripRows = 6;
/// A sum is taken this many terms at a time.
inline constexpr int64_t kBlockDepth = 256;

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Element (i, j) is `data[i * row_stride + j * column_stride]`. One of the strides is 1.
template <class T>
struct MatrixView {
  const T* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

/// Element (i, j) of a matrix that has these is `data[rows[i] + columns[j]]`, whatever its strides.
struct Offsets {
  const int64_t* rows = nullptr;
  const int64_t* columns = nullptr;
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
  Offsets a_offsets = {};            // May be null.
  RowFunction activation = nullptr;  // If not null, it is applied to `out` while that is in cache.
};

struct Range {
  int64_t first;
  int64_t last;
};

template <class T>
struct GemmKernels {
  int64_t lanes;        // The elements in a register.
  int64_t panel_width;  // The columns in a panel of a packed operand.
  /// The columns that a product of this many rows computes at once: a multiple of `panel_width`.
  int64_t (*tile_width)(int64_t rows);
  /// Packs some rows of the panel at `column`. They must not cross a multiple of `kBlockDepth`.
  void (*pack_rows)(MatrixView<T> b, int64_t depth, int64_t columns, Range rows, int64_t column,
                    T* packed);
  /// Computes part of the result. `columns` starts at a panel, and unless `b` is packed, it is of
  /// whole registers.
  void (*multiply_block)(const Gemm<T>& product, Range rows, Range columns);
};

}  // namespace runnel::kernels
