#pragma once

#include <algorithm>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runnel/core/dtype.h"
#include "runnel/core/error.h"
#include "runnel/core/shape.h"
#include "runnel/platform/buffer.h"

namespace runnel {

/// A dense, row-major array. Copies and views share the buffer, and behave as values:
/// `mutable_values` copies first if anything else can see the elements. Tensors that share a buffer
/// may be used from different threads.
///
/// A single number is stored inside the object, so a span of it lives only as long as that object.
class Tensor {
 public:
  /// No tensor at all: `has_value()` is false.
  Tensor() = default;

  /// A scalar.
  template <Element T>
  Tensor(T value) : Tensor(dtype_of<T>, Shape(), nullptr) {
    *mutable_data<T>() = std::move(value);
  }
  Tensor(const char* text) : Tensor(std::string(text)) {}

  /// From nested braces, such as `{{1.f, 2.f}, {3.f, 4.f}}`. Throws if the rows are uneven.
  template <Element T>
  Tensor(std::initializer_list<T> values) : Tensor(std::vector<T>(values)) {}
  template <Element T>
  Tensor(std::initializer_list<std::initializer_list<T>> rows)
      : Tensor(stacked(std::vector<Tensor>(rows.begin(), rows.end()))) {}
  template <Element T>
  Tensor(std::initializer_list<std::initializer_list<std::initializer_list<T>>> rows)
      : Tensor(stacked(std::vector<Tensor>(rows.begin(), rows.end()))) {}
  template <Element T>
  Tensor(
      std::initializer_list<std::initializer_list<std::initializer_list<std::initializer_list<T>>>>
          rows)
      : Tensor(stacked(std::vector<Tensor>(rows.begin(), rows.end()))) {}
  Tensor(std::initializer_list<const char*> texts)
      : Tensor(std::vector<std::string>(texts.begin(), texts.end())) {}
  Tensor(std::initializer_list<std::initializer_list<const char*>> rows)
      : Tensor(stacked(std::vector<Tensor>(rows.begin(), rows.end()))) {}

  /// A copy of a vector, with one axis or with the given shape.
  template <Element T>
  Tensor(const std::vector<T>& values) : Tensor(values, {static_cast<int64_t>(values.size())}) {}
  template <Element T>
  Tensor(const std::vector<T>& values, const Shape& shape)
      : Tensor(dtype_of<T>, checked(shape, values.size()), nullptr) {
    std::copy(values.begin(), values.end(), static_cast<T*>(storage()));
  }

  /// Zeros, false or empty strings.
  static Tensor zeros(DType dtype, const Shape& shape);
  /// Tensors of one type and shape, joined along a new first axis.
  static Tensor stacked(const std::vector<Tensor>& rows);

  /// The caller's memory, with no copy. It must outlive the tensor and its views. Runnel never
  /// writes to it, and a session keeps no reference to it after a run.
  template <Element T>
  static Tensor view(const T* data, const Shape& shape) {
    return borrow(dtype_of<T>, data, shape);
  }

  Tensor(const Tensor& other) noexcept : fields_(other.fields_) {
    if (fields_.buffer != nullptr) fields_.buffer->retain();
  }
  Tensor(Tensor&& other) noexcept : fields_(other.fields_) { other.forget(); }
  Tensor& operator=(const Tensor& other) noexcept { return *this = Tensor(other); }
  Tensor& operator=(Tensor&& other) noexcept {
    if (this == &other) return *this;
    internal::Buffer* old = fields_.buffer;
    fields_ = other.fields_;
    other.forget();
    if (old != nullptr) old->release();
    return *this;
  }
  ~Tensor() {
    if (fields_.buffer != nullptr) fields_.buffer->release();
  }

  bool has_value() const { return fields_.has_value; }
  DType dtype() const { return fields_.dtype; }
  const Shape& shape() const { return fields_.shape; }
  int rank() const { return shape().rank(); }
  /// The size of an axis, counted from the end if negative.
  int64_t dim(int64_t axis) const { return shape().dim(axis); }
  /// The number of elements.
  int64_t size() const { return fields_.size; }
  size_t byte_size() const { return static_cast<size_t>(size()) * size_of(dtype()); }

  /// The elements, in row-major order. These four throw if `T` is not the tensor's type.
  template <Element T>
  std::span<const T> values() const {
    require(dtype_of<T>);
    return {data<T>(), static_cast<size_t>(size())};
  }
  template <Element T>
  std::span<T> mutable_values() {
    require(dtype_of<T>);
    if (!is_sole_owner()) *this = clone();
    return {mutable_data<T>(), static_cast<size_t>(size())};
  }
  template <Element T>
  std::vector<T> to_vector() const {
    const std::span<const T> all = values<T>();
    return std::vector<T>(all.begin(), all.end());
  }
  /// The only element. Throws if there are more, or none.
  template <Element T>
  T scalar() const {
    require_one_element();
    return values<T>()[0];
  }

  /// Views, which copy nothing.
  Tensor reshaped(const Shape& shape) const&;
  Tensor reshaped(const Shape& shape) &&;
  Tensor row(int64_t index) const;
  Tensor rows(int64_t first, int64_t last) const;

  /// A copy with a buffer of its own.
  Tensor clone() const;

  // For kernels. The type is not checked, and only a sole owner may write.

  template <class T = std::byte>
  const T* data() const {
    return reinterpret_cast<const T*>(fields_.buffer != nullptr ? fields_.data : fields_.number);
  }
  template <class T = std::byte>
  T* mutable_data() {
    return const_cast<T*>(data<T>());
  }
  bool is_sole_owner() const {
    return fields_.buffer == nullptr || (fields_.buffer->is_unique() && !fields_.buffer->borrowed);
  }

 private:
  friend class Device;
  friend class internal::Access;

  struct Fields {
    Shape shape;
    internal::Buffer* buffer = nullptr;
    union {
      std::byte* data = nullptr;
      alignas(8) std::byte number[8];
    };
    int64_t size = 0;
    DType dtype = float32;
    bool has_value = false;
  };

  // Numbers are left uninitialised.
  Tensor(DType dtype, const Shape& shape, internal::Allocator* allocator);

  static Tensor borrow(DType dtype, const void* data, const Shape& shape);
  static Shape checked(const Shape& shape, size_t elements);
  Tensor part(int64_t offset, const Shape& shape) const;
  // Out of line, or GCC warns in users' code that a long vector may not fit `Fields::number`.
  void* storage();
  void require(DType dtype) const;
  void require_one_element() const;
  void forget() {
    fields_.buffer = nullptr;
    fields_.size = 0;
    fields_.has_value = false;
  }

  Fields fields_;
};

/// Whether types, shapes and elements are all equal. NaN is not equal to itself.
bool operator==(const Tensor& a, const Tensor& b);

/// Prints as `Tensor([[1, 2], [3, 4]], shape=(2, 2), dtype=int32)`, eliding long axes.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);
/// The elements alone, as `[[1, 2], [3, 4]]`.
std::string format_values(const Tensor& tensor);

}  // namespace runnel
