#include "runnel/kernels/dense/softmax.h"

#include <cmath>
#include <limits>

#include "runnel/core/elements.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/kernels/simd/transcendental.h"

namespace runnel::kernels {
namespace {

void exponentiate(float* numbers, int64_t count) {
  auto* bytes = reinterpret_cast<std::byte*>(numbers);
  exp_row(&bytes, bytes, count);
}

void exponentiate(double* numbers, int64_t count) {
  for (int64_t i = 0; i < count; ++i) numbers[i] = std::exp(numbers[i]);
}

template <class T>
struct Row {
  int64_t index;
  int64_t width;
  const T* logits;
  T* out;  // Holds exp(logits - largest).
  T largest;
  T sum;  // Of `out`.

  void normalise() const {
    const T scale = 1 / sum;
    for (int64_t c = 0; c < width; ++c) out[c] *= scale;
  }
};

// Calls `finish` on each row, to turn its `out` into that row of the result.
template <class T>
Tensor map_rows(const Device& device, const Tensor& logits,
                absl::FunctionRef<void(const Row<T>&)> finish) {
  Tensor result = device.allocate(logits.dtype(), logits.shape());
  if (result.size() == 0) return result;
  const int64_t width = logits.dim(-1);
  // Short rows are exponentiated together, to fill the SIMD registers.
  constexpr int64_t kMostRows = 32;
  const int64_t rows_together = std::clamp<int64_t>(2048 / width, 1, kMostRows);
  device.parallel_for(logits.size() / width, 4 * width, [&](int64_t first, int64_t last) {
    for (int64_t start = first; start < last; start += rows_together) {
      const int64_t count = std::min(rows_together, last - start);
      const T* in = logits.data<T>() + start * width;
      T* out = result.mutable_data<T>() + start * width;
      std::array<T, kMostRows> largest;
      for (int64_t r = 0; r < count; ++r) {
        const T top = fold(in + r * width, width, -std::numeric_limits<T>::infinity(), kLarger);
        for (int64_t i = r * width; i < (r + 1) * width; ++i) out[i] = in[i] - top;
        largest[r] = top;
      }
      exponentiate(out, count * width);
      for (int64_t r = 0; r < count; ++r) {
        finish({start + r, width, in + r * width, out + r * width, largest[r],
                fold(out + r * width, width, T{0}, kPlus)});
      }
    }
  });
  return result;
}

}  // namespace

Tensor softmax(const Device& device, const Tensor& logits) {
  return dispatch_float(logits.dtype(), [&]<class T>() {
    return map_rows<T>(device, logits, [](const Row<T>& row) { row.normalise(); });
  });
}

Tensor log_softmax(const Device& device, const Tensor& logits) {
  return dispatch_float(logits.dtype(), [&]<class T>() {
    return map_rows<T>(device, logits, [](Row<T> row) {
      const T log_sum = std::log(row.sum);
      for (int64_t c = 0; c < row.width; ++c) row.out[c] = (row.logits[c] - row.largest) - log_sum;
    });
  });
}

CrossEntropy cross_entropy(const Device& device, const Tensor& logits, const Tensor& labels) {
  Tensor loss = device.zeros(logits.dtype(), {logits.dim(0)});
  Tensor backprop = dispatch_float(logits.dtype(), [&]<class T>() {
    return map_rows<T>(device, logits, [&](Row<T> row) {
      const T* wanted = labels.data<T>() + row.index * row.width;
      const T log_sum = std::log(row.sum);
      const T scale = 1 / row.sum;
      double total = 0;
      for (int64_t c = 0; c < row.width; ++c) {
        total += wanted[c] * (log_sum - (row.logits[c] - row.largest));
        row.out[c] = row.out[c] * scale - wanted[c];
      }
      loss.mutable_data<T>()[row.index] = static_cast<T>(total);
    });
  });
  return {std::move(loss), std::move(backprop)};
}

CrossEntropy sparse_cross_entropy(const Device& device, const Tensor& logits,
                                  const Tensor& labels) {
  for (int64_t i = 0; i < labels.size(); ++i) {
    if (const int64_t label = index_at(labels, i); label < 0 || label >= logits.dim(1)) {
      fail("labels[", i, "] = ", label, " is not in [0, ", logits.dim(1), ").");
    }
  }
  Tensor loss = device.allocate(logits.dtype(), {logits.dim(0)});
  Tensor backprop = dispatch_float(logits.dtype(), [&]<class T>() {
    return map_rows<T>(device, logits, [&](const Row<T>& row) {
      const int64_t label = index_at(labels, row.index);
      loss.mutable_data<T>()[row.index] = std::log(row.sum) - (row.logits[label] - row.largest);
      row.normalise();
      row.out[label] -= 1;
    });
  });
  return {std::move(loss), std::move(backprop)};
}

}  // namespace runnel::kernels
