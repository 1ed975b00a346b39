#pragma once

#include <array>

#include "runnel/core/device.h"

namespace runnel::kernels {

/// A sum of terms `transpose(a) * b`, such as a weight's gradient over a loop's steps. Terms of few
/// rows wait until together they make a product deep enough to be fast. If the sum is a vector, as
/// for a bias, `a` is ignored and a term is the sum of `b` over all axes but its last.
class ProductSum {
 public:
  static constexpr int kMostParts = 16;

  /// Starts from a float matrix or vector, which must not be empty.
  explicit ProductSum(Tensor first) : shape_(first.shape()), dtype_(first.dtype()) {
    parts_[0].sum = std::move(first);
  }

  /// Throws unless these make a term.
  void check(const Shape& a, const Shape& b) const;
  /// Adds some rows of a checked term to the part `index`, given their elements, of which `b` has
  /// `b_size`. Different parts may be added to at the same time.
  void add(const Device& device, int index, const std::byte* a, const std::byte* b, int64_t b_size);
  /// Ends the sum.
  Tensor total(const Device& device);

  int64_t size() const { return shape_.num_elements(); }

 private:
  struct alignas(64) Part {
    Tensor sum;
    Tensor a, b;  // The rows that wait.
    int64_t waiting = 0;
  };

  bool is_vector() const { return shape_.rank() == 1; }
  int64_t height() const { return is_vector() ? 1 : shape_[0]; }
  int64_t width() const { return shape_[shape_.rank() - 1]; }
  void multiply(const Device& device, Part& part, const std::byte* a, const std::byte* b,
                int64_t rows) const;
  void multiply_waiting(const Device& device, Part& part) const;

  Shape shape_;
  DType dtype_;
  std::array<Part, kMostParts> parts_;
};

}  // namespace runnel::kernels
