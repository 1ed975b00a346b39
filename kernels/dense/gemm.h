// The product of two float matrices in plain memory. See matmul.h for tensors.
#pragma once

#include "runnel/core/device.h"
#include "runnel/kernels/simd/gemm_blocks.h"

namespace runnel::kernels {

/// How many multiplications take about as long as one unit of `Device::parallel_for`'s cost.
inline constexpr int64_t kProductsInUnitCost = 16;

/// A deeper product is the sum of two halves, so that its rounding error grows with the logarithm
/// of the depth. Up to this depth, `multiply_block` gives the same bits as `gemm`.
inline constexpr int64_t kMostDepth = 16 * kBlockDepth;

/// `b` as panels of a few registers' width, each contiguous. The last is padded with zeros.
template <class T>
Tensor pack_panels(const Device& device, MatrixView<T> b, int64_t depth, int64_t columns);

template <class T>
void gemm(const Device& device, const Gemm<T>& product);

}  // namespace runnel::kernels
