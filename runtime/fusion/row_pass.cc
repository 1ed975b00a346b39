#include "runnel/runtime/fusion/row_pass.h"

#include <cstring>

#include "runnel/kernels/dense/repeater.h"
#include "runnel/kernels/simd/gemm.h"

namespace runnel::internal {
namespace {

using Move = RowLayout::Move;
using Sources = std::array<const std::byte*, kernels::kMostOperands>;

template <class T>
void multiply(const Move& move, const Sources& from, std::byte* to, int64_t rows) {
  constexpr int64_t kSize = sizeof(T);
  kernels::Gemm<T> product;
  product.rows = rows;
  product.depth = move.from[0].width;
  product.columns = move.to.width;
  product.a = {reinterpret_cast<const T*>(from[0]), move.from[0].stride / kSize, 1};
  product.packed_b = reinterpret_cast<const T*>(from[1]);
  if (move.operand_count > 2) {
    product.addend = reinterpret_cast<const T*>(from[2]);
    product.addend_stride = move.from[2].stride / kSize;
  }
  product.out = reinterpret_cast<T*>(to);
  product.out_stride = move.to.stride / kSize;
  kernels::gemm(Device(), product);
}

void run_move(const Move& move, Sources& from, std::byte* to, int64_t rows) {
  if (move.kind == Move::multiply) {
    if (move.to.size == sizeof(float)) return multiply<float>(move, from, to, rows);
    return multiply<double>(move, from, to, rows);
  }
  const bool at_once = move.kind == Move::fill ? move.is_lasting : move.is_contiguous;
  const int64_t count = at_once ? rows * move.to.width : move.to.width;
  for (int64_t left = at_once ? 1 : rows;; to += move.to.stride) {
    if (move.kind == Move::map) {
      move.function(from.data(), to, count);
    } else if (move.kind == Move::copy) {
      std::memcpy(to, from[0], count * move.to.size);
    } else {
      kernels::fill_numbers(from[0], move.to.size, to, count);
    }
    if (--left == 0) return;
    for (int i = 0; i < move.operand_count; ++i) from[i] += move.from[i].stride;
  }
}

}  // namespace

void compute_rows(const RowLayout& layout, std::byte* const* tensors, int64_t first, int64_t last,
                  std::byte* scratch) {
  for (int64_t row = first, count = 0; row < last; row += count) {
    // The last two tiles share their rows evenly, as a thin product is slow.
    const int64_t left = last - row;
    count =
        std::min(layout.has_products && left > layout.tile ? (left + 1) / 2 : left, layout.tile);
    const auto start = [&](const RowLayout::Rows& rows) {
      return rows.column + (rows.tensor == RowLayout::kScratch
                                ? scratch + rows.region * layout.tile
                                : tensors[rows.tensor] + row * rows.stride);
    };
    for (const Move& move : layout.moves) {
      if (move.is_lasting && row != first) continue;
      Sources from;
      for (int i = 0; i < move.operand_count; ++i) from[i] = start(move.from[i]);
      run_move(move, from, start(move.to), count);
    }
  }
}

}  // namespace runnel::internal
