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

}  // namespace

// Eigen 3.4 clamps the argument, so the smallest results are denormal, which a run flushes to 0.
void exp_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return x.exp(); });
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
