#include "runnel/kernels/dense/random.h"

#include <cmath>
#include <limits>

#include "runnel/core/dispatch.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/levels.h"

namespace runnel::kernels {
namespace {

// As many draws as one position needs, where some are rejected.
class Draws {
 public:
  Draws(uint64_t key, int64_t position) : key_(derive_key(key, position)) {}
  uint64_t next() { return derive_key(key_, count_++); }

 private:
  uint64_t key_;
  uint64_t count_ = 0;
};

// Takes only the bits that T holds exactly, so the result never rounds up to 1.
template <class T>
T to_unit_interval(uint64_t bits) {
  constexpr int kDigits = std::numeric_limits<T>::digits;
  return static_cast<T>(static_cast<int64_t>(bits >> (64 - kDigits))) / (int64_t{1} << kDigits);
}

// Marsaglia's polar method, which gives numbers in pairs.
template <class T>
void fill_normal(Draws draws, T limit, T* out, const T* end) {
  while (out != end) {
    const double x = 2 * to_unit_interval<double>(draws.next()) - 1;
    const double y = 2 * to_unit_interval<double>(draws.next()) - 1;
    const double square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double scale = std::sqrt(-2 * std::log(square) / square);
    for (const T number : {static_cast<T>(x * scale), static_cast<T>(y * scale)}) {
      if (out != end && std::abs(number) < limit) *out++ = number;
    }
  }
}

}  // namespace

Tensor random_floats(const Device& device, uint64_t key, Distribution distribution, DType dtype,
                     const Shape& shape) {
  constexpr int64_t kBlock = 256;  // The elements that share a sequence of normal draws.
  Tensor result = device.allocate(dtype, shape);
  const int64_t size = result.size();
  dispatch_float(dtype, [&]<class T>() {
    T* out = result.mutable_data<T>();
    if (distribution == Distribution::uniform) {
      return device.parallel_for(size, 1, [=](int64_t first, int64_t last) {
        vectorised([=] {
          for (int64_t i = first; i < last; ++i) out[i] = to_unit_interval<T>(derive_key(key, i));
        });
      });
    }
    const T limit = distribution == Distribution::normal ? std::numeric_limits<T>::max() : 2;
    device.parallel_for((size + kBlock - 1) / kBlock, 16 * kBlock,
                        [=](int64_t first, int64_t last) {
                          for (int64_t i = first; i < last; ++i) {
                            fill_normal(Draws(key, i), limit, out + i * kBlock,
                                        out + std::min((i + 1) * kBlock, size));
                          }
                        });
  });
  return result;
}

Tensor uniform_rows(const Device& device, uint64_t key, DType dtype, const Shape& shape,
                    const Tensor& ids) {
  Tensor result = device.allocate(dtype, ids.shape() + shape.slice(1));
  const int64_t width = shape.slice(1).num_elements();
  dispatch_float(dtype, [&]<class T>() {
    T* out = result.mutable_data<T>();
    device.parallel_for(ids.size(), width, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        const uint64_t start = static_cast<uint64_t>(index_at(ids, row)) * width;
        vectorised([=] {
          for (int64_t i = 0; i < width; ++i) {
            out[row * width + i] = to_unit_interval<T>(derive_key(key, start + i));
          }
        });
      }
    });
  });
  return result;
}

Tensor random_integers(const Device& device, uint64_t key, DType dtype, const Shape& shape,
                       int64_t low, int64_t high) {
  Tensor result = device.allocate(dtype, shape);
  if (result.size() == 0) return result;
  if (low >= high) fail("Need minval < maxval, but got ", low, " and ", high, ".");
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const uint64_t uneven = -range % range;  // 2^64 mod range: these draws would favour low numbers.
  dispatch_index(dtype, [&]<class T>() {
    T* out = result.mutable_data<T>();
    device.parallel_for(result.size(), 8, [=](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        Draws draws(key, i);
        uint64_t bits = draws.next();
        while (bits < uneven) bits = draws.next();
        out[i] = static_cast<T>(static_cast<uint64_t>(low) + bits % range);
      }
    });
  });
  return result;
}

}  // namespace runnel::kernels
