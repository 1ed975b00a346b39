#include "runnel/kernels/dense/matmul.h"

#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/dense/gemm.h"

namespace runnel::kernels {
namespace {

/// The sizes of the last two axes, after any transposition.
struct Sizes {
  Sizes(const Shape& shape, bool transposed) {
    if (!shape.has_rank()) return;
    rows = shape[shape.rank() - (transposed ? 1 : 2)];
    columns = shape[shape.rank() - (transposed ? 2 : 1)];
  }

  int64_t rows = unknown;
  int64_t columns = unknown;
};

Shape batch_of(const Shape& shape) { return shape.slice(0, shape.rank() - 2); }

template <class T>
MatrixView<T> view_of(const Tensor& x, bool transposed) {
  const int64_t stride = x.shape()[x.rank() - 1];
  if (transposed) return {x.data<T>(), 1, stride};
  return {x.data<T>(), stride, 1};
}

/// Which of an operand's matrices is used for matrix `index` of the result.
int64_t broadcast_index(const Shape& operand, const Shape& result, int64_t index) {
  int64_t found = 0;
  int64_t stride = 1;
  for (int back = 3; back <= operand.rank(); ++back) {
    const int64_t size = operand[operand.rank() - back];
    const int64_t result_size = result[result.rank() - back];
    found += index % result_size % size * stride;
    stride *= size;
    index /= result_size;
  }
  return found;
}

template <class T>
void multiply_integers(const Device& device, const Gemm<T>& product) {
  using Wrapping = std::make_unsigned_t<T>;
  const auto at = [](MatrixView<T> x, int64_t i, int64_t j) {
    return static_cast<Wrapping>(x.data[i * x.row_stride + j * x.column_stride]);
  };
  device.parallel_for(
      product.rows, product.depth * product.columns, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) {
          auto* out = reinterpret_cast<Wrapping*>(product.out + i * product.out_stride);
          for (int64_t j = 0; j < product.columns; ++j) {
            out[j] = product.addend != nullptr ? product.addend[i * product.addend_stride + j] : 0;
          }
          vectorised([=] {
            for (int64_t k = 0; k < product.depth; ++k) {
              const Wrapping left = at(product.a, i, k);
              for (int64_t j = 0; j < product.columns; ++j) out[j] += left * at(product.b, k, j);
            }
          });
        }
      });
}

template <class T>
void multiply_matrices(const Device& device, const Gemm<T>& product) {
  if constexpr (std::is_floating_point_v<T>) {
    gemm(device, product);
  } else {
    multiply_integers(device, product);
  }
}

/// out = addend + a * b, where nothing is empty. `addend` may be null, or `out` itself.
template <class T>
void multiply(const Device& device, const Tensor& a, const Tensor& b, Transposes transposes,
              const Tensor& packed_b, const Tensor* addend, RowFunction activation, Tensor& out) {
  const Sizes left(a.shape(), transposes.a);
  Gemm<T> product;
  product.rows = left.rows;
  product.depth = left.columns;
  product.columns = product.out_stride = out.shape()[out.rank() - 1];
  product.a = view_of<T>(a, transposes.a);
  product.b = view_of<T>(b, transposes.b);
  product.out = out.mutable_data<T>();
  product.activation = activation;
  if (packed_b.size() > 0) product.packed_b = packed_b.data<T>();
  if (addend != nullptr) {
    product.addend = addend->data<T>();
    product.addend_stride = addend->size() == out.size() ? product.columns : 0;
  }
  if (out.rank() == 2) return multiply_matrices(device, product);

  const int64_t batch = out.size() / (product.rows * product.columns);
  const int64_t b_size = product.depth * product.columns;
  if (b.size() == b_size && !transposes.a) {
    product.rows *= batch;  // The matrices of `a` make one tall one.
    return multiply_matrices(device, product);
  }
  const int64_t cost = (product.rows / 8 + 1) * b_size;
  // With enough matrices for the threads, each is one thread's.
  const Device inner = batch >= 8 ? Access::without_threads(device) : device;
  const auto index_in = [&](const Tensor& operand, int64_t size, int64_t i) {
    return operand.size() == batch * size ? i : broadcast_index(operand.shape(), out.shape(), i);
  };
  const int64_t a_size = product.rows * product.depth;
  device.parallel_for(batch, cost, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      Gemm<T> one = product;
      one.a.data += index_in(a, a_size, i) * a_size;
      one.b.data += index_in(b, b_size, i) * b_size;
      one.out += i * one.rows * one.columns;
      if (one.addend != nullptr) one.addend += i * one.rows * one.addend_stride;
      multiply_matrices(inner, one);
    }
  });
}

