#include "runnel/kernels/dense/array.h"

#include <optional>
#include <utility>

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/core/held.h"
#include "runnel/kernels/dense/elementwise.h"

namespace runnel::kernels {
namespace {

constexpr int64_t kMostElements = std::numeric_limits<int32_t>::max();

void fill_with_zeros(Tensor& tensor, int64_t offset, int64_t count) {
  if (tensor.dtype() == string) return;
  const size_t size = size_of(tensor.dtype());
  std::memset(tensor.mutable_data() + offset * size, 0, count * size);
}

void require_shape(int64_t index, const Shape& shape, const Shape& expected) {
  if (!shape.compatible_with(expected)) {
    fail("Inconsistent shapes: element ", index, " of the TensorArray has the shape ", shape,
         ", but ", expected, " is expected.");
  }
}

}  // namespace

bool counts_through(const Tensor& indices, bool downwards) {
  for (int64_t i = 0; i < indices.size(); ++i) {
    if (index_at(indices, i) != (downwards ? indices.size() - 1 - i : i)) return false;
  }
  return true;
}

Tensor Array::create(const Device& device, const Rules& rules, int64_t size) {
  Tensor handle = internal::make_held<Array>(device, rules, Access::allocator(device));
  if (size != 0) handle.mutable_data<Array>()->resize(size);
  return handle;
}

Array& Array::edit(const Device& device, Tensor& handle) {
  if (!handle.is_sole_owner()) {
    Tensor copy = create(device, of(handle).rules_, 0);
    *copy.mutable_data<Array>() = of(handle);
    handle = std::move(copy);
  }
  return *handle.mutable_data<Array>();
}

const Shape* Array::shape_at(int64_t index) const {
  if (index < 0 || (index >= size() && !rules_.is_gradient)) {
    fail("Tried to read from index ", index, " but the TensorArray's size is ", size(), ".");
  }
  if (rows_.has_value()) return index < size() ? &common_shape_ : nullptr;
  return index < std::ssize(elements_) && elements_[index].has_value() ? &elements_[index].shape()
                                                                       : nullptr;
}

Tensor Array::find(int64_t index) const {
  if (shape_at(index) == nullptr) return {};
  return rows_.has_value() ? rows_.row(row_of(index)) : elements_[index];
}

void Array::copy_element(int64_t index, Tensor& to, int64_t offset) const {
  if (!rows_.has_value())
    return copy_elements(elements_[index], 0, to, offset, elements_[index].size());
  const int64_t width = rows_.size() / rows_.shape()[0];
  copy_elements(rows_, row_of(index) * width, to, offset, width);
}

Tensor& Array::element(int64_t index) {
  if (std::ssize(elements_) < size_) elements_.resize(size_);
  for (int64_t i = 0; rows_.has_value() && i < size_; ++i) elements_[i] = rows_.row(row_of(i));
  Access::reset(rows_);
  return elements_[index];
}

void Array::store(int64_t index, Tensor value) {
  if (index >= size()) resize(index + 1);
  if (!common_shape_.has_rank()) common_shape_ = value.shape();
  is_ragged_ |= value.shape() != common_shape_;
  element(index) = std::move(value);
}

void Array::append(Tensor value) { store(size_, std::move(value)); }

void Array::assign_rows(Tensor rows, bool reversed) {
  size_ = rows.dim(0);
  if (size_ == 0) return;
  common_shape_ = rows.shape().slice(1);
  row_step_ = reversed ? -1 : 1;
  row_bytes_ = static_cast<int64_t>(rows.byte_size()) / size_;
  rows_ = std::move(rows);
}

void Array::assign_repeated(const Tensor& element, int64_t count) {
  if (count == 0) return;
  assign_rows(element.reshaped(Shape{1} + element.shape()));
  size_ = count;
  row_step_ = 0;
}

bool Array::take_all(const Tensor& indices, const Tensor& rows) {
  const int64_t count = indices.size();
  if (common_shape_.has_rank() || count < std::max<int64_t>(size_, 2) || count > kMostElements ||
      (count > size_ && !rules_.grows))
    return false;
  const bool reversed = index_at(indices, 0) != 0;
  if (!counts_through(indices, reversed)) return false;
  expect(rows.shape().slice(1), index_at(indices, 0));
  assign_rows(rows, reversed);
  return true;
}

Shape Array::like_the_others(Shape shape, bool lengths_may_differ) const {
  if (!rules_.overwrites || shape.is_known() || rules_.element_shape.is_known()) return shape;
  Shape common = shape;
  bool is_first = true;
  for (int64_t i = 0; i < size(); ++i) {
    if (shape_at(i) == nullptr) continue;
    const Shape& written = *shape_at(i);
    require_shape(i, written, shape);
    common = std::exchange(is_first, false) ? written : common.join(written);
    shape = lengths_may_differ && written.rank() > 0 ? Shape{unknown} + written.slice(1) : written;
  }
  return common;
}

Shape Array::shape_of_zeros(int64_t index, const Shape& expected) const {
  require_shape(index, rules_.element_shape, expected);
  const Shape shape = rules_.element_shape.merge(expected);
  if (!shape.is_known()) {
    fail("Element ", index, " of the TensorArray was never written, and its shape, ", shape,
         ", is not fully known. To read it as zeros, give the array an element_shape.");
  }
  return shape;
}

Tensor Array::read(const Device& device, int64_t index, const Shape& expected) const {
  if (const Shape* shape = shape_at(index)) {
    if (rules_.depth == 1) require_shape(index, *shape, expected);
    return find(index);
  }
  if (rules_.depth == 1) {
    return device.zeros(rules_.dtype, shape_of_zeros(index, like_the_others(expected, false)));
  }
  return create(device, {.dtype = rules_.dtype, .is_gradient = true, .depth = rules_.depth - 1}, 0);
}

Tensor Array::gather(const Device& device, const Tensor& indices, const Shape& expected) const {
  Shape shape = expected;
  bool lists_rows_in_order = rows_.has_value() && indices.size() > 0;
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t index = index_at(indices, i);
    const Shape* written = shape_at(index);
    lists_rows_in_order = lists_rows_in_order && written != nullptr && row_of(index) == i;
    if (written == nullptr || *written == shape) continue;
    require_shape(index, *written, shape);
    shape = *written;
  }
  if (lists_rows_in_order) return rows_.rows(0, indices.size());
  if (indices.size() > 0) {
    shape = shape_of_zeros(index_at(indices, 0), shape);
  } else if (shape = shape.merge(rules_.element_shape); !shape.is_known()) {
    fail("Cannot stack no elements of a TensorArray whose element shape, ", shape, ", is not ",
         "fully known. Give the array an element_shape.");
  }
  Tensor stacked = device.allocate(rules_.dtype, Shape{indices.size()} + shape);
  double text = 0;
  for (int64_t i = 0; rules_.dtype == string && i < indices.size(); ++i) {
    text += text_bytes(find(index_at(indices, i)));
  }
  Access::require_room_for_text(device, text);
  const int64_t width = shape.num_elements();
  device.parallel_for(indices.size(), width, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      if (shape_at(index_at(indices, i)) != nullptr) {
        copy_element(index_at(indices, i), stacked, i * width);
      } else {
        fill_with_zeros(stacked, i * width, width);
      }
    }
  });
  return stacked;
}

