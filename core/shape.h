#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>

namespace runnel {

/// A size or a rank that is not known until the graph runs.
inline constexpr int64_t unknown = -1;

/// The sizes of a tensor's axes. In a graph, sizes and even the rank may be `unknown`; a `Tensor`'s
/// shape is fully known. One rule can therefore serve both shape inference and a kernel.
class Shape {
 public:
  static constexpr int kMaxRank = 8;

  /// The shape of a scalar.
  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const int64_t> sizes) {
    for (const int64_t size : sizes) push_back(size);
  }

  /// A shape of unknown rank.
  static Shape any();
  /// A shape of unknown sizes; `any()` if the rank is unknown too.
  static Shape of_rank(int64_t rank);

  bool has_rank() const { return rank_ != unknown; }
  /// The number of axes, or `unknown`.
  int rank() const { return rank_; }
  /// Whether the rank and every size are known.
  bool is_known() const;
  /// The product of the sizes, or `unknown`. Throws if it is too large for any tensor.
  int64_t num_elements() const;

  /// Unchecked access: the axis must be in [0, rank).
  int64_t operator[](int axis) const { return sizes_[axis]; }
  int64_t& operator[](int axis) { return sizes_[axis]; }
  const int64_t* begin() const { return sizes_.data(); }
  const int64_t* end() const { return sizes_.data() + std::max(rank_, 0); }

  /// The size of an axis, counted from the end if negative; `unknown` if the rank is.
  int64_t dim(int64_t axis) const { return has_rank() ? sizes_[axis_index(axis)] : unknown; }
  /// An axis, counted from the end if negative, as an index. Throws if there is no such axis.
  int axis_index(int64_t axis) const;

  /// Appends an axis. Throws past `kMaxRank`. An unknown rank stays unknown.
  void push_back(int64_t size) {
    if (size < unknown || rank_ == kMaxRank) refuse_axis(size);
    if (has_rank()) sizes_[rank_++] = size;
  }
  /// The axes in [first, last), clamped to the rank. An unknown rank stays unknown.
  Shape slice(int first, int last = kMaxRank) const;
  /// The axes of `a`, then those of `b`.
  friend Shape operator+(Shape a, const Shape& b);

  /// Whether one tensor could have both shapes.
  bool compatible_with(const Shape& other) const;
  /// Whether every tensor of this shape also has the shape `other`.
  bool refines(const Shape& other) const;
  /// All that the two shapes say of one tensor. Throws if they are not compatible.
  Shape merge(const Shape& other) const;
  /// What the two shapes have in common: the shape of a tensor that has either.
  Shape join(const Shape& other) const;
  /// This shape with its rank known. Throws if it has another rank, calling the tensor `what`.
  Shape with_rank(int rank, const char* what) const;
  /// Throws if the rank is known and lower, calling the tensor `what`.
  void require_rank_at_least(int rank, const char* what) const;

  friend bool operator==(const Shape& a, const Shape& b) {
    int64_t differences = a.rank_ ^ b.rank_;  // Comparing the arrays would call memcmp.
    for (int axis = 0; axis < kMaxRank; ++axis) differences |= a[axis] ^ b[axis];
    return differences == 0;
  }

 private:
  [[noreturn]] void refuse_axis(int64_t size) const;

  std::array<int64_t, kMaxRank> sizes_{};  // Zero past the rank.
  int rank_ = 0;
};

/// Prints as TensorFlow does: (None, 2), (3,), () or <unknown>.
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace runnel
