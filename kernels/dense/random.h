// Counter-based random numbers: an element depends only on a key and on its own position.
#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

/// Number `counter` of the SplitMix64 sequence that starts at `key`. It serves as a key in turn.
constexpr uint64_t derive_key(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

enum class Distribution {
  uniform,           // In [0, 1).
  normal,            // Standard.
  truncated_normal,  // The same, within (-2, 2).
};

Tensor random_floats(const Device& device, uint64_t key, Distribution distribution, DType dtype,
                     const Shape& shape);

/// The rows `ids` of the uniform `random_floats` of this key and shape.
Tensor uniform_rows(const Device& device, uint64_t key, DType dtype, const Shape& shape,
                    const Tensor& ids);

/// Uniform in [low, high), with no bias. The bounds must fit the dtype.
Tensor random_integers(const Device& device, uint64_t key, DType dtype, const Shape& shape,
                       int64_t low, int64_t high);

}  // namespace runnel::kernels
