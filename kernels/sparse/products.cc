#include "runnel/kernels/sparse/products.h"

#include <atomic>
#include <cmath>
#include <concepts>
#include <limits>

#include "runnel/core/elements.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/grouping.h"
#include "runnel/kernels/dense/row_reductions.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/simd/group_sums.h"
#include "runnel/kernels/sparse/sparse.h"

namespace runnel::kernels {
namespace {

// Each of these two writes the sums of some groups of terms, as `GroupSums` does.

template <std::integral T>
void sum_groups(const Device& device, const Terms<T>& terms, const int64_t* starts, int64_t groups,
                T* out) {
  Pacer pacer(device);
  const int64_t width = terms.width;
  std::fill_n(out, groups * width, 0);
  for (int64_t group = 0; group < groups; ++group, out += width) {
    for (int64_t i = starts[group]; i < starts[group + 1]; ++i) {
      pacer.advance(width);
      const T* row = terms.matrix + terms.rows[i * terms.step] * width;
      const T weight = terms.weights != nullptr ? terms.weights[i] : 1;
      for (int64_t c = 0; c < width; ++c) out[c] = kPlus(out[c], kTimes(weight, row[c]));
    }
  }
}

// A long group is summed in chunks, which are added in double.
template <std::floating_point T>
void sum_groups(const Device& device, const Terms<T>& terms, const int64_t* starts, int64_t groups,
                T* out) {
  const auto sum = simd_kernels<GroupSums<T>>().sum;
  const int64_t width = terms.width;
  Pacer pacer(device);
  int64_t done = 0;
  for (int64_t group = 0; group < groups; ++group) {
    if (starts[group + 1] - starts[group] <= kRowsInChunk) continue;
    sum(terms, starts + done, group - done, out + done * width);
    done = group + 1;
    T* const row = out + group * width;
    Tensor scratch = device.zeros(float64, {width});
    double* const totals = scratch.mutable_data<double>();
    for (int64_t first = starts[group]; first < starts[done]; first += kRowsInChunk) {
      pacer.advance(kRowsInChunk * width);
      const std::array chunk = {first, std::min(first + kRowsInChunk, starts[done])};
      sum(terms, chunk.data(), 1, row);
      for (int64_t c = 0; c < width; ++c) totals[c] += row[c];
    }
    std::copy_n(totals, width, row);
  }
  sum(terms, starts + done, groups - done, out + done * width);
}

template <std::floating_point T>
void divide_sums(T* sums, int64_t width, const int64_t* starts, int64_t groups, Pooling pooling) {
  vectorised([=] {
    for (int64_t group = 0; group < groups; ++group) {
      const auto size = static_cast<T>(std::max<int64_t>(starts[group + 1] - starts[group], 1));
      const T divisor = pooling == Pooling::mean ? size : std::sqrt(size);
      for (int64_t c = 0; c < width; ++c) sums[group * width + c] /= divisor;
    }
  });
}

// Terms in groups, one for each row of a result.
struct GroupedTerms {
  const int64_t* rows;
  int64_t step;
  const std::byte* weights;
  const int64_t* starts;
};

void write_sums(const Device& device, const Tensor& matrix, GroupedTerms grouped, Pooling pooling,
                Tensor& result) {
  const int64_t groups = result.dim(0), width = result.size() / groups;
  const int64_t count = grouped.starts[groups];
  dispatch_number(matrix.dtype(), [&]<class T>() {
    const Terms<T> terms = {matrix.data<T>(),
                            width,
                            grouped.rows,
                            grouped.step,
                            reinterpret_cast<const T*>(grouped.weights),
                            count};
    const int64_t cost = (count / groups + 1) * std::clamp<int64_t>(width, 4, 1 << 16);
    device.parallel_for(groups, cost, [&](int64_t first, int64_t last) {
      T* const out = result.mutable_data<T>() + first * width;
      sum_groups(device, terms, grouped.starts + first, last - first, out);
      if constexpr (std::floating_point<T>) {
        if (pooling != Pooling::sum)
          divide_sums(out, width, grouped.starts + first, last - first, pooling);
      }
    });
  });
}

// Where each group starts among `count` ids, which lie `step` apart, and then `count`. No tensor
// unless the ids are sorted and in [0, groups).
template <class Id>
Tensor starts_if_sorted(const Device& device, const Id* ids, int64_t step, int64_t count,
                        int64_t groups) {
  std::atomic<bool> is_sorted = count == 0 || (ids[0] >= 0 && ids[(count - 1) * step] < groups);
  device.parallel_for(count - 1, 1, [&](int64_t first, int64_t last) {
    if (!is_sorted) return;
    bool falls = false;
    for (int64_t i = first; i < last; ++i) falls |= ids[(i + 1) * step] < ids[i * step];
    if (falls) is_sorted = false;
  });
  if (!is_sorted) return {};
  Tensor result = device.allocate(int64, {groups + 1});
  int64_t* const starts = result.mutable_data<int64_t>();
  device.parallel_for(groups + 1, count / (groups + 1) + 1, [=](int64_t first, int64_t last) {
    int64_t at = 0;  // The first id that is at least `first`, by bisection.
    for (int64_t end = count; at < end;) {
      const int64_t middle = at + (end - at) / 2;
      if (ids[middle * step] < first) {
        at = middle + 1;
      } else {
        end = middle;
      }
    }
    for (int64_t group = first; group < last; ++group) {
      while (at < count && ids[at * step] < group) ++at;
      starts[group] = at;
    }
  });
  return result;
}

// Throws at the first id that is out of range or out of order.
void check_segment_ids(const Tensor& ids, int64_t limit) {
  for (int64_t i = 0, last = 0; i < ids.size(); ++i) {
    const int64_t id = index_at(ids, i);
    if (id < 0 || id >= limit) fail("segment_ids[", i, "] = ", id, " is not in [0, ", limit, ").");
    if (id < last) fail("Segment ids must be sorted, but ", id, " follows ", last, ".");
    last = id;
  }
}

}  // namespace

Shape sparse_product_shape(const Shape& a, const Shape& b, bool transpose_a, bool transpose_b) {
  const Shape left = a.with_rank(2, "the sparse matrix");
  const Shape right = b.with_rank(2, "the dense matrix");
  if (!Shape{left[!transpose_a]}.compatible_with({right[transpose_b]})) {
    fail("Cannot multiply a sparse matrix of shape ", left, transpose_a ? ", transposed," : "",
         " by a dense one of shape ", right, transpose_b ? ", transposed." : ".");
  }
  return {left[transpose_a], right[!transpose_b]};
}

Tensor sparse_dense_matmul(const Device& device, const SparseTensor& a, const Tensor& b,
                           bool transpose_a, bool transpose_b) {
  const Shape shape =
      sparse_product_shape(to_shape(a.dense_shape()), b.shape(), transpose_a, transpose_b);
  require_in_range(device, a);
  const int64_t count = a.values().size();
  if (shape.num_elements() == 0 || count == 0) return device.zeros(b.dtype(), shape);
  Tensor product = device.allocate(b.dtype(), shape);
  const Tensor right =
      transpose_b ? read_strided(device, b, {0, {1, b.dim(1)}}, {b.dim(1), shape[1]}) : b;
  // For each entry, a row of the product and one of `right`.
  const int64_t* const targets = a.indices().data<int64_t>() + transpose_a;
  const int64_t* const sources = a.indices().data<int64_t>() + !transpose_a;
  if (const Tensor starts = starts_if_sorted(device, targets, 2, count, shape[0]);
      starts.has_value()) {
    write_sums(device, right, {sources, 2, a.values().data(), starts.data<int64_t>()}, Pooling::sum,
               product);
    return product;
  }
  Tensor rows = device.allocate(int64, {count});
  Tensor weights = device.allocate(b.dtype(), {count});
  const Tensor starts = dispatch_number(b.dtype(), [&]<class T>() {
    return sort_into_groups(
        device, count, shape[0], [=](int64_t i) { return targets[2 * i]; },
        [=, values = a.values().data<T>(), row = rows.mutable_data<int64_t>(),
         weight = weights.mutable_data<T>()](int64_t i, int64_t at) {
          row[at] = sources[2 * i];
          weight[at] = values[i];
        });
  });
  write_sums(device, right, {rows.data<int64_t>(), 1, weights.data(), starts.data<int64_t>()},
             Pooling::sum, product);
  return product;
}

Tensor pool_rows(const Device& device, const Tensor& data, const Tensor& indices,
                 const Tensor& segment_ids, int64_t segments, Pooling pooling) {
  check_indices(indices, data.dim(0));
  const int64_t count = indices.size();
  const int64_t limit = segments == unknown ? std::numeric_limits<int64_t>::max() : segments;
  const int64_t last_id = count == 0 ? -1 : index_at(segment_ids, count - 1);
  if (last_id < 0 || last_id >= limit) check_segment_ids(segment_ids, limit);
  if (segments == unknown) segments = last_id + 1;
  Tensor pooled = device.allocate(data.dtype(), Shape{segments} + data.shape().slice(1));
  if (pooled.size() == 0) {
    check_segment_ids(segment_ids, limit);
    return pooled;
  }
  const Tensor starts = dispatch_index(segment_ids.dtype(), [&]<class Id>() {
    return starts_if_sorted(device, segment_ids.data<Id>(), 1, count, segments);
  });
  if (!starts.has_value()) check_segment_ids(segment_ids, limit);  // It says what is wrong.
  const Tensor rows = widened(device, indices);
  write_sums(device, data, {rows.data<int64_t>(), 1, nullptr, starts.data<int64_t>()}, pooling,
             pooled);
  return pooled;
}

}  // namespace runnel::kernels
