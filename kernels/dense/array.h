#pragma once

#include <vector>

#include "runnel/core/allocator.h"
#include "runnel/core/device.h"

namespace runnel::kernels {

/// A TensorArray while a graph runs. It travels as a tensor that stands for it, its handle, and is
/// changed in place only by the holder of the last handle. Its elements may be arrays themselves.
class Array {
 public:
  struct Rules {
    DType dtype = float32;
    Shape element_shape = Shape::any();  // Refined by each write, if `same_shapes`.
    bool same_shapes = false;
    bool grows = true;
    bool overwrites = false;   // It is a TensorList, whose elements also lend each other shapes.
    bool is_gradient = false;  // It has no size: whatever is missing is zero.
    int depth = 1;             // More than 1 if the elements are arrays.
    int64_t most_pushed = -1;  // A TensorList's limit on pushing, or -1.
  };

  Array(const Rules& rules, internal::Allocator* allocator)
      : rules_(rules), elements_(internal::Pooled<Tensor>(allocator)) {}

  /// A handle to a new array.
  static Tensor create(const Device& device, const Rules& rules, int64_t size);
  static const Array& of(const Tensor& handle) { return *handle.data<Array>(); }
  /// The array to change. If another handle can see it, `handle` becomes that of a copy.
  static Array& edit(const Device& device, Tensor& handle);

  int64_t size() const { return std::ssize(elements_); }
  const Rules& rules() const { return rules_; }
  /// The element, or null if it was never written. Throws if the index is out of range.
  const Tensor* find(int64_t index) const;

  // `expected` is what the caller knows of an element's shape; it makes unwritten elements zeros.

  Tensor read(const Device& device, int64_t index, const Shape& expected) const;
  /// The elements at a vector of indices, stacked.
  Tensor gather(const Device& device, const Tensor& indices, const Shape& expected) const;
  /// All elements joined on their first axis. `lengths` is given their sizes along it. For a
  /// TensorList, `unwritten_lengths` may list those sizes for its unwritten elements.
  Tensor concat(const Device& device, const Shape& expected, Tensor& lengths,
                const Tensor& unwritten_lengths = {}) const;

  /// Takes note of an element's shape, or throws if the array cannot hold such an element.
  void expect(const Shape& element, int64_t index = 0);
  void write(int64_t index, Tensor value);
  void append(Tensor value) { elements_.push_back(std::move(value)); }
  void resize(int64_t size);

  // For gradients.

  void accumulate(const Device& device, int64_t index, Tensor term);
  void accumulate(const Device& device, const Array& other);
  void clear(int64_t index);

 private:
  /// `shape`, merged with those of a TensorList's written elements. If `lengths_may_differ`, its
  /// first size is known only if they agree on that.
  Shape like_the_others(Shape shape, bool lengths_may_differ) const;
  Shape shape_of_zeros(int64_t index, const Shape& expected) const;

  Rules rules_;
  std::vector<Tensor, internal::Pooled<Tensor>> elements_;
};

}  // namespace runnel::kernels
