#include "runnel/kernels/dense/gemm.h"

#include <algorithm>
#include <functional>

#include "runnel/core/access.h"

namespace runnel::kernels {
namespace {

constexpr int64_t kBlockRows = 192;
template <class T>
constexpr int64_t kBlockColumns = 1024 / sizeof(T);

// Handing a block to another thread pays from about this many multiplications.
constexpr int64_t kWorkOfBlock = 1 << 18;

// A larger `b` is packed a block at a time, which takes little memory and stays in the cache.
constexpr int64_t kMostPackedAtOnce = 1 << 17;

template <class T>
const GemmKernels<T>& kernels() {
  return simd_kernels<GemmKernels<T>>();
}

template <class T>
int64_t padded_to_panels(int64_t columns) {
  return divide_up(columns, kernels<T>().panel_width) * kernels<T>().panel_width;
}

/// The product that computes only these columns. `b` must not be packed.
template <class T>
Gemm<T> with_columns(Gemm<T> product, Range columns) {
  product.columns = columns.last - columns.first;
  product.b.data += columns.first * product.b.column_stride;
  product.out += columns.first;
  if (product.addend != nullptr) product.addend += columns.first;
  return product;
}

/// The product that computes only these rows.
template <class T>
Gemm<T> with_rows(Gemm<T> product, Range rows) {
  product.rows = rows.last - rows.first;
  if (product.a_offsets.rows != nullptr) {
    product.a_offsets.rows += rows.first;
  } else {
    product.a.data += rows.first * product.a.row_stride;
  }
  product.out += rows.first * product.out_stride;
  if (product.addend != nullptr) product.addend += rows.first * product.addend_stride;
  return product;
}

/// The product that adds these terms to the earlier ones. They start at a multiple of
/// `kBlockDepth`.
template <class T>
Gemm<T> with_terms(Gemm<T> product, Range terms) {
  if (terms.last < product.depth) product.activation = nullptr;
  product.depth = terms.last - terms.first;
  if (terms.first == 0) return product;
  product.addend = product.out;
  product.addend_stride = product.out_stride;
  if (product.a_offsets.columns != nullptr) {
    product.a_offsets.columns += terms.first;
  } else {
    product.a.data += terms.first * product.a.column_stride;
  }
  if (product.packed_b != nullptr) {
    product.packed_b += terms.first * padded_to_panels<T>(product.columns);
  } else {
    product.b.data += terms.first * product.b.row_stride;
  }
  return product;
}

template <class T>
void pack_into(const Device& device, MatrixView<T> b, int64_t depth, int64_t columns, T* packed) {
  const int64_t width = kernels<T>().panel_width;
  const int64_t across = divide_up(columns, width);
  // Pieces follow the order of `b` in memory, so that prefetching works.
  const int64_t height = b.column_stride == 1 ? 16 : kBlockDepth;
  const auto pack_pieces = [&](int64_t first, int64_t last) {
    int64_t k = first / across * height;
    int64_t column = first % across * width;
    for (int64_t piece = first; piece < last; ++piece) {
      kernels<T>().pack_rows(b, depth, columns, {k, std::min(k + height, depth)}, column, packed);
      column += width;
      if (column < columns) continue;
      column = 0;
      k += height;
    }
  };
  device.parallel_for(divide_up(depth, height) * across, std::min(height, depth) * width,
                      pack_pieces);
}

template <class T>
void pack_and_multiply_block(const Device& device, const Gemm<T>& product, Range rows,
                             Range columns) {
  const Gemm<T> block = with_columns(product, columns);
  Tensor packed = device.allocate(dtype_of<T>, {kBlockDepth, padded_to_panels<T>(block.columns)});
  for (int64_t k = 0; k < block.depth; k += kBlockDepth) {
    Gemm<T> slice = with_terms(block, {k, std::min(k + kBlockDepth, block.depth)});
    pack_into(Device(), slice.b, slice.depth, slice.columns, packed.mutable_data<T>());
    slice.packed_b = packed.data<T>();
    kernels<T>().multiply_block(slice, rows, {0, slice.columns});
  }
}

/// Part `index` of [0, size), cut at multiples of `unit` into `parts` nearly equal ones.
Range part_of(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  const int64_t units = divide_up(size, unit);
  return {units * index / parts * unit, std::min(units * (index + 1) / parts * unit, size)};
}

template <class T>
void multiply_blocks(const Device& device, const Gemm<T>& product, bool packs_blocks) {
  const int64_t rows = product.rows;
  const int64_t columns = product.columns;
  // With fewer rows than this, the time goes to reading `b`.
  const double work = static_cast<double>(std::max<int64_t>(rows, 3) * columns) * product.depth;
  if (work < 2 * kWorkOfBlock && !packs_blocks) {
    return kernels<T>().multiply_block(product, {0, rows}, {0, columns});
  }

  const int64_t column_unit = kernels<T>().tile_width(rows);
  int64_t row_parts = divide_up(rows, packs_blocks ? 2 * kBlockRows : kBlockRows);
  int64_t column_parts = divide_up(columns, std::max(kBlockColumns<T>, column_unit));
  const int threads = Access::thread_count(device);
  const double most_blocks = std::min(8 * (threads - 1), 32);
  while (row_parts * column_parts * 2 <= std::min(work / kWorkOfBlock, most_blocks)) {
    const int64_t height = rows / row_parts;
    const int64_t width = columns / column_parts;
    if (width >= 2 * column_unit &&
        (width >= height || (packs_blocks && height < kBlockRows / 2))) {
      column_parts *= 2;
    } else if (height >= 2 * kStripRows) {
      row_parts *= 2;
    } else {
      break;
    }
  }

  // With few blocks, one more for one thread would leave the others waiting.
  while (row_parts * column_parts % threads != 0 && row_parts * column_parts < 8 * threads &&
         row_parts * column_parts > threads && rows / row_parts >= 4 * kStripRows) {
    ++row_parts;
  }

  device.parallel_for(row_parts * column_parts, kWorkOfBlock, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const Range own_rows = part_of(rows, kStripRows, row_parts, i % row_parts);
      const Range own_columns = part_of(columns, column_unit, column_parts, i / row_parts);
      if (packs_blocks) {
        pack_and_multiply_block(device, product, own_rows, own_columns);
      } else {
        kernels<T>().multiply_block(product, own_rows, own_columns);
      }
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

template <class T>
void pack_and_multiply(const Device& device, Gemm<T> product) {
  if (product.depth * product.columns > kMostPackedAtOnce) {
    return multiply_blocks(device, product, /*packs_blocks=*/true);
  }
  const Tensor packed = pack_panels(device, product.b, product.depth, product.columns);
  product.packed_b = packed.data<T>();
  multiply_blocks(device, product, /*packs_blocks=*/false);
}

template <class T>
void multiply_halves(const Device& device, const Gemm<T>& product) {
  const int64_t middle = divide_up(product.depth, 2 * kBlockDepth) * kBlockDepth;
  const int64_t columns = product.columns;
  Gemm<T> halves[] = {with_terms(product, {0, middle}),
                      with_terms(product, {middle, product.depth})};
  Tensor second = device.allocate(dtype_of<T>, {product.rows, columns});
  halves[1].addend = nullptr;
  halves[1].activation = nullptr;
  halves[1].out = second.mutable_data<T>();
  halves[1].out_stride = columns;
  if (product.rows <= kBlockRows && columns <= kBlockColumns<T>) {
    // The threads share the terms, as so small a result is not worth cutting up.
    device.parallel_for(2, kWorkOfBlock, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        gemm(halves[i].depth > kMostDepth ? device : Access::without_threads(device), halves[i]);
      }
    });
  } else {
    for (const Gemm<T>& half : halves) gemm(device, half);
  }

  const RowFunction add = row_function<std::plus<>, T, T, T>();
  device.parallel_for(product.rows, columns, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      auto* const out = reinterpret_cast<std::byte*>(product.out + row * product.out_stride);
      const std::byte* const operands[] = {out, second.data() + row * columns * sizeof(T)};
      add(operands, out, columns);
      if (product.activation != nullptr) product.activation(operands, out, columns);
    }
  });
}

}  // namespace

