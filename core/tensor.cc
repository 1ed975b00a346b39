#include "runnel/core/tensor.h"

#include <memory>

#include "runnel/core/device.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/elements.h"

namespace runnel {
namespace {

int64_t known_size(const Shape& shape) {
  const int64_t size = shape.num_elements();
  if (size == unknown) fail("A tensor's shape must be fully known, but got ", shape, ".");
  return size;
}

void destroy_strings(internal::Buffer& buffer) {
  std::destroy_n(reinterpret_cast<std::string*>(buffer.data()), buffer.bytes / sizeof(std::string));
}

}  // namespace

Tensor::Tensor(DType dtype, const Shape& shape, internal::Allocator* allocator) {
  fields_.shape = shape;
  fields_.size = known_size(shape);
  fields_.dtype = dtype;
  fields_.has_value = true;
  if (size() == 0 || (size() == 1 && dtype != string)) return;
  fields_.buffer = internal::Buffer::create(allocator, byte_size());
  fields_.data = fields_.buffer->data();
  if (dtype == string) {
    std::uninitialized_default_construct_n(mutable_data<std::string>(), size());
    fields_.buffer->finalize = destroy_strings;
  }
}

Tensor Tensor::zeros(DType dtype, const Shape& shape) { return Device().zeros(dtype, shape); }

Tensor Tensor::stacked(const std::vector<Tensor>& rows) {
  if (rows.empty()) fail("Cannot stack no tensors: their type and shape are not known.");
  const Tensor& first = rows[0];
  Tensor all(first.dtype(), Shape{std::ssize(rows)} + first.shape(), nullptr);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    require_same(first.dtype(), rows[i].dtype());
    if (rows[i].shape() != first.shape() || !rows[i].has_value()) {
      fail("The rows of a tensor must be even, but row 0 has shape ", first.shape(), " and row ", i,
           " has shape ", rows[i].shape(), ".");
    }
    copy_elements(rows[i], 0, all, i * first.size(), first.size());
  }
  return all;
}

Tensor Tensor::borrow(DType dtype, const void* data, const Shape& shape) {
  Tensor view;
  view.fields_.shape = shape;
  view.fields_.size = known_size(shape);
  view.fields_.dtype = dtype;
  view.fields_.has_value = true;
  if (view.size() == 0) return view;
  if (data == nullptr) fail("A view of shape ", shape, " needs memory, but got a null pointer.");
  view.fields_.buffer = internal::Buffer::create(nullptr, 0);
  view.fields_.buffer->borrowed = true;
  view.fields_.data = static_cast<std::byte*>(const_cast<void*>(data));
  return view;
}

Shape Tensor::checked(const Shape& shape, size_t elements) {
  if (known_size(shape) != static_cast<int64_t>(elements)) {
    fail("The shape ", shape, " needs ", shape.num_elements(), " elements, but got ", elements,
         ".");
  }
  return shape;
}

Tensor Tensor::reshaped(const Shape& shape) const& { return Tensor(*this).reshaped(shape); }

Tensor Tensor::reshaped(const Shape& shape) && {
  fields_.shape = checked(shape, size());
  return std::move(*this);
}

Tensor Tensor::part(int64_t offset, const Shape& shape) const {
  const int64_t count = shape.num_elements();
  if (count <= 1 && dtype() != string) {
    Tensor lone(dtype(), shape, nullptr);
    copy_elements(*this, offset, lone, 0, count);
    return lone;
  }
  Tensor view = *this;
  view.fields_.shape = shape;
  view.fields_.size = count;
  if (offset > 0) view.fields_.data += offset * size_of(dtype());
  return view;
}

Tensor Tensor::row(int64_t index) const {
  if (rank() == 0 || index < 0 || index >= shape()[0]) {
    fail("Row ", index, " is out of range for shape ", shape(), ".");
  }
  const Shape row_shape = shape().slice(1);
  return part(index * row_shape.num_elements(), row_shape);
}

Tensor Tensor::rows(int64_t first, int64_t last) const {
  if (rank() == 0 || first < 0 || first > last || last > shape()[0]) {
    fail("Rows [", first, ", ", last, ") are out of range for shape ", shape(), ".");
  }
  Shape range = shape();
  range[0] = last - first;
  return part(first * shape().slice(1).num_elements(), range);
}

Tensor Tensor::clone() const { return Device().copy(*this); }

void* Tensor::storage() { return mutable_data(); }

void Tensor::require(DType dtype) const {
  if (!has_value()) fail("This tensor has no value.");
  if (dtype != this->dtype()) fail("Cannot read a ", this->dtype(), " tensor as ", dtype, ".");
}

void Tensor::require_one_element() const {
  if (has_value() && size() != 1) fail("Expected one element, but the shape is ", shape(), ".");
}

bool operator==(const Tensor& a, const Tensor& b) {
  if (!a.has_value() || !b.has_value()) return a.has_value() == b.has_value();
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  return dispatch(a.dtype(), [&]<class T>() {
    return std::equal(a.data<T>(), a.data<T>() + a.size(), b.data<T>());
  });
}

}  // namespace runnel