Tensor Array::concat(const Device& device, const Shape& expected, Tensor& lengths,
                     const Tensor& unwritten_lengths) const {
  lengths = device.allocate(int64, {size()});
  Tensor starts = device.allocate(int64, {size()});
  Shape row = expected.slice(1);
  int64_t rows = 0;
  std::optional<Shape> usual;  // Of an unwritten element.
  const auto unwritten_shape = [&](int64_t i) {
    if (!usual) usual = rules_.overwrites ? like_the_others(expected, true) : Shape::any();
    if (!unwritten_lengths.has_value() || i >= unwritten_lengths.size()) {
      return shape_of_zeros(i, *usual);
    }
    return shape_of_zeros(i, Shape{index_at(unwritten_lengths, i)} + usual->slice(1));
  };
  Shape shape;
  for (int64_t i = 0; i < size(); ++i) {
    if (i == 0 || !rows_.has_value()) {  // The rows of one tensor are all alike.
      shape = shape_at(i) != nullptr ? *shape_at(i) : unwritten_shape(i);
      shape.require_rank_at_least(1, "each element to concatenate");
      require_shape(i, shape, Shape{unknown} + row);
      row = shape.slice(1);
    }
    lengths.mutable_data<int64_t>()[i] = shape[0];
    starts.mutable_data<int64_t>()[i] = rows;
    if (__builtin_add_overflow(rows, shape[0], &rows))
      fail("The elements have too many rows to concatenate.");
  }
  if (size() == 1 && shape_at(0) != nullptr) return find(0);
  if (rows_.has_value() && row_step_ == 1) return rows_.reshaped(Shape{rows} + row);
  if (row = row.merge(rules_.element_shape.slice(1)); !row.is_known()) {
    fail("Cannot concatenate no elements of a TensorArray whose rows' shape, ", row, ", is not ",
         "fully known. Give the array an element_shape.");
  }
  Tensor joined = device.allocate(rules_.dtype, Shape{rows} + row);
  double text = 0;
  for (int64_t i = 0; rules_.dtype == string && i < size(); ++i) text += text_bytes(find(i));
  Access::require_room_for_text(device, text);
  const int64_t width = row.num_elements();
  const int64_t cost = joined.size() / std::max<int64_t>(size(), 1);
  device.parallel_for(size(), cost, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const int64_t offset = index_at(starts, i) * width;
      if (shape_at(i) != nullptr) {
        copy_element(i, joined, offset);
      } else {
        fill_with_zeros(joined, offset, index_at(lengths, i) * width);
      }
    }
  });
  return joined;
}

