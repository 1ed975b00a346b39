#include "runnel/kernels/dense/scatter.h"

#include <bit>

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/selection.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/levels.h"
#include "runnel/kernels/pacer.h"

namespace runnel::kernels {
namespace {

constexpr int64_t kElementsWorthSharing = 131072;
// A float32 sum of more terms than this could lose its fifth digit.
constexpr int64_t kMostTermsInFloat = 256;
constexpr int64_t kMostInBatch = 64;

// A row of the table, and the row that goes into it.
struct Move {
  int64_t to;
  int64_t from;
};

using ApplyMoves = void (*)(Tensor& table, const Tensor& rows, std::span<const Move> moves,
                            int64_t width);

template <class T, class Combine, class From = T>
void apply_moves(Tensor& table, const Tensor& rows, std::span<const Move> moves, int64_t width) {
  T* const all = table.mutable_data<T>();
  const From* const from = rows.data<From>();
  const auto combine = [](T& to, const T& value) { to = Combine()(to, value); };
  if (rows.rank() == 0) {
    for (const Move move : moves) {
      for (int64_t c = 0; c < width; ++c) combine(all[move.to * width + c], *from);
    }
    return;
  }
  if (width == 1) {
    for (const Move move : moves) combine(all[move.to], from[move.from]);
    return;
  }
  const auto loop = [=] {
    for (const Move move : moves) {
      T* __restrict to = all + move.to * width;
      const From* row = from + move.from * width;
      for (int64_t c = 0; c < width; ++c) combine(to[c], row[c]);
    }
  };
  if constexpr (std::is_floating_point_v<T>) return vectorised(loop);
  loop();
}

constexpr auto kReplace = []<class T>(const T& /*old*/, const T& value) -> const T& {
  return value;
};

// Integers round towards zero, and wrap around. `scatter` has refused a zero among them.
constexpr auto kDivide = []<class T>(T a, T b) -> T {
  return std::is_integral_v<T> && std::is_signed_v<T> && b == T(-1) ? kMinus(T{0}, a) : a / b;
};

void require_no_zero(const Tensor& divisors) {
  dispatch_number(divisors.dtype(), [&]<class T>() {
    if (std::is_integral_v<T> && std::ranges::count(divisors.values<T>(), 0) > 0) {
      fail("Integer division by zero.");
    }
  });
}

ApplyMoves choose(DType dtype, Scatter how) {
  if (how == Scatter::update) {
    return dispatch_size(dtype, []<class T>() { return &apply_moves<T, decltype(kReplace)>; });
  }
  return dispatch_number(dtype == boolean && how == Scatter::maximum ? uint8 : dtype,
                         [&]<class T>() {
                           if (how == Scatter::add) return &apply_moves<T, decltype(kPlus)>;
                           if (how == Scatter::subtract) return &apply_moves<T, decltype(kMinus)>;
                           if (how == Scatter::multiply) return &apply_moves<T, decltype(kTimes)>;
                           if (how == Scatter::divide) return &apply_moves<T, decltype(kDivide)>;
                           if (how == Scatter::maximum) return &apply_moves<T, decltype(kLarger)>;
                           return &apply_moves<T, decltype(kSmaller)>;
                         });
}

// The rows of a float32 table that get too many terms, with copies in double to sum them in.
class LongSums {
 public:
  void find(const Device& device, const Tensor& table, const Tensor& indices, int64_t width) {
    const int64_t count = indices.size();
    if (count <= kMostTermsInFloat) return;
    // If there are far more rows than indices, they first share counters. Only if one of those
    // overflows are the distinct rows numbered.
    const bool shares_counters = table.dim(0) > 2 * count;
    if (!count_terms(device, indices, shares_counters ? count / 16 : table.dim(0))) return;
    Tensor distinct;
    if (shares_counters) {
      Found found = unique(device, indices.reshaped({count}), int64);
      distinct = std::move(found.values);
      keys_ = std::move(found.indices);
      count_terms(device, keys_, distinct.size());
    }
    const std::span<int64_t> slots = slots_.mutable_values<int64_t>();
    rows_ = device.allocate(int64, {count / kMostTermsInFloat});
    int64_t found = 0;
    for (int64_t key = 0; key < std::ssize(slots); ++key) {
      if (std::exchange(slots[key], -1) <= kMostTermsInFloat) continue;
      const int64_t row = shares_counters ? index_at(distinct, key) : key;
      if (row < 0) continue;
      rows_.mutable_data<int64_t>()[found] = row;
      slots[key] = found++;
    }
    totals_ = device.allocate(float64, {found, width});
    for (int64_t slot = 0; slot < found; ++slot) {
      std::copy_n(table.data<float>() + index_at(rows_, slot) * width, width,
                  totals_.mutable_data<double>() + slot * width);
    }
  }

