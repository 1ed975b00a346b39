#include "runnel/kernels/dense/softmax.h"

#include "runnel/core/elements.h"
#include "runnel/kernels/dense/row_reductions.h"

namespace runnel::kernels {
namespace {

// Calls `work(in, out, first, last)` on ranges of rows, with the start of the logits and the
// result.
template <class T>
Tensor map_rows(const Device& device, Tensor logits,
                absl::FunctionRef<void(const T*, T*, int64_t, int64_t)> work) {
  if (logits.size() == 0) return logits;
  const bool in_place = logits.is_sole_owner();
  Tensor result = in_place ? std::move(logits) : device.allocate(logits.dtype(), logits.shape());
  T* const out = result.mutable_data<T>();
  const T* const in = in_place ? out : logits.data<T>();  // NOLINT(bugprone-use-after-move)
  const int64_t width = result.dim(-1);
  device.parallel_for(result.size() / width, 2 * width + 32,
                      [&](int64_t first, int64_t last) { work(in, out, first, last); });
  return result;
}

template <class T>
Tensor apply_to_rows(const Device& device, Tensor logits,
                     typename RowReductions<T>::OnRows function) {
  const int64_t width = logits.dim(-1);
  return map_rows<T>(device, std::move(logits),
                     [&](const T* in, T* out, int64_t first, int64_t last) {
                       function(in + first * width, out + first * width, last - first, width);
                     });
}

// `loss_of(row, logits, backprop)` does the work of one row.
template <class T, class Loss>
CrossEntropy map_examples(const Device& device, Tensor logits, Loss loss_of) {
  const int64_t width = logits.dim(1);
  Tensor loss = device.zeros(logits.dtype(), {logits.dim(0)});
  Tensor backprop =
      map_rows<T>(device, std::move(logits), [&](const T* in, T* out, int64_t first, int64_t last) {
        for (int64_t row = first; row < last; ++row) {
          loss.mutable_data<T>()[row] = loss_of(row, in + row * width, out + row * width);
        }
      });
  return {std::move(loss), std::move(backprop)};
}

}  // namespace

Tensor softmax(const Device& device, Tensor logits) {
  return dispatch_float(logits.dtype(), [&]<class T>() {
    return apply_to_rows<T>(device, std::move(logits), row_reductions<T>().softmax);
  });
}

Tensor log_softmax(const Device& device, Tensor logits) {
  return dispatch_float(logits.dtype(), [&]<class T>() {
    return apply_to_rows<T>(device, std::move(logits), row_reductions<T>().log_softmax);
  });
}

CrossEntropy cross_entropy(const Device& device, Tensor logits, const Tensor& labels) {
  const int64_t width = logits.dim(1);
  return dispatch_float(logits.dtype(), [&]<class T>() {
    const auto loss_of = row_reductions<T>().cross_entropy;
    return map_examples<T>(device, std::move(logits), [&](int64_t row, const T* in, T* out) {
      return loss_of(in, labels.data<T>() + row * width, out, width);
    });
  });
}

CrossEntropy sparse_cross_entropy(const Device& device, Tensor logits, const Tensor& labels) {
  const int64_t width = logits.dim(1);
  for (int64_t i = 0; i < labels.size(); ++i) {
    if (const int64_t label = index_at(labels, i); label < 0 || label >= width) {
      fail("labels[", i, "] = ", label, " is not in [0, ", width, ").");
    }
  }
  return dispatch_float(logits.dtype(), [&]<class T>() {
    const auto loss_of = row_reductions<T>().sparse_cross_entropy;
    return map_examples<T>(device, std::move(logits), [&](int64_t row, const T* in, T* out) {
      return loss_of(in, index_at(labels, row), out, width);
    });
  });
}

}  // namespace runnel::kernels
