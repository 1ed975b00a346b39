#include "runnel/kernels/dense/strided.h"

#include <algorithm>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/simd/transpose.h"

namespace runnel::kernels {
namespace {

struct Axis {
  int64_t size = 1;
  int64_t from = 0;  // The two strides.
  int64_t to = 0;
};

// Moves a rectangle whose first elements are at `from` and `to`.
using MoveRectangle = void (*)(const std::byte* from, std::byte* to, Axis rows, Axis columns);

// A transpose goes through squares of this side, which stay in the first-level cache.
constexpr int64_t kSide = 16;
constexpr int64_t kElementsInRectangle = 16384;

template <class T>
void copy_rectangle(const std::byte* from_bytes, std::byte* to_bytes, Axis rows, Axis columns) {
  const T* from = reinterpret_cast<const T*>(from_bytes);
  T* to = reinterpret_cast<T*>(to_bytes);
  if (columns.from == 1 && columns.to == 1 && columns.size > 4) {
    for (int64_t r = 0; r < rows.size; ++r) {
      std::copy_n(from + r * rows.from, columns.size, to + r * rows.to);
    }
    return;
  }
  if constexpr (sizeof(T) == 4) {
    if (columns.to == 1 && rows.from == 1 && std::min(rows.size, columns.size) >= 4) {
      return simd_kernels<TransposeKernels>().of_4_bytes(from_bytes, columns.from, to_bytes,
                                                         rows.to, rows.size, columns.size);
    }
  }
  for (int64_t first = 0; first < columns.size; first += kSide) {
    const int64_t last = std::min(first + kSide, columns.size);
    for (int64_t r = 0; r < rows.size; ++r) {
      for (int64_t c = first; c < last; ++c) {
        to[r * rows.to + c * columns.to] = from[r * rows.from + c * columns.from];
      }
    }
  }
}

template <class T>
void add_rectangle(const std::byte* from_bytes, std::byte* to_bytes, Axis rows, Axis columns) {
  vectorised([=] {
    for (int64_t r = 0; r < rows.size; ++r) {
      const T* from = reinterpret_cast<const T*>(from_bytes) + r * rows.from;
      T* to = reinterpret_cast<T*>(to_bytes) + r * rows.to;
      if (columns.from == 1 && columns.to == 1) {
        for (int64_t c = 0; c < columns.size; ++c) to[c] += from[c];
      } else {
        for (int64_t c = 0; c < columns.size; ++c) to[c * columns.to] += from[c * columns.from];
      }
    }
  });
}

// As few axes as describe the same walk, innermost first. Those past `count` have size 1.
struct Walk {
  Walk(const Shape& shape, const Layout& from, const Layout& to) {
    for (int i = shape.rank() - 1; i >= 0; --i) {
      if (shape[i] == 1) continue;
      Axis& inner = axes[std::max(count - 1, 0)];
      if (count > 0 && from.strides[i] == inner.size * inner.from &&
          to.strides[i] == inner.size * inner.to) {
        inner.size *= shape[i];
      } else {
        axes[count++] = {shape[i], from.strides[i], to.strides[i]};
      }
    }
    // The axis that is contiguous in the source belongs in the rectangle.
    for (int i = 2; i < count; ++i) {
      if (axes[i].from == 1) std::swap(axes[i], axes[1]);
    }
  }

  std::array<Axis, Shape::kMaxRank> axes;
  int count = 0;
};

void move_strided(const Device& device, const Shape& shape, const Tensor& from,
                  const Layout& from_layout, Tensor& to, const Layout& to_layout,
                  MoveRectangle move) {
  const int64_t elements = shape.num_elements();
  if (elements == 0) return;
  const Walk walk(shape, from_layout, to_layout);
  const auto bytes = static_cast<int64_t>(size_of(from.dtype()));
  const std::byte* source = from.data() + from_layout.offset * bytes;
  std::byte* target = to.mutable_data() + to_layout.offset * bytes;
  if (walk.count <= 2 && elements <= kElementsInRectangle) {
    return move(source, target, walk.axes[1], walk.axes[0]);
  }

  // The rectangle's extent along each axis, and how many rectangles that takes.
  std::array<int64_t, Shape::kMaxRank> extents;
  std::array<int64_t, Shape::kMaxRank> counts;
  extents.fill(1);
  const int64_t least_rows = std::min(walk.axes[1].size, kSide);
  extents[0] = std::min(walk.axes[0].size, kElementsInRectangle / least_rows);
  extents[1] = std::min(walk.axes[1].size, kElementsInRectangle / extents[0]);
  int64_t rectangles = 1;
  for (int i = 0; i < walk.count; ++i) {
    counts[i] = (walk.axes[i].size + extents[i] - 1) / extents[i];
    rectangles *= counts[i];
  }
  device.parallel_for(rectangles, extents[0] * extents[1], [&](int64_t first, int64_t last) {
    for (int64_t rectangle = first; rectangle < last; ++rectangle) {
      std::array<Axis, 2> sides = {walk.axes[0], walk.axes[1]};
      int64_t from_offset = 0;
      int64_t to_offset = 0;
      int64_t rest = rectangle;
      for (int i = 0; i < walk.count; ++i) {
        const int64_t start = rest % counts[i] * extents[i];
        rest /= counts[i];
        from_offset += start * walk.axes[i].from;
        to_offset += start * walk.axes[i].to;
        if (i < 2) sides[i].size = std::min(extents[i], sides[i].size - start);
      }
      move(source + from_offset * bytes, target + to_offset * bytes, sides[1], sides[0]);
    }
  });
}

}  // namespace

Layout Layout::of(const Shape& shape) {
  Layout layout;
  if (!shape.is_known() || shape.num_elements() == 0) return layout;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    layout.strides[axis] = stride;
    stride *= shape[axis];
  }
  return layout;
}

Tensor read_strided(const Device& device, const Tensor& x, const Layout& layout,
                    const Shape& shape) {
  bool contiguous = true;
  int64_t count = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    contiguous &= shape[axis] == 1 || layout.strides[axis] == count;
    count *= shape[axis];
  }
  if (contiguous && count > 0) {
    return x.reshaped({x.size()}).rows(layout.offset, layout.offset + count).reshaped(shape);
  }
  Tensor result = device.allocate(x.dtype(), shape);
  copy_strided(device, shape, x, layout, result, Layout::of(shape));
  return result;
}

void copy_strided(const Device& device, const Shape& shape, const Tensor& from,
                  const Layout& from_layout, Tensor& to, const Layout& to_layout) {
  move_strided(device, shape, from, from_layout, to, to_layout,
               dispatch_size(from.dtype(), []<class T>() { return &copy_rectangle<T>; }));
}

void add_strided(const Device& device, const Tensor& from, Tensor& to, const Layout& to_layout) {
  move_strided(device, from.shape(), from, Layout::of(from.shape()), to, to_layout,
               dispatch_float(from.dtype(), []<class T>() { return &add_rectangle<T>; }));
}

}  // namespace runnel::kernels
