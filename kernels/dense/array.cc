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

Tensor Array::create(const Device& device, const Rules& rules, int64_t size) {
  Tensor handle = internal::make_held<Array>(device, rules, Access::allocator(device));
  if (size != 0) handle.mutable_data<Array>()->resize(size);
  return handle;
}

Array& Array::edit(const Device& device, Tensor& handle) {
  if (!handle.is_sole_owner()) {
    Tensor copy = create(device, of(handle).rules_, 0);
    copy.mutable_data<Array>()->elements_ = of(handle).elements_;
    handle = std::move(copy);
  }
  return *handle.mutable_data<Array>();
}

const Tensor* Array::find(int64_t index) const {
  if (index < 0 || (index >= size() && !rules_.is_gradient)) {
    fail("Tried to read from index ", index, " but the TensorArray's size is ", size(), ".");
  }
  return index < size() && elements_[index].has_value() ? &elements_[index] : nullptr;
}

Shape Array::like_the_others(Shape shape, bool lengths_may_differ) const {
  if (!rules_.overwrites || shape.is_known() || rules_.element_shape.is_known()) return shape;
  Shape common = shape;
  bool is_first = true;
  for (int64_t i = 0; i < size(); ++i) {
    if (find(i) == nullptr) continue;
    const Shape& written = elements_[i].shape();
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
  if (const Tensor* element = find(index)) {
    if (rules_.depth == 1) require_shape(index, element->shape(), expected);
    return *element;
  }
  if (rules_.depth == 1) {
    return device.zeros(rules_.dtype, shape_of_zeros(index, like_the_others(expected, false)));
  }
  return create(device, {.dtype = rules_.dtype, .is_gradient = true, .depth = rules_.depth - 1}, 0);
}

Tensor Array::gather(const Device& device, const Tensor& indices, const Shape& expected) const {
  Shape shape = expected;
  for (int64_t i = 0; i < indices.size(); ++i) {
    if (const Tensor* element = find(index_at(indices, i))) {
      require_shape(index_at(indices, i), element->shape(), shape);
      shape = element->shape();
    }
  }
  if (indices.size() > 0) {
    shape = shape_of_zeros(index_at(indices, 0), shape);
  } else if (shape = shape.merge(rules_.element_shape); !shape.is_known()) {
    fail("Cannot stack no elements of a TensorArray whose element shape, ", shape, ", is not ",
         "fully known. Give the array an element_shape.");
  }
  Tensor stacked = device.allocate(rules_.dtype, Shape{indices.size()} + shape);
  double text = 0;
  for (int64_t i = 0; rules_.dtype == string && i < indices.size(); ++i) {
    if (const Tensor* element = find(index_at(indices, i))) text += text_bytes(*element);
  }
  Access::require_room_for_text(device, text);
  const int64_t width = shape.num_elements();
  device.parallel_for(indices.size(), width, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      if (const Tensor* element = find(index_at(indices, i))) {
        copy_elements(*element, 0, stacked, i * width, width);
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
  for (int64_t i = 0; i < size(); ++i) {
    const Shape shape = find(i) != nullptr ? elements_[i].shape() : unwritten_shape(i);
    shape.require_rank_at_least(1, "each element to concatenate");
    require_shape(i, shape, Shape{unknown} + row);
    row = shape.slice(1);
    lengths.mutable_data<int64_t>()[i] = shape[0];
    starts.mutable_data<int64_t>()[i] = rows;
    if (__builtin_add_overflow(rows, shape[0], &rows))
      fail("The elements have too many rows to concatenate.");
  }
  if (size() == 1 && find(0) != nullptr) return elements_[0];
  if (row = row.merge(rules_.element_shape.slice(1)); !row.is_known()) {
    fail("Cannot concatenate no elements of a TensorArray whose rows' shape, ", row, ", is not ",
         "fully known. Give the array an element_shape.");
  }
  Tensor joined = device.allocate(rules_.dtype, Shape{rows} + row);
  double text = 0;
  for (int64_t i = 0; rules_.dtype == string && i < size(); ++i) text += text_bytes(elements_[i]);
  Access::require_room_for_text(device, text);
  const int64_t width = row.num_elements();
  const int64_t cost = joined.size() / std::max<int64_t>(size(), 1);
  device.parallel_for(size(), cost, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const int64_t offset = index_at(starts, i) * width;
      if (const Tensor* element = find(i)) {
        copy_elements(*element, 0, joined, offset, element->size());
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
  if (index >= size()) resize(index + 1);
  if (elements_[index].has_value() && !rules_.overwrites) {
    fail("Could not write to TensorArray index ", index,
         " because it has already been written to.");
  }
  if (value.shape() != rules_.element_shape) expect(value.shape(), index);
  elements_[index] = std::move(value);
}

void Array::resize(int64_t size) {
  if (size < 0 || size > kMostElements) {
    fail("A TensorArray's size must be in [0, ", kMostElements, "], but is ", size, ".");
  }
  elements_.resize(size);
}

void Array::accumulate(const Device& device, int64_t index, Tensor term) {
  if (find(index) == nullptr) {
    if (index >= size()) resize(index + 1);
    elements_[index] = std::move(term);
  } else if (rules_.depth > 1) {
    edit(device, elements_[index]).accumulate(device, of(term));
  } else {
    elements_[index] = add_same_shape(device, std::move(elements_[index]), std::move(term));
  }
}

void Array::accumulate(const Device& device, const Array& other) {
  for (int64_t i = other.size() - 1; i >= 0; --i) {
    if (const Tensor* term = other.find(i)) accumulate(device, i, *term);
  }
}

void Array::clear(int64_t index) {
  if (find(index) != nullptr) Access::reset(elements_[index]);
}

}  // namespace runnel::kernels
