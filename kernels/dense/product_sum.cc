#include "runnel/kernels/dense/product_sum.h"

#include <cstring>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/elementwise.h"
#include "runnel/kernels/dense/gemm.h"
#include "runnel/kernels/dense/matmul.h"

namespace runnel::kernels {
namespace {

// From this depth on, a product spends little of its time on reading and writing the sum.
constexpr int64_t kDeepEnough = 32;
constexpr int64_t kMostWaiting = 64;

}  // namespace

void ProductSum::check(const Shape& a, const Shape& b) const {
  const bool fits =
      b.rank() >= 2 && b[b.rank() - 1] == width() &&
      (is_vector() || (b.rank() == 2 && a.rank() == 2 && a[0] == b[0] && a[1] == height()));
  if (fits) return;
  fail("Cannot add a term of shape ", is_vector() ? b : matmul_shape(a, b, {.a = true}),
       " to a sum of shape ", shape_, ".");
}

void ProductSum::add(const Device& device, int index, const std::byte* a, const std::byte* b,
                     int64_t b_size) {
  Part& part = parts_[index];
  const int64_t rows = b_size / width();
  if (rows == 0) return;
  const int64_t a_bytes = is_vector() ? 0 : height() * size_of(dtype_);
  const int64_t b_bytes = width() * size_of(dtype_);
  if (rows >= kDeepEnough) return multiply(device, part, a, b, rows);

  if (part.waiting + rows > kMostWaiting) multiply_waiting(device, part);
  if (!part.b.has_value()) {
    part.b = device.allocate(dtype_, {kMostWaiting, width()});
    part.a = device.allocate(dtype_, {kMostWaiting, height()});
  }
  std::memcpy(part.a.mutable_data() + part.waiting * a_bytes, a, rows * a_bytes);
  std::memcpy(part.b.mutable_data() + part.waiting * b_bytes, b, rows * b_bytes);
  part.waiting += rows;
}

Tensor ProductSum::total(const Device& device) {
  for (Part& part : parts_) {
    multiply_waiting(device, part);
    if (&part == parts_.data() || !part.sum.has_value()) continue;
    parts_[0].sum = add_same_shape(device, std::move(parts_[0].sum), std::move(part.sum));
  }
  return std::move(parts_[0].sum);
}

void ProductSum::multiply(const Device& device, Part& part, const std::byte* a, const std::byte* b,
                          int64_t rows) const {
  part.sum = part.sum.has_value() ? device.own(std::move(part.sum)) : device.zeros(dtype_, shape_);
  dispatch_float(dtype_, [&]<class T>() {
    const T one = 1;
    Gemm<T> product;
    product.rows = height();
    product.depth = rows;
    product.columns = product.addend_stride = product.out_stride = width();
    product.a = is_vector() ? MatrixView<T>{&one, 1, 0}
                            : MatrixView<T>{reinterpret_cast<const T*>(a), 1, height()};
    product.b = {reinterpret_cast<const T*>(b), width(), 1};
    product.addend = product.out = part.sum.mutable_data<T>();
    gemm(device, product);
  });
}

void ProductSum::multiply_waiting(const Device& device, Part& part) const {
  if (part.waiting == 0) return;
  multiply(device, part, part.a.data(), part.b.data(), std::exchange(part.waiting, 0));
}

}  // namespace runnel::kernels
