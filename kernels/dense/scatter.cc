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

// A row of the table, and the row that goes into it.
struct Move {
  int64_t to;
  int64_t from;
};

using ApplyMoves = void (*)(Tensor& table, const Tensor& rows, std::span<const Move> moves,
                            int64_t width);

template <class T, class Combine, class From = T>
void apply_moves(Tensor& table, const Tensor& rows, std::span<const Move> moves, int64_t width) {
  const auto loop = [=, all = table.mutable_data<T>(), from = rows.data<From>(),
                     is_scalar = rows.rank() == 0] {
    for (const Move move : moves) {
      T* __restrict to = all + move.to * width;
      if (is_scalar || width == 1) {
        const T& value = from[is_scalar ? 0 : move.from];
        for (int64_t c = 0; c < width; ++c) to[c] = Combine()(to[c], value);
        continue;
      }
      const From* row = from + move.from * width;
      for (int64_t c = 0; c < width; ++c) to[c] = Combine().template operator()<T>(to[c], row[c]);
    }
  };
  if constexpr (std::is_floating_point_v<T>) return vectorised(loop);
  loop();
}

constexpr auto kReplace = []<class T>(const T& /*old*/, const T& value) -> const T& {
  return value;
};

ApplyMoves choose(DType dtype, Scatter how) {
  if (how == Scatter::update) {
    return dispatch_size(dtype, []<class T>() { return &apply_moves<T, decltype(kReplace)>; });
  }
  return dispatch_number(dtype == boolean && how == Scatter::maximum ? uint8 : dtype,
                         [&]<class T>() {
                           if (how == Scatter::add) return &apply_moves<T, decltype(kPlus)>;
                           if (how == Scatter::subtract) return &apply_moves<T, decltype(kMinus)>;
                           if (how == Scatter::multiply) return &apply_moves<T, decltype(kTimes)>;
                           if (how == Scatter::maximum) return &apply_moves<T, decltype(kLarger)>;
                           return &apply_moves<T, decltype(kSmaller)>;
                         });
}

// Collects moves, so that a batch of rows is on its way from memory before the first is changed.
class Batch {
 public:
  Batch(ApplyMoves apply, Tensor& table, const Tensor& rows, int64_t width)
      : apply_(apply), table_(table), rows_(rows), width_(width) {}

  void add(Move move) {
    moves_[count_++] = move;
    if (count_ == moves_.size()) flush();
  }

  void flush() {
    if (count_ > 0) apply_(table_, rows_, {moves_.data(), std::exchange(count_, 0)}, width_);
  }

 private:
  ApplyMoves apply_;
  Tensor& table_;
  const Tensor& rows_;
  int64_t width_;
  std::array<Move, 16> moves_;
  size_t count_ = 0;
};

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
    keys_ = indices;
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
    totals = device.allocate(float64, {found, width});
    for (int64_t slot = 0; slot < found; ++slot) {
      std::copy_n(table.data<float>() + index_at(rows_, slot) * width, width,
                  totals.mutable_data<double>() + slot * width);
    }
  }

  // The row of `totals` for position `i` of the indices, which must not be negative; or -1.
  int64_t slot_of(int64_t i) const {
    return totals.has_value() ? slots_.data<int64_t>()[index_at(keys_, i)] : -1;
  }

  void write_back(Tensor& table, int64_t width) const {
    for (int64_t slot = 0; totals.has_value() && slot < totals.dim(0); ++slot) {
      std::copy_n(totals.data<double>() + slot * width, width,
                  table.mutable_data<float>() + index_at(rows_, slot) * width);
    }
  }

  Tensor totals;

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

  Tensor keys_;   // For each index, a small number that stands for its row.
  Tensor slots_;  // For each key, its row of `totals`, or -1.
  Tensor rows_;   // For each row of `totals`, its row of the table.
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
  const ApplyMoves apply_in_double = how == Scatter::add
                                         ? apply_moves<double, decltype(kPlus), float>
                                         : apply_moves<double, decltype(kMinus), float>;

  // Each part of the work has its own rows of the table, and takes the indices in order. So the
  // result is that of one thread.
  const int64_t parts = row_bytes >= 128 && indices.size() > kElementsWorthSharing / width ? 4 : 1;
  const auto scatter_parts = [&](int64_t first, int64_t last) {
    Batch in_table(apply, table, rows, width);
    Batch in_double(apply_in_double, long_sums.totals, rows, width);
    Pacer pacer(device);
    for (int64_t i = 0; i < indices.size(); ++i, pacer.advance(width)) {
      const int64_t index = index_at(indices, i);
      const int64_t part = index & (parts - 1);
      if (index < 0 || part < first || part >= last) continue;
      if (parts > 1 && rows.rank() > 0) prefetch_row(rows.data() + i * row_bytes, row_bytes);
      if (const int64_t slot = long_sums.slot_of(i); slot >= 0) {
        in_double.add({slot, i});
      } else {
        prefetch_row(table.data() + index * row_bytes, row_bytes);
        in_table.add({index, i});
      }
    }
    in_table.flush();
    in_double.flush();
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
