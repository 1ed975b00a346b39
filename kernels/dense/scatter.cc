#include "runnel/kernels/dense/scatter.h"

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/strided.h"

namespace runnel::kernels {
namespace {

constexpr int64_t kElementsWorthSharing = 131072;

// A row of the table, and the row that goes into it.
struct Move {
  int64_t to;
  int64_t from;
};

using ApplyMoves = void (*)(Tensor& table, const Tensor& rows, std::span<const Move> moves,
                            int64_t width);

template <class T, class Combine>
void apply_moves(Tensor& table, const Tensor& rows, std::span<const Move> moves, int64_t width) {
  T* const all = table.mutable_data<T>();
  const T* const from = rows.data<T>();
  if (rows.rank() == 0) {
    for (const Move move : moves) {
      T* to = all + move.to * width;
      for (int64_t c = 0; c < width; ++c) to[c] = Combine()(to[c], *from);
    }
    return;
  }
  for (const Move move : moves) {
    T* __restrict to = all + move.to * width;
    const T* row = from + move.from * width;
    for (int64_t c = 0; c < width; ++c) to[c] = Combine()(to[c], row[c]);
  }
}

constexpr auto kReplace = []<class T>(const T& /*old*/, const T& value) -> const T& {
  return value;
};

ApplyMoves choose(DType dtype, Scatter how) {
  if (how == Scatter::update) {
    return dispatch_size(dtype, []<class T>() { return &apply_moves<T, decltype(kReplace)>; });
  }
  return dispatch_number(dtype, [&]<class T>() {
    if (how == Scatter::add) return &apply_moves<T, decltype(kPlus)>;
    if (how == Scatter::subtract) return &apply_moves<T, decltype(kMinus)>;
    if (how == Scatter::multiply) return &apply_moves<T, decltype(kTimes)>;
    if (how == Scatter::maximum) return &apply_moves<T, decltype(kLarger)>;
    return &apply_moves<T, decltype(kSmaller)>;
  });
}

void scatter(const Device& device, Tensor& table, const Tensor& indices, const Tensor& rows,
             Scatter how, bool drop_negative) {
  require_same(table.dtype(), rows.dtype());
  table.shape().require_rank_at_least(1, "the tensor that is written to");
  const Shape row_shape = table.shape().slice(1);
  if (rows.rank() != 0 && rows.shape() != indices.shape() + row_shape) {
    fail("Indices of shape ", indices.shape(), " into shape ", table.shape(), " need updates of ",
         "shape ", indices.shape() + row_shape, ", but got ", rows.shape(), ".");
  }
  const ApplyMoves apply = choose(table.dtype(), how);
  check_indices(indices, table.dim(0), drop_negative);
  const int64_t width = row_shape.num_elements();
  const auto row_bytes = static_cast<int64_t>(width * size_of(table.dtype()));
  if (width == 0) return;
  if (rows.rank() == 0) {
    const double copies = static_cast<double>(indices.size()) * static_cast<double>(width);
    Access::require_room_for_text(
        device, text_bytes(rows) * std::min(copies, static_cast<double>(table.size())));
  }

  // Each part of the work has its own rows of the table, and takes the indices in order. So the
  // result is that of one thread.
  const int64_t parts = row_bytes >= 128 && indices.size() > kElementsWorthSharing / width ? 4 : 1;
  const auto scatter_parts = [&](int64_t first, int64_t last) {
    // A batch of rows is on its way from memory before the first is changed.
    std::array<Move, 16> batch;
    size_t count = 0;
    for (int64_t i = 0; i < indices.size(); ++i) {
      const int64_t index = index_at(indices, i);
      const int64_t part = index & (parts - 1);
      if (index < 0 || part < first || part >= last) continue;
      prefetch_row(table.data() + index * row_bytes, row_bytes);
      if (parts > 1 && rows.rank() > 0) prefetch_row(rows.data() + i * row_bytes, row_bytes);
      batch[count++] = {index, i};
      if (count == batch.size()) apply(table, rows, {batch.data(), std::exchange(count, 0)}, width);
    }
    apply(table, rows, {batch.data(), count}, width);
  };
  if (parts == 1) return scatter_parts(0, 1);
  device.parallel_for(parts, kElementsWorthSharing, scatter_parts);
}

}  // namespace

void scatter_rows(const Device& device, Tensor& table, const Tensor& indices, const Tensor& rows,
                  Scatter how) {
  scatter(device, table, indices, rows, how, false);
}

void scatter_segments(const Device& device, Tensor& table, const Tensor& indices,
                      const Tensor& rows, Scatter how) {
  scatter(device, table, indices, rows, how, true);
}

}  // namespace runnel::kernels