template <class T>
Tensor pack_panels(const Device& device, MatrixView<T> b, int64_t depth, int64_t columns) {
  Tensor packed = device.allocate(dtype_of<T>, {depth * padded_to_panels<T>(columns)});
  pack_into(device, b, depth, columns, packed.mutable_data<T>());
  return packed;
}

template <class T>
void gemm(const Device& device, const Gemm<T>& product) {
  if (product.depth > kMostDepth) {
    constexpr int64_t kBand = 8 * kBlockRows;  // This bounds the room for the second half's sums.
    for (int64_t row = 0; row < product.rows; row += kBand) {
      multiply_halves(device, with_rows(product, {row, std::min(row + kBand, product.rows)}));
    }
    return;
  }
  if (product.packed_b != nullptr) return multiply_blocks(device, product, /*packs_blocks=*/false);

  // A last register that is not full would read past the end of `b`, so it is left to be packed.
  const int64_t columns = product.columns;
  const int64_t unpacked = is_better_unpacked(product) ? columns & -kernels<T>().lanes : 0;
  if (unpacked > 0) {
    multiply_blocks(device, with_columns(product, {0, unpacked}), /*packs_blocks=*/false);
  }
  if (unpacked < columns) pack_and_multiply(device, with_columns(product, {unpacked, columns}));
}

template Tensor pack_panels(const Device&, MatrixView<float>, int64_t, int64_t);
template Tensor pack_panels(const Device&, MatrixView<double>, int64_t, int64_t);
template void gemm(const Device&, const Gemm<float>&);
template void gemm(const Device&, const Gemm<double>&);

}  // namespace runnel::kernels
