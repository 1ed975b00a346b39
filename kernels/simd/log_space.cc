#include "runnel/kernels/simd/log_space.h"

#include "runnel/kernels/simd/registers.h"

namespace runnel::kernels {
namespace {

// exp(x) for x <= 0. It is 0 for NaN, which is the difference of two logarithms of 0.
template <class T>
Vector<T> exp_or_zero(Vector<T> x) {
  return x > kLeastExponent<T> ? exp_in_range<T>(x) : Vector<T>{};
}

template <class T>
Vector<T> log_add(Vector<T> a, Vector<T> b) {
  const Vector<T> top = kMax(a, b);
  return top + Eigen::internal::plog<Packet<T>>(1 + exp_or_zero<T>(kMin(a, b) - top));
}

template <class T>
Vector<T> log_add(Vector<T> a, Vector<T> b, Vector<T> c) {
  const Vector<T> higher = kMax(a, b);
  const Vector<T> top = kMax(higher, c);
  return top + Eigen::internal::plog<Packet<T>>(1 + exp_or_zero<T>(kMin(a, b) - top) +
                                                exp_or_zero<T>(kMin(higher, c) - top));
}

template <class T>
[[gnu::flatten]] Normalizer<T> softmax(const T* x, T* out, int64_t count) {
  T top;
  const double sum = write_softmax(x, out, count, top);
  return {top, sum};
}

template <class T>
[[gnu::flatten]] void add(const T* a, const T* b, T* out, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes<T>)
    write(out + i, log_add<T>(read(a + i), read(b + i)));
}

template <class T>
void count_greater(const T* values, int32_t count, int32_t* out) {
  for (int32_t first = 0; first < count; first += kLanes<T>) {
    const Vector<T> own = read(values + first);
    decltype(own < own) sums = {};
    for (int32_t i = 0; i < count; ++i) sums -= own < values[i];  // True is -1.
    write(out + first, __builtin_convertvector(sums, Vector<int32_t, kLanes<T>>));
  }
}

template <class T>
[[gnu::flatten]] T rescale(T* row, int64_t states) {
  const T top = fold_row(row, states, kLogZero<T>, kMax);
  if (top == kLogZero<T>) return top;
  for (int64_t s = 0; s < states; s += kLanes<T>) write(row + s, read(row + s) - top);
  return top;
}

template <class T>
[[gnu::flatten]] T forward(const Transitions<T>& moves, const T* before, const T* emissions,
                           T* alpha) {
  const auto [stay, skip, states] = moves;
  for (int64_t s = 0; s < states; s += kLanes<T>) {
    const Vector<T> arriving = log_add<T>(read(before + s) + read(stay + s), read(before + s - 1),
                                          read(before + s - 2) + read(skip + s));
    write(alpha + s, arriving + read(emissions + s));
  }
  return rescale(alpha, states);
}

template <class T>
[[gnu::flatten]] void backward(const Transitions<T>& moves, T* alpha, T* emissions, T* beta) {
  const auto [stay, skip, states] = moves;
  T* const after = emissions;  // These gain the frames that follow.
  for (int64_t s = 0; s < states; s += kLanes<T>) {
    write(alpha + s, read(alpha + s) + read(beta + s));
    write(after + s, read(after + s) + read(beta + s));
  }
  softmax(alpha, alpha, states);
  for (int64_t s = 0; s < states; s += kLanes<T>) {
    write(beta + s, log_add<T>(read(after + s) + read(stay + s), read(after + s + 1),
                               read(after + s + 2) + read(skip + s + 2)));
  }
  rescale(beta, states);
}

template <class T>
LogSpace<T> table() {
  return {.lanes = kLanes<T>,
          .softmax = softmax<T>,
          .add = add<T>,
          .count_greater = count_greater<T>,
          .rescale = rescale<T>,
          .forward = forward<T>,
          .backward = backward<T>};
}

}  // namespace

template <>
LogSpace<float> kernels_at<kLevel>() {
  return table<float>();
}

template <>
LogSpace<double> kernels_at<kLevel>() {
  return table<double>();
}

}  // namespace runnel::kernels
