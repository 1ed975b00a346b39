// Matrix products. An element's bits depend only on its row of `a` and its column of `b`: not on
// the other rows, on packing or on the number of threads.
#pragma once

#include "runnel/core/device.h"
#include "runnel/kernels/dense/row_function.h"

namespace runnel::kernels {

/// Which operands have their last two axes swapped first.
struct Transposes {
  bool a = false;
  bool b = false;
};

/// The shape of a product; axes before the last two broadcast. Throws if there is no product.
Shape matmul_shape(const Shape& a, const Shape& b, Transposes transposes);

/// A float matrix in the order that products read their right operand in, which saves them from
/// rearranging it each time. It never fails: anything else gives an empty tensor.
Tensor pack_right_operand(const Device& device, const Tensor& b, bool transpose_b);

/// The product of `a` and `b`. `packed_b`, unless it is empty, is from `pack_right_operand`. An
/// `activation` is applied to the result, and needs floats and a `b` that is not empty.
Tensor matmul(const Device& device, const Tensor& a, const Tensor& b, Transposes transposes = {},
              const Tensor& packed_b = {}, RowFunction activation = nullptr);

/// Whether `add_matmul` takes a `sum` of this shape: that of the product, or of one of its rows.
bool can_add_matmul(const Shape& sum, const Shape& product);

/// `sum` plus the product, with no pass of its own, and in place if nothing else holds `sum`.
Tensor add_matmul(const Device& device, Tensor sum, const Tensor& a, const Tensor& b,
                  Transposes transposes = {}, const Tensor& packed_b = {},
                  RowFunction activation = nullptr);

}  // namespace runnel::kernels
