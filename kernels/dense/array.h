#pragma once

#include <vector>

#include "runnel/core/allocator.h"
#include "runnel/core/device.h"

namespace runnel::kernels {

/// Whether a vector of n indices lists 0 to n - 1 in order or, if `downwards`, in reverse.
bool counts_through(const Tensor& indices, bool downwards);

/// A TensorArray while a graph runs. It travels as a tensor that stands for it, its handle, and is
/// changed in place only by the holder of the last handle. Its elements may be arrays themselves.
/// If they arrive all at once, they stay the rows of one tensor until one of them changes.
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

  int64_t size() const { return size_; }
  const Rules& rules() const { return rules_; }
  /// The element, which has no value if it was never written. Throws if the index is out of range.
  Tensor find(int64_t index) const;
  /// Where the element's numbers lie. Null if it was never written, or the index is out of range.
  const std::byte* address(int64_t index) const {
    if (index < 0 || index >= size_) return nullptr;
    if (rows_.has_value()) return rows_.data() + row_of(index) * row_bytes_;
    return index < std::ssize(elements_) && elements_[index].has_value() ? elements_[index].data()
                                                                         : nullptr;
  }
  /// Whether elements of different shapes have been written.
  bool is_ragged() const { return is_ragged_; }
  /// The shape of the first element that was written; unknown before that.
  const Shape& common_shape() const { return common_shape_; }
  bool repeats_one_element() const { return rows_.has_value() && row_step_ == 0; }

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
  void append(Tensor value);
  /// These give an array that has no elements all of them, with no check of its rules.
  void assign_rows(Tensor rows, bool reversed = false);
  void assign_repeated(const Tensor& element, int64_t count);
  /// If the array has no elements yet and a vector of indices counts up or down through all of
  /// them, takes `rows` as they are, and returns true.
  bool take_all(const Tensor& indices, const Tensor& rows);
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

  int64_t row_of(int64_t index) const {
    return row_step_ < 0 ? size_ - 1 - index : index * row_step_;
  }
  /// The element's shape, or null if it was never written. Throws if the index is out of range.
  const Shape* shape_at(int64_t index) const;
  /// Copies a written element to `offset` in `to`.
  void copy_element(int64_t index, Tensor& to, int64_t offset) const;
  /// An element to change, as a tensor of its own.
  Tensor& element(int64_t index);
  void store(int64_t index, Tensor value);

  Rules rules_;
  int64_t size_ = 0;
  Shape common_shape_ = Shape::any();
  bool is_ragged_ = false;
  // The elements are in one of these two. The list may stop short of those never written.
  std::vector<Tensor, internal::Pooled<Tensor>> elements_;
  Tensor rows_;
  int row_step_ = 1;  // From one element's row to the next one's: 1, -1 or 0.
  int64_t row_bytes_ = 0;
};

}  // namespace runnel::kernels
