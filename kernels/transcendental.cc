#include "runnel/kernels/transcendental.h"

#include "runnel/kernels/eigen.h"

namespace runnel::kernels {
namespace {

using Floats = Lanes<float>;

template <class Function>
void map_floats(const std::byte* const* operands, std::byte* result, int64_t count,
                Function function) {
  map_lanes(reinterpret_cast<const float*>(operands[0]), reinterpret_cast<float*>(result), count,
            function);
}

Floats exponential(const Floats& x) {
#if defined(__AVX512F__)
  // Eigen 3.4's version for AVX-512 overflows from 88.38 on, and its generic one rightly at 88.72.
  Floats result;
  _mm512_storeu_ps(result.data(), Eigen::internal::pexp_float(_mm512_loadu_ps(x.data())));
  return result;
#else
  return x.exp();
#endif
}

}  // namespace

// Eigen 3.4 clamps the argument, so the smallest results are denormal, which a run flushes to 0.
void exp_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return exponential(x); });
}

void log_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return x.log(); });
}

void tanh_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return x.tanh(); });
}

// Eigen's own logistic function loses all relative precision below -9.
void sigmoid_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count,
             [](const Floats& x) -> Floats { return 1.0F / (1.0F + (-x).exp()); });
}

}  // namespace runnel::kernels