Shape checked_shape(const Tensor& a, const Tensor& b, Transposes transposes) {
  require_same(a.dtype(), b.dtype());
  require_number(a.dtype());
  return matmul_shape(a.shape(), b.shape(), transposes);
}

}  // namespace

Shape matmul_shape(const Shape& a, const Shape& b, Transposes transposes) {
  if ((a.has_rank() && a.rank() < 2) || (b.has_rank() && b.rank() < 2)) {
    fail("A matrix product needs operands of rank 2 or more, but got shapes ", a, " and ", b, ".");
  }
  const Sizes left(a, transposes.a);
  const Sizes right(b, transposes.b);
  if (left.columns != right.rows && left.columns != unknown && right.rows != unknown) {
    fail("Matrix size-incompatible: ", a, transposes.a ? " transposed" : "", " has ", left.columns,
         " columns, but ", b, transposes.b ? " transposed" : "", " has ", right.rows, " rows.");
  }
  const Shape matrix = {left.rows, right.columns};
  if (a.rank() == 2 && b.rank() == 2) return matrix;
  if (!a.has_rank() || !b.has_rank()) return Shape::any();
  return broadcast_shapes(batch_of(a), batch_of(b)) + matrix;
}

Tensor pack_right_operand(const Device& device, const Tensor& b, bool transpose_b) {
  if (!is_float(b.dtype()) || b.rank() != 2 || b.size() == 0) {
    return device.allocate(b.dtype(), {0});
  }
  const Sizes sizes(b.shape(), transpose_b);
  return dispatch_float(b.dtype(), [&]<class T>() {
    return pack_panels(device, view_of<T>(b, transpose_b), sizes.rows, sizes.columns);
  });
}

Tensor matmul(const Device& device, const Tensor& a, const Tensor& b, Transposes transposes,
              const Tensor& packed_b, RowFunction activation) {
  const Shape shape = checked_shape(a, b, transposes);
  if (a.size() == 0 || b.size() == 0) return device.zeros(a.dtype(), shape);
  Tensor out = device.allocate(a.dtype(), shape);
  dispatch_number(a.dtype(), [&]<class T>() {
    multiply<T>(device, a, b, transposes, packed_b, nullptr, activation, out);
  });
  return out;
}

bool can_add_matmul(const Shape& sum, const Shape& product) {
  return sum == product || (sum.rank() == 1 && sum[0] == product[product.rank() - 1]);
}

Tensor add_matmul(const Device& device, Tensor sum, const Tensor& a, const Tensor& b,
                  Transposes transposes, const Tensor& packed_b, RowFunction activation) {
  const Shape shape = checked_shape(a, b, transposes);
  require_same(sum.dtype(), a.dtype());
  if (!can_add_matmul(sum.shape(), shape)) {
    fail("Cannot add a product of shape ", shape, " to a sum of shape ", sum.shape(), ".");
  }
  if (a.size() == 0 || b.size() == 0) return broadcast_to(device, std::move(sum), shape);
  const auto add_into = [&](Tensor& out) {
    dispatch_number(a.dtype(), [&]<class T>() {
      multiply<T>(device, a, b, transposes, packed_b, &sum, activation, out);
    });
  };
  if (sum.rank() > 1 && sum.is_sole_owner()) {
    add_into(sum);
    return sum;
  }
  Tensor out = device.allocate(a.dtype(), shape);
  add_into(out);
  return out;
}

}  // namespace runnel::kernels
