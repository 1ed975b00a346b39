// A product is cut three times: into blocks, which threads share and whose part of `b` fits the L2
// cache; into strips of a few rows, whose part of `a` fits L1; and into tiles, whose sums stay in
// registers. Only the cuts in depth affect rounding, and they are the same for every shape.
#include "runnel/kernels/simd/gemm_blocks.h"

#include <array>
#include <cstring>

#include "runnel/kernels/simd/eigen.h"

namespace runnel::kernels {
namespace {

namespace simd = Eigen::internal;

// The sums of a tile of `kStripRows` take 24 of 32 registers, or 12 of 16.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kPanelPackets = 4;
#else
constexpr int kPanelPackets = 2;
#endif
template <class T>
constexpr int kPanelWidth = (kPanelPackets * kLanes<T>);

/// Tiles of few rows span several panels, as it takes eight sums to keep the multipliers busy.
constexpr int packets_of_tile(int rows) {
  return rows == 1 ? 8 : std::max(rows <= 3 ? 4 : 2, kPanelPackets);
}

/// The right operand, packed or not.
template <class T>
struct Panels {
  const T* data;
  int64_t panel_stride;
  int64_t row_stride;
};

/// Where row `k` of the panel at `column` is packed. Each slice of `kBlockDepth` rows has all its
/// panels together, so that a block's share is contiguous and cannot evict itself from the cache.
template <class T>
int64_t packed_offset(int64_t depth, int64_t columns, int64_t k, int64_t column) {
  const int64_t slice = k - k % kBlockDepth;
  return slice * divide_up(columns, kPanelWidth<T>) * kPanelWidth<T> +
         column * std::min(kBlockDepth, depth - slice) + (k - slice) * kPanelWidth<T>;
}

/// The part of the right operand that starts at row `k` and `column`, for a strip of `depth`.
template <class T>
Panels<T> panels_at(const Gemm<T>& product, int64_t k, int64_t column, int64_t depth) {
  if (product.packed_b == nullptr) {
    return {product.b.data + k * product.b.row_stride + column, kPanelWidth<T>,
            product.b.row_stride};
  }
  return {product.packed_b + packed_offset<T>(product.depth, product.columns, k, column),
          depth * kPanelWidth<T>, kPanelWidth<T>};
}

/// A few rows of a block, over at most `kBlockDepth`.
template <class T>
struct Strip {
  MatrixView<T> a;
  Offsets a_offsets;
  Panels<T> b;
  int64_t depth;
  int64_t columns;
  const T* addend;
  int64_t addend_stride;
  T* out;
  int64_t out_stride;
};

/// Fills whole packets from `column` on. The loops over the tile must unroll, or its sums would
/// live in memory. UBSan's checks of each unrolled pointer would take a minute to compile.
template <class T, bool kHasOffsets, int kRows, int kPackets>
__attribute__((noinline, no_sanitize("undefined"))) void multiply_tile(const Strip<T>& strip,
                                                                       int64_t column) {
  Packet<T> sums[kRows][kPackets];
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kPackets; ++i) {
    sums[i / kPackets][i % kPackets] = simd::pset1<Packet<T>>(0);
  }

  const T* a[kRows];
#pragma GCC unroll 32
  for (int r = 0; r < kRows; ++r) {
    a[r] = strip.a.data + (kHasOffsets ? strip.a_offsets.rows[r] : r * strip.a.row_stride);
  }
  const T* b = strip.b.data + column / kPanelWidth<T> * strip.b.panel_stride;
#pragma GCC unroll 2
  for (int64_t k = 0; k < strip.depth; ++k) {
    const int64_t step = kHasOffsets ? strip.a_offsets.columns[k] : k * strip.a.column_stride;
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kPackets; ++i) {
      // The shorter side is the inner one, as its operands must all stay in registers.
      const int r = kRows < kPackets ? i % kRows : i / kPackets;
      const int p = kRows < kPackets ? i / kRows : i % kPackets;
      const T* right = b + p / kPanelPackets * strip.b.panel_stride + p % kPanelPackets * kLanes<T>;
      sums[r][p] = simd::pmadd(simd::pset1<Packet<T>>(a[r][step]), simd::ploadu<Packet<T>>(right),
                               sums[r][p]);
    }
    b += strip.b.row_stride;
  }

  if (strip.addend != nullptr) {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kPackets; ++i) {
      const int r = i / kPackets;
      const int p = i % kPackets;
      const T* addend = strip.addend + r * strip.addend_stride + column + p * kLanes<T>;
      sums[r][p] = simd::padd(sums[r][p], simd::ploadu<Packet<T>>(addend));
    }
  }
  T* const out = strip.out + column;
  const int64_t out_stride = strip.out_stride;
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kPackets; ++i) {
    const int r = i / kPackets;
    const int p = i % kPackets;
    simd::pstoreu(out + r * out_stride + p * kLanes<T>, sums[r][p]);
  }
}

