#include "runnel/core/shape.h"

#include "runnel/core/error.h"

namespace runnel {
namespace {

// Leaves room to multiply by an element's size, and to add a few such sizes, without overflow.
constexpr int64_t kMaxElements = int64_t{1} << 48;

}  // namespace

Shape Shape::any() {
  Shape shape;
  shape.rank_ = unknown;
  return shape;
}

Shape Shape::of_rank(int64_t rank) {
  if (rank == unknown) return any();
  Shape shape;
  for (int64_t axis = 0; axis < rank; ++axis) shape.push_back(unknown);
  return shape;
}

bool Shape::is_known() const { return has_rank() && std::find(begin(), end(), unknown) == end(); }

int64_t Shape::num_elements() const {
  if (!has_rank()) return unknown;
  // Empty axes are left out of the product, so that no stride of an empty tensor overflows either.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : *this) {
    if (size == unknown) return unknown;
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(product, size, &product) || product > kMaxElements) {
      fail("The shape ", *this, " is too large: a tensor has at most 2^48 elements.");
    }
  }
  return empty ? 0 : product;
}

int Shape::axis_index(int64_t axis) const {
  if (axis < -rank_ || axis >= rank_) {
    fail("Axis ", axis, " is out of range for shape ", *this, ".");
  }
  return static_cast<int>(axis < 0 ? axis + rank_ : axis);
}

void Shape::refuse_axis(int64_t size) const {
  if (size < unknown) fail("A size must not be negative, but got ", size, ".");
  fail("Cannot add an axis to shape ", *this, ": a tensor has at most ", kMaxRank, " axes.");
}

Shape Shape::slice(int first, int last) const {
  if (!has_rank()) return any();
  Shape part;
  for (int axis = std::max(first, 0); axis < std::min(last, rank_); ++axis) {
    part.sizes_[part.rank_++] = sizes_[axis];
  }
  return part;
}

Shape operator+(Shape a, const Shape& b) {
  if (!b.has_rank()) return Shape::any();
  for (const int64_t size : b) a.push_back(size);
  return a;
}

bool Shape::compatible_with(const Shape& other) const {
  if (!has_rank() || !other.has_rank()) return true;
  return std::equal(begin(), end(), other.begin(), other.end(),
                    [](int64_t a, int64_t b) { return a == b || a == unknown || b == unknown; });
}

bool Shape::refines(const Shape& other) const {
  if (!other.has_rank()) return true;
  return has_rank() && std::equal(begin(), end(), other.begin(), other.end(),
                                  [](int64_t a, int64_t b) { return a == b || b == unknown; });
}

Shape Shape::merge(const Shape& other) const {
  if (!compatible_with(other)) fail("Shapes ", *this, " and ", other, " are incompatible.");
  if (!has_rank()) return other;
  Shape merged = *this;
  for (int axis = 0; axis < other.rank_; ++axis) merged[axis] = std::max(sizes_[axis], other[axis]);
  return merged;
}

Shape Shape::join(const Shape& other) const {
  if (rank_ != other.rank_) return any();
  Shape joined = *this;
  for (int axis = 0; axis < rank_; ++axis) {
    if (sizes_[axis] != other[axis]) joined[axis] = unknown;
  }
  return joined;
}

Shape Shape::with_rank(int rank, const char* what) const {
  if (!has_rank()) return of_rank(rank);
  if (rank_ != rank) {
    fail("Expected ", what, " to have rank ", rank, ", but got shape ", *this, ".");
  }
  return *this;
}

void Shape::require_rank_at_least(int rank, const char* what) const {
  if (has_rank() && rank_ < rank) {
    fail("Expected ", what, " to have rank ", rank, " or more, but got shape ", *this, ".");
  }
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  if (!shape.has_rank()) return out << "<unknown>";
  out << '(';
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis > 0) out << ", ";
    if (shape[axis] == unknown) {
      out << "None";
    } else {
      out << shape[axis];
    }
  }
  return out << (shape.rank() == 1 ? ",)" : ")");
}

}  // namespace runnel