void Array::expect(const Shape& element, int64_t index) {
  require_shape(index, element, rules_.element_shape);
  if (rules_.same_shapes) rules_.element_shape = element;
}

void Array::write(int64_t index, Tensor value) {
  if (index < 0 || index >= kMostElements || (index >= size() && !rules_.grows)) {
    fail("Tried to write to index ", index, " but the TensorArray's size is ", size(), ".",
         index < 0 || rules_.grows ? "" : " To let it grow, set dynamic_size.");
  }
  if (index < size() && shape_at(index) != nullptr && !rules_.overwrites) {
    fail("Could not write to TensorArray index ", index,
         " because it has already been written to.");
  }
  if (value.shape() != rules_.element_shape) expect(value.shape(), index);
  store(index, std::move(value));
}

void Array::resize(int64_t size) {
  if (size < 0 || size > kMostElements) {
    fail("A TensorArray's size must be in [0, ", kMostElements, "], but is ", size, ".");
  }
  if (rows_.has_value() && size != size_) element(0);
  if (size < std::ssize(elements_)) elements_.resize(size);
  size_ = size;
}

void Array::accumulate(const Device& device, int64_t index, Tensor term) {
  if (shape_at(index) == nullptr) return store(index, std::move(term));
  Tensor& sum = element(index);
  if (rules_.depth > 1) {
    edit(device, sum).accumulate(device, of(term));
  } else {
    sum = add_same_shape(device, std::move(sum), std::move(term));
  }
}

void Array::accumulate(const Device& device, const Array& other) {
  for (int64_t i = other.size() - 1; i >= 0; --i) {
    if (other.shape_at(i) != nullptr) accumulate(device, i, other.find(i));
  }
}

void Array::clear(int64_t index) {
  if (shape_at(index) != nullptr) Access::reset(element(index));
}

}  // namespace runnel::kernels