/// Finishes the strip from `column` on, with sums that were computed in a padded tile.
template <class T>
[[gnu::noinline]] void copy_out(const Strip<T>& strip, const T* tile, int tile_width, int rows,
                                int64_t column) {
  const int64_t width = strip.columns - column;
  for (int r = 0; r < rows; ++r, tile += tile_width) {
    T* out = strip.out + r * strip.out_stride + column;
    if (strip.addend == nullptr) {
      std::copy_n(tile, width, out);
    } else {
      const T* addend = strip.addend + r * strip.addend_stride + column;
      for (int64_t j = 0; j < width; ++j) out[j] = tile[j] + addend[j];
    }
  }
}

/// The last tile of a strip, which starts at `column` and is at most `kPackets` wide.
template <class T, bool kHasOffsets, int kRows, int kPackets>
void multiply_last_tile(const Strip<T>& strip, int64_t column) {
  constexpr int kWidth = kPackets * kLanes<T>;
  const int64_t width = strip.columns - column;
  if constexpr (kPackets > 1) {
    if (width <= kWidth - kLanes<T>) {
      return multiply_last_tile<T, kHasOffsets, kRows, kPackets - 1>(strip, column);
    }
  }
  if (width == kWidth) return multiply_tile<T, kHasOffsets, kRows, kPackets>(strip, column);

  std::array<T, kRows * kWidth> padded;
  Strip<T> inner = strip;
  inner.b.data += column / kPanelWidth<T> * strip.b.panel_stride;
  inner.addend = nullptr;
  inner.out = padded.data();
  inner.out_stride = kWidth;
  multiply_tile<T, kHasOffsets, kRows, kPackets>(inner, 0);
  copy_out(strip, padded.data(), kWidth, kRows, column);
}

template <class T, bool kHasOffsets, int kRows = kStripRows>
void multiply_strip(const Strip<T>& strip, int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_strip<T, kHasOffsets, kRows - 1>(strip, rows);
  }
  constexpr int kPackets = kHasOffsets ? kPanelPackets : packets_of_tile(kRows);
  int64_t column = 0;
  for (; strip.columns - column > kPackets * kLanes<T>; column += kPackets * kLanes<T>) {
    multiply_tile<T, kHasOffsets, kRows, kPackets>(strip, column);
  }
  multiply_last_tile<T, kHasOffsets, kRows, kPackets>(strip, column);
}

template <class T>
void activate(RowFunction activation, const Strip<T>& strip, int64_t rows) {
  const bool is_contiguous = strip.columns == strip.out_stride;
  for (int64_t r = 0; r < (is_contiguous ? 1 : rows); ++r) {
    auto* const row = reinterpret_cast<std::byte*>(strip.out + r * strip.out_stride);
    activation(&row, row, (is_contiguous ? rows : 1) * strip.columns);
  }
}

/// Multiplies the first `rows` rows of a strip that is as tall as its block, and moves it past
/// them.
template <class T, bool kHasOffsets>
void take_rows(Strip<T>& strip, int64_t rows, RowFunction activation) {
  multiply_strip<T, kHasOffsets>(strip, rows);
  if (activation != nullptr) activate(activation, strip, rows);
  if constexpr (kHasOffsets) {
    strip.a_offsets.rows += rows;
  } else {
    strip.a.data += rows * strip.a.row_stride;
  }
  if (strip.addend != nullptr) strip.addend += rows * strip.addend_stride;
  strip.out += rows * strip.out_stride;
}

/// Takes whole strips of a transposed `a` through a copy. Several are copied together, so that each
/// line of the cache is read once.
template <class T>
[[gnu::noinline]] void take_gathered_strips(Strip<T>& strip, int64_t strips,
                                            RowFunction activation) {
  constexpr int64_t kAtOnce = 32 / sizeof(T);
  T gathered[kAtOnce][kBlockDepth][kStripRows];
  MatrixView<T> a = strip.a;
  for (; strips > 0; strips -= kAtOnce) {
    const int64_t count = std::min(strips, kAtOnce);
    for (int64_t k = 0; k < strip.depth; ++k) {
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(gathered[i][k], a.data + k * a.column_stride + i * kStripRows,
                    sizeof(gathered[i][k]));
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      strip.a = {gathered[i][0], 1, kStripRows};
      take_rows<T, false>(strip, kStripRows, activation);
    }
    a.data += count * kStripRows;
  }
  strip.a = a;
}

template <class T, bool kHasOffsets>
void take_all_rows(Strip<T>& strip, int64_t rows, RowFunction activation) {
  // The steps of a transposed strip do not stay in the cache if they are far apart.
  if (!kHasOffsets && strip.a.column_stride * sizeof(T) >= 256 &&
      strip.columns > 2 * kPanelWidth<T> && rows >= 3 * kStripRows) {
    const int64_t strips = rows / kStripRows - (rows % kStripRows != 0 ? 1 : 0);
    take_gathered_strips(strip, strips, activation);
    rows -= strips * kStripRows;
  }
  while (rows > 0) {
    // The last two strips share their rows evenly, as a thin one is slow.
    const int64_t count = rows <= kStripRows ? rows : std::min<int64_t>(kStripRows, (rows + 1) / 2);
    take_rows<T, kHasOffsets>(strip, count, activation);
    rows -= count;
  }
}

