#include "runnel/kernels/simd/transpose.h"

#include "runnel/kernels/simd/eigen.h"

namespace runnel::kernels {
namespace {

namespace simd = Eigen::internal;

// Shuffles keep every bit, so floats stand for any type.
void transpose(const std::byte* from_bytes, int64_t from_stride, std::byte* to_bytes,
               int64_t to_stride, int64_t rows, int64_t columns) {
  constexpr int kSide = kLanes<float>;
  const auto* from = reinterpret_cast<const float*>(from_bytes);
  auto* to = reinterpret_cast<float*>(to_bytes);
  const int64_t whole_rows = rows - rows % kSide;
  const int64_t whole_columns = columns - columns % kSide;
  for (int64_t c = 0; c < whole_columns; c += kSide) {
    for (int64_t r = 0; r < whole_rows; r += kSide) {
      simd::PacketBlock<Packet<float>> square;
      for (int i = 0; i < kSide; ++i) {
        square.packet[i] = simd::ploadu<Packet<float>>(from + (c + i) * from_stride + r);
      }
      simd::ptranspose(square);
      for (int i = 0; i < kSide; ++i) simd::pstoreu(to + (r + i) * to_stride + c, square.packet[i]);
    }
  }
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = r < whole_rows ? whole_columns : 0; c < columns; ++c) {
      std::memcpy(to + r * to_stride + c, from + c * from_stride + r, sizeof(float));
    }
  }
}

}  // namespace

template <>
TransposeKernels kernels_at<kLevel>() {
  return {transpose};
}

}  // namespace runnel::kernels
