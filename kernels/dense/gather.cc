#include "runnel/kernels/dense/gather.h"

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/levels.h"
#include "runnel/kernels/pacer.h"

namespace runnel::kernels {
namespace {

// Rows in flight: enough to cover the latency of memory.
constexpr int64_t kRowsAhead = 8;

// Such as "[1,0]" for the flat position 3 in shape (2, 3).
std::string position_text(const Shape& shape, int64_t flat) {
  std::string text;
  for (int axis = shape.rank() - 1; axis >= 0; flat /= shape[axis--]) {
    text.insert(0, to_string(axis == 0 ? "[" : ",", flat % shape[axis]));
  }
  return text.empty() ? text : text + "]";
}

template <class T, class Index>
void copy_rows(const T* table, const Index* indices, int64_t count, int64_t width, T* out) {
  if (width == 1) {
    for (int64_t i = 0; i < count; ++i) out[i] = table[indices[i]];
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    if (i + kRowsAhead < count) {
      const T* row = table + indices[i + kRowsAhead] * width;
      prefetch_row(reinterpret_cast<const std::byte*>(row), width * sizeof(T));
    }
    std::copy_n(table + indices[i] * width, width, out + i * width);
  }
}

}  // namespace

void check_indices(const Tensor& indices, int64_t limit, bool allow_negative) {
  dispatch_index(indices.dtype(), [&]<class Index>() {
    const auto is_bad = [=](int64_t index) {
      return (index >= limit) | ((index < 0) & !allow_negative);
    };
    const std::span<const Index> all(indices.data<Index>(), indices.size());
    const auto count_bad = [=] {
      int64_t bad = 0;
      for (const Index index : all) bad += is_bad(index);
      return bad;
    };
    if (vectorised(count_bad) == 0) return;
    const int64_t at = std::find_if(all.begin(), all.end(), is_bad) - all.begin();
    fail("indices", position_text(indices.shape(), at), " = ", all[at], " is not in [0, ", limit,
         ").");
  });
}

Tensor widened(const Device& device, const Tensor& integers) {
  if (integers.dtype() == int64) return integers;
  Tensor wide = device.allocate(int64, integers.shape());
  const int32_t* narrow = integers.data<int32_t>();
  device.parallel_for(wide.size(), 1, [&](int64_t first, int64_t last) {
    std::copy(narrow + first, narrow + last, wide.mutable_data<int64_t>() + first);
  });
  return wide;
}

Shape gather_shape(const Shape& params, const Shape& indices, int64_t axis, int64_t batch_dims) {
  params.require_rank_at_least(1, "params");
  if (!params.has_rank()) return params;
  const int index = params.axis_index(axis);
  if (!indices.has_rank()) return indices;
  const int64_t batch = batch_dims < 0 ? batch_dims + indices.rank() : batch_dims;
  if (batch < 0 || batch > indices.rank() || batch > index) {
    fail("batch_dims = ", batch_dims, " must not exceed the axis, ", index, ", or the rank of the ",
         "indices, whose shape is ", indices, ".");
  }
  Shape shape = params.slice(0, index);
  for (int i = 0; i < indices.rank(); ++i) {
    if (i >= batch) {
      shape.push_back(indices[i]);
    } else if (Shape{params[i]}.compatible_with({indices[i]})) {
      shape[i] = std::max(params[i], indices[i]);
    } else {
      fail("The first ", batch, " axes of params and indices must agree, but their shapes are ",
           params, " and ", indices, ".");
    }
  }
  return shape + params.slice(index + 1);
}

Tensor gather(const Device& device, const Tensor& params, const Tensor& indices, int64_t axis,
              int64_t batch_dims) {
  const Shape shape = gather_shape(params.shape(), indices.shape(), axis, batch_dims);
  const OuterAxisInner from(params.shape(), params.shape().axis_index(axis));
  check_indices(indices, from.size);
  Tensor result = device.allocate(params.dtype(), shape);
  if (result.size() == 0) return result;

  // Each of the `from.outer` tables gives `count` rows, by its batch item's indices.
  const int batch = static_cast<int>(batch_dims < 0 ? batch_dims + indices.rank() : batch_dims);
  const int64_t items = batch == 0 ? 1 : indices.shape().slice(0, batch).num_elements();
  const int64_t count = indices.size() / items;
  const int64_t tables_in_item = from.outer / items;
  if (params.dtype() == string) {
    double bytes = 0;
    Pacer pacer(device);
    for (int64_t row = 0; row < from.outer * count; ++row, pacer.advance(from.inner)) {
      const int64_t table = row / count;
      const int64_t index = index_at(indices, table / tables_in_item * count + row % count);
      bytes += text_bytes(params, (table * from.size + index) * from.inner, from.inner);
    }
    Access::require_room_for_text(device, bytes);
  }
  device.parallel_for(from.outer * count, from.inner + 4, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last;) {
      const int64_t table = row / count;
      const int64_t run = std::min(last, (table + 1) * count) - row;
      const int64_t first_index = table / tables_in_item * count + row % count;
      dispatch_size(params.dtype(), [&]<class T>() {
        dispatch_index(indices.dtype(), [&]<class Index>() {
          copy_rows(params.data<T>() + table * from.size * from.inner,
                    indices.data<Index>() + first_index, run, from.inner,
                    result.mutable_data<T>() + row * from.inner);
        });
      });
      row += run;
    }
  });
  return result;
}

Shape gather_nd_shape(const Shape& shape, const Shape& indices) {
  shape.require_rank_at_least(1, "the tensor that is indexed");
  indices.require_rank_at_least(1, "the indices");
  const int64_t depth = indices.dim(-1);
  if (depth == unknown || !shape.has_rank()) return Shape::any();
  if (depth > shape.rank()) {
    fail("Indices of shape ", indices, " are too long for shape ", shape, ".");
  }
  return indices.slice(0, indices.rank() - 1) + shape.slice(static_cast<int>(depth));
}

Shape as_rows(const Shape& shape, int64_t depth) {
  const int axes = static_cast<int>(depth);
  return Shape{shape.slice(0, axes).num_elements()} + shape.slice(axes);
}

Tensor flatten_positions(const Device& device, const Tensor& indices, const Shape& shape) {
  const int64_t depth = indices.dim(-1);
  Tensor flat = device.allocate(int64, indices.shape().slice(0, indices.rank() - 1));
  Pacer pacer(device);
  for (int64_t i = 0; i < flat.size(); ++i, pacer.advance()) {
    int64_t position = 0;
    for (int axis = 0; axis < depth; ++axis) {
      const int64_t index = index_at(indices, i * depth + axis);
      if (index < 0 || index >= shape[axis]) {
        fail("indices", position_text(flat.shape(), i), " = ",
             format_values(indices.reshaped({flat.size(), depth}).row(i)),
             " does not index into shape ", shape, ".");
      }
      position = position * shape[axis] + index;
    }
    flat.mutable_data<int64_t>()[i] = position;
  }
  return flat;
}

}  // namespace runnel::kernels