template <class T>
void multiply_block(const Gemm<T>& product, Range rows, Range columns) {
  for (int64_t k = 0; k < product.depth; k += kBlockDepth) {
    Strip<T> strip;
    strip.a = product.a;
    strip.depth = std::min(kBlockDepth, product.depth - k);
    strip.b = panels_at(product, k, columns.first, strip.depth);
    strip.columns = columns.last - columns.first;
    strip.addend = k == 0 ? product.addend : product.out;
    strip.addend_stride = k == 0 ? product.addend_stride : product.out_stride;
    if (strip.addend != nullptr) strip.addend += rows.first * strip.addend_stride + columns.first;
    strip.out = product.out + rows.first * product.out_stride + columns.first;
    strip.out_stride = product.out_stride;
    const RowFunction activation = k + strip.depth == product.depth ? product.activation : nullptr;
    if (const Offsets offsets = product.a_offsets; offsets.rows != nullptr) {
      strip.a_offsets = {offsets.rows + rows.first, offsets.columns + k};
      take_all_rows<T, true>(strip, rows.last - rows.first, activation);
    } else {
      strip.a.data += rows.first * strip.a.row_stride + k * strip.a.column_stride;
      take_all_rows<T, false>(strip, rows.last - rows.first, activation);
    }
  }
}

/// Packs one register's width of a panel from `depth` rows of `b`, of which `width` columns exist.
template <class T>
void pack_register(MatrixView<T> b, int64_t depth, int width, T* panel) {
  constexpr int kWidth = kPanelWidth<T>;
  int64_t k = 0;
  for (; width > 0 && b.row_stride == 1 && k + kLanes<T> <= depth; k += kLanes<T>) {
    simd::PacketBlock<Packet<T>> square;
    for (int i = 0; i < kLanes<T>; ++i) {
      square.packet[i] = i < width ? simd::ploadu<Packet<T>>(b.data + i * b.column_stride + k)
                                   : simd::pset1<Packet<T>>(0);
    }
    simd::ptranspose(square);
    for (int i = 0; i < kLanes<T>; ++i) simd::pstoreu(panel + (k + i) * kWidth, square.packet[i]);
  }
  for (; k < depth; ++k) {
    const T* const row = b.data + k * b.row_stride;
    if (b.column_stride == 1 && width > 0) {
      store<T>(panel + k * kWidth, width == kLanes<T> ? load(row) : load_first(row, width));
      continue;
    }
    store<T>(panel + k * kWidth, Lanes<T>::Zero());
    for (int j = 0; j < width; ++j) panel[k * kWidth + j] = row[j * b.column_stride];
  }
}

/// Packs `depth` rows of the first `width` columns of `b` as one panel.
template <class T>
void pack_panel(MatrixView<T> b, int64_t depth, int64_t width, T* panel) {
  constexpr int kWidth = kPanelWidth<T>;
  if (width == kWidth && b.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int j = 0; j < kWidth; j += kLanes<T>) {
        const T* const from = b.data + k * b.row_stride + j;
        __builtin_prefetch(from + depth * b.row_stride, 0, 2);
        store(panel + k * kWidth + j, load(from));
      }
    }
    return;
  }
  for (int j = 0; j < kWidth; j += kLanes<T>) {
    const int own = static_cast<int>(std::clamp<int64_t>(width - j, 0, kLanes<T>));
    pack_register<T>({b.data + (own > 0 ? j * b.column_stride : 0), b.row_stride, b.column_stride},
                     depth, own, panel + j);
  }
}

template <class T>
void pack_rows(MatrixView<T> b, int64_t depth, int64_t columns, Range rows, int64_t column,
               T* packed) {
  b.data += rows.first * b.row_stride + column * b.column_stride;
  pack_panel(b, rows.last - rows.first, std::min<int64_t>(kPanelWidth<T>, columns - column),
             packed + packed_offset<T>(depth, columns, rows.first, column));
}

template <class T>
constexpr GemmKernels<T> kKernels = {.lanes = kLanes<T>,
                                     .panel_width = kPanelWidth<T>,
                                     .tile_width = [](int64_t rows) -> int64_t {
                                       return packets_of_tile(std::min<int64_t>(rows, kStripRows)) *
                                              kLanes<T>;
                                     },
                                     .pack_rows = pack_rows<T>,
                                     .multiply_block = multiply_block<T>};

}  // namespace

template <>
GemmKernels<float> kernels_at<kLevel>() {
  return kKernels<float>;
}

template <>
GemmKernels<double> kernels_at<kLevel>() {
  return kKernels<double>;
}

}  // namespace runnel::kernels
