// kernels/CMakeLists.txt gives this source Eigen, under a private namespace.
#include "runnel/kernels/dense/fourier.h"

#include <unsupported/Eigen/FFT>

#include "runnel/core/dispatch.h"

namespace runnel::kernels {
namespace {

// A prime factor p of the length costs p operations for each element, in one call that cannot be
// interrupted.
constexpr int64_t kMostOperations = int64_t{1} << 28;

int64_t cost_of_row(int64_t length) {
  int64_t cost = 0;
  int64_t rest = length;
  for (int64_t factor = 2; rest > 1 && length <= kMostOperations; ++factor) {
    if (factor * factor > rest) factor = rest;
    for (; rest % factor == 0; rest /= factor) cost += factor * length;
  }
  if (length > kMostOperations || cost > kMostOperations) {
    fail_with(absl::StatusCode::kResourceExhausted, "A Fourier transform of length ", length,
              " takes over ", kMostOperations, " operations. Pad it to a power of 2.");
  }
  return cost;
}

// A plan holds scratch memory, so each thread has its own. It keeps that of its last length.
template <class T>
Eigen::FFT<T>& plan_for(int64_t length) {
  thread_local Eigen::FFT<T> plan;
  thread_local int64_t planned = 0;
  if (std::exchange(planned, length) != length) plan.impl().clear();
  plan.SetFlag(Eigen::FFT<T>::HalfSpectrum);
  return plan;
}

Shape with_last_size(Shape shape, int64_t size) {
  shape[shape.rank() - 1] = size;
  return shape;
}

}  // namespace

std::pair<Tensor, Tensor> real_fourier(const Device& device, const Tensor& signals) {
  const int64_t length = signals.dim(-1), bins = length / 2 + 1, cost = cost_of_row(length);
  const Shape shape = with_last_size(signals.shape(), bins);
  if (length == 1) return {signals, device.zeros(signals.dtype(), shape)};
  Tensor real = device.allocate(signals.dtype(), shape);
  Tensor imaginary = device.allocate(signals.dtype(), shape);
  dispatch_float(signals.dtype(), [&]<class T>() {
    device.parallel_for(signals.size() / length, cost, [&](int64_t first, int64_t last) {
      std::vector<std::complex<T>> spectrum(length);
      for (int64_t row = first; row < last; ++row) {
        plan_for<T>(length).fwd(spectrum.data(), signals.data<T>() + row * length, length);
        for (int64_t k = 0; k < bins; ++k) {
          real.mutable_data<T>()[row * bins + k] = spectrum[k].real();
          imaginary.mutable_data<T>()[row * bins + k] = spectrum[k].imag();
        }
      }
    });
  });
  return {real, imaginary};
}

Tensor inverse_real_fourier(const Device& device, const Tensor& real, const Tensor& imaginary,
                            int64_t length) {
  if (length == 1) return real;
  const int64_t bins = length / 2 + 1, cost = cost_of_row(length);
  Tensor signals = device.allocate(real.dtype(), with_last_size(real.shape(), length));
  dispatch_float(real.dtype(), [&]<class T>() {
    device.parallel_for(signals.size() / length, cost, [&](int64_t first, int64_t last) {
      std::vector<std::complex<T>> spectrum(bins);
      for (int64_t row = first; row < last; ++row) {
        for (int64_t k = 0; k < bins; ++k) {
          const bool is_real = k == 0 || 2 * k == length;
          spectrum[k] = {real.data<T>()[row * bins + k],
                         is_real ? 0 : imaginary.data<T>()[row * bins + k]};
        }
        plan_for<T>(length).inv(signals.mutable_data<T>() + row * length, spectrum.data(), length);
      }
    });
  });
  return signals;
}

}  // namespace runnel::kernels