  // Takes the moves that go to such rows out of `moves`, and makes them in double.
  void take(std::span<Move>& moves, const Tensor& rows, int64_t width, Scatter how) {
    if (!totals_.has_value()) return;
    std::array<Move, kMostInBatch> taken;
    size_t kept_count = 0, taken_count = 0;
    const int64_t* const slots = slots_.data<int64_t>();
    const int64_t* const keys = keys_.has_value() ? keys_.data<int64_t>() : nullptr;
    for (const Move move : moves) {
      // A branch here would often be mispredicted.
      const int64_t slot = slots[keys != nullptr ? keys[move.from] : move.to];
      moves[kept_count] = move;
      taken[taken_count] = {slot, move.from};
      kept_count += slot < 0;
      taken_count += slot >= 0;
    }
    moves = moves.first(kept_count);
    const ApplyMoves apply = how == Scatter::add ? apply_moves<double, decltype(kPlus), float>
                                                 : apply_moves<double, decltype(kMinus), float>;
    apply(totals_, rows, {taken.data(), taken_count}, width);
  }

  void write_back(Tensor& table, int64_t width) const {
    for (int64_t slot = 0; totals_.has_value() && slot < totals_.dim(0); ++slot) {
      std::copy_n(totals_.data<double>() + slot * width, width,
                  table.mutable_data<float>() + index_at(rows_, slot) * width);
    }
  }

 private:
  // Counts the keys in `slots_`, by their lowest bits. Returns whether any count is too high.
  bool count_terms(const Device& device, const Tensor& keys, uint64_t least_counters) {
    const auto counters = static_cast<int64_t>(std::bit_ceil(least_counters));
    slots_ = device.zeros(int64, {counters});
    int64_t* const counts = slots_.mutable_data<int64_t>();
    dispatch_index(keys.dtype(), [&]<class Key>() {
      serial_for(device, keys.size(), [=, key = keys.data<Key>()](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) counts[key[i] & (counters - 1)] += key[i] >= 0;
      });
    });
    return std::any_of(counts, counts + counters, [](int64_t n) { return n > kMostTermsInFloat; });
  }

  Tensor totals_;
  Tensor keys_;   // Each index's number among the distinct ones. If absent, indices are the keys.
  Tensor slots_;  // For each key, its row of `totals_`, or -1.
  Tensor rows_;   // For each row of `totals_`, its row of the table.
};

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
  if (how == Scatter::divide) require_no_zero(rows);
  const int64_t width = row_shape.num_elements();
  const auto row_bytes = static_cast<int64_t>(width * size_of(table.dtype()));
  if (width == 0) return;
  if (rows.rank() == 0) {
    const double copies = static_cast<double>(indices.size()) * static_cast<double>(width);
    Access::require_room_for_text(
        device, text_bytes(rows) * std::min(copies, static_cast<double>(table.size())));
  }

  LongSums long_sums;
  if (table.dtype() == float32 && (how == Scatter::add || how == Scatter::subtract)) {
    long_sums.find(device, table, indices, width);
  }

  // Each part of the work has its own rows of the table, and takes the indices in order. So the
  // result is that of one thread.
  const int64_t parts = row_bytes >= 128 && indices.size() > kElementsWorthSharing / width ? 4 : 1;
  const auto scatter_parts = [&](int64_t first, int64_t last) {
    // A batch of rows is on its way from memory before the first is changed.
    const int64_t batch_size = row_bytes <= 64 ? kMostInBatch : 16 * parts / (last - first);
    std::array<Move, kMostInBatch> batch;
    Pacer pacer(device);
    for (int64_t start = 0; start < indices.size(); start += batch_size) {
      pacer.advance(batch_size * width);
      size_t count = 0;
      for (int64_t i = start, end = std::min(start + batch_size, indices.size()); i < end; ++i) {
        const int64_t index = index_at(indices, i);
        const int64_t part = index & (parts - 1);
        batch[count] = {index, i};
        count += (index >= 0) & (part >= first) & (part < last);
      }
      std::span<Move> moves(batch.data(), count);
      for (size_t i = 0; width > 1 && i < count; ++i) {
        prefetch_row(table.data() + moves[i].to * row_bytes, row_bytes);
        if (parts > 1 && rows.rank() > 0)
          prefetch_row(rows.data() + moves[i].from * row_bytes, row_bytes);
      }
      long_sums.take(moves, rows, width, how);
      apply(table, rows, moves, width);
    }
  };
  device.parallel_for(parts, parts == 1 ? 1 : kElementsWorthSharing, scatter_parts);
  long_sums.write_back(table, width);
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
