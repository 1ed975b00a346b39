#include "runnel/input/element_table.h"

#include "runnel/core/elements.h"
#include "runnel/kernels/dense/strided.h"

namespace runnel::internal {

ElementTable::ElementTable(const QueueSpec& spec, const Device& device, int64_t rows)
    : spec_(spec), rows_(rows), columns_(spec.dtypes.size()) {
  for (size_t i = 0; i < columns_.size(); ++i) {
    Column& column = columns_[i];
    if (spec.shapes[i].is_known()) {
      column.width = spec.shapes[i].num_elements();
      column.packed = device.allocate(spec.dtypes[i], {rows, column.width});
    } else {
      column.loose.reserve(rows);
    }
  }
}

Tensor& ElementTable::Column::loose_at(int64_t row) {
  if (row >= std::ssize(loose)) loose.resize(row + 1);
  return loose[row];
}

void ElementTable::grow(int64_t rows) {
  for (Column& column : columns_) {
    if (column.width == unknown) continue;
    Tensor larger = Device().allocate(column.packed.dtype(), {rows, column.width});
    copy_elements(column.packed, 0, larger, 0, rows_ * column.width);
    column.packed = std::move(larger);
  }
  rows_ = rows;
}

void ElementTable::set(int64_t row, int component, const Tensor& tensor, int64_t index) {
  Column& column = columns_[component];
  if (column.width == unknown) {
    column.loose_at(row) = index == unknown ? tensor.clone() : tensor.row(index).clone();
  } else {
    copy_elements(tensor, index == unknown ? 0 : index * column.width, column.packed,
                  row * column.width, column.width);
  }
}

void ElementTable::move_row(int64_t row, ElementTable& to, int64_t to_row) {
  for (size_t i = 0; i < columns_.size(); ++i) {
    Column& column = columns_[i];
    if (column.width == unknown) {
      to.columns_[i].loose_at(to_row) = std::move(column.loose[row]);
    } else {
      copy_elements(column.packed, row * column.width, to.columns_[i].packed, to_row * column.width,
                    column.width);
    }
  }
}

void ElementTable::prefetch(int64_t row) const {
  for (const Column& column : columns_) {
    if (column.width < 1) continue;
    const size_t bytes = column.width * size_of(column.packed.dtype());
    const std::byte* start = column.packed.data() + row * bytes;
    __builtin_prefetch(start, /*for writing*/ 1);
    __builtin_prefetch(start + bytes - 1, 1);
  }
}

Tensor ElementTable::take_only(int component) {
  Column& column = columns_[component];
  if (column.width == unknown) return std::move(column.loose[0]);
  return std::move(column.packed).reshaped(spec_.shapes[component]);
}

Tensor ElementTable::take_stacked(int component, int64_t count, const Device& device) {
  Column& column = columns_[component];
  Shape shape = Shape{count} + spec_.shapes[component];
  if (column.width != unknown) {
    if (count < rows_) column.packed = device.copy(column.packed.rows(0, count));
    return std::move(column.packed).reshaped(shape);
  }
  for (int axis = 1; axis < shape.rank(); ++axis) {
    shape[axis] = std::max<int64_t>(shape[axis], 0);
    for (const Tensor& part : column.loose) shape[axis] = std::max(shape[axis], part.dim(axis - 1));
  }
  Tensor padded = device.zeros(spec_.dtypes[component], shape);
  if (padded.size() == 0) return padded;
  kernels::Layout corner = kernels::Layout::of(shape.slice(1));
  for (const Tensor& part : column.loose) {
    kernels::copy_strided({}, part.shape(), part, kernels::Layout::of(part.shape()), padded,
                          corner);
    corner.offset += padded.size() / count;
  }
  return padded;
}

}  // namespace runnel::internal
