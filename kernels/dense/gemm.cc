#include "runnel/kernels/dense/gemm.h"

#include <algorithm>

namespace runnel::kernels {
namespace {

constexpr int64_t kBlockRows = 192;
template <class T>
constexpr int64_t kBlockColumns = 1024 / sizeof(T);

// Handing a block to another thread pays from about this many multiplications.
constexpr int64_t kWorkOfBlock = 1 << 18;

/// Part `index` of [0, size), cut at multiples of `unit` into `parts` nearly equal ones.
Range part_of(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  const int64_t units = divide_up(size, unit);
  return {units * index / parts * unit, std::min(units * (index + 1) / parts * unit, size)};
}

template <class T>
void multiply_blocks(const Device& device, const Gemm<T>& product) {
  const auto& kernels = simd_kernels<GemmKernels<T>>();
  const int64_t rows = product.rows;
  const int64_t columns = product.columns;
  // With fewer rows than this, the time goes to reading `b`.
  const double work = static_cast<double>(std::max<int64_t>(rows, 3) * columns) * product.depth;
  if (work < 2 * kWorkOfBlock) return kernels.multiply_block(product, {0, rows}, {0, columns});

  const int64_t column_unit = kernels.tile_width(rows);
  int64_t row_parts = divide_up(rows, kBlockRows);
  int64_t column_parts = divide_up(columns, std::max(kBlockColumns<T>, column_unit));
  while (row_parts * column_parts * 2 <= std::min(work / kWorkOfBlock, 16.0)) {
    const int64_t height = rows / row_parts;
    const int64_t width = columns / column_parts;
    if (width >= 2 * column_unit && width >= height) {
      column_parts *= 2;
    } else if (height >= 2 * kStripRows) {
      row_parts *= 2;
    } else {
      break;
    }
  }
  device.parallel_for(row_parts * column_parts, kWorkOfBlock, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      kernels.multiply_block(product, part_of(rows, kStripRows, row_parts, i % row_parts),
                             part_of(columns, column_unit, column_parts, i / row_parts));
    }
  });
}

/// Whether reading `b` where it lies is faster than packing it for this one product.
template <class T>
bool is_better_unpacked(const Gemm<T>& product) {
  if (product.b.column_stride != 1) return false;
  const int64_t row_bytes = product.b.row_stride * sizeof(T);
  const bool fits_l1_cache = product.depth * row_bytes <= 16384;
  // Rows that are a round number of bytes apart compete for a few places in the cache.
  const int strips = row_bytes % 512 == 0 ? 2 : 8;
  return fits_l1_cache || product.rows <= strips * kStripRows;
}

}  // namespace

template <class T>
Tensor pack_panels(const Device& device, MatrixView<T> b, int64_t depth, int64_t columns) {
  const auto& kernels = simd_kernels<GemmKernels<T>>();
  const int64_t across = divide_up(columns, kernels.panel_width);
  Tensor packed = device.allocate(dtype_of<T>, {across * depth * kernels.panel_width});
  T* const panels = packed.mutable_data<T>();
  // Pieces follow the order of `b` in memory, so that prefetching works.
  const int64_t piece_depth = b.column_stride == 1 ? 16 : kBlockDepth;

  const int64_t pieces = divide_up(depth, piece_depth) * across;
  device.parallel_for(
      pieces, std::min(piece_depth, depth) * kernels.panel_width, [&](int64_t first, int64_t last) {
        for (int64_t piece = first; piece < last; ++piece) {
          const int64_t k = piece / across * piece_depth;
          kernels.pack_rows(b, depth, columns, {k, std::min(k + piece_depth, depth)},
                            piece % across * kernels.panel_width, panels);
        }
      });
  return packed;
}

template <class T>
void gemm(const Device& device, const Gemm<T>& product) {
  if (product.packed_b != nullptr) return multiply_blocks(device, product);

  Gemm<T> rest = product;
  if (is_better_unpacked(product)) {
    // A last packet that is not full would read past the end of `b`, so it is left to be packed.
    Gemm<T> direct = product;
    direct.columns -= product.columns % simd_kernels<GemmKernels<T>>().lanes;
    if (direct.columns > 0) multiply_blocks(device, direct);
    rest.columns -= direct.columns;
    if (rest.columns == 0) return;
    rest.b.data += direct.columns;
    rest.out += direct.columns;
    if (rest.addend != nullptr) rest.addend += direct.columns;
  }
  const Tensor packed = pack_panels(device, rest.b, rest.depth, rest.columns);
  rest.packed_b = packed.data<T>();
  multiply_blocks(device, rest);
}

template Tensor pack_panels(const Device&, MatrixView<float>, int64_t, int64_t);
template Tensor pack_panels(const Device&, MatrixView<double>, int64_t, int64_t);
template void gemm(const Device&, const Gemm<float>&);
template void gemm(const Device&, const Gemm<double>&);

}  // namespace runnel::kernels
