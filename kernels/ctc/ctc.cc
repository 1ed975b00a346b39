// What the CTC kernels share, and the greedy decoder.
#include "runnel/kernels/ctc/ctc.h"

#include <limits>

#include "runnel/core/elements.h"
#include "runnel/kernels/pacer.h"

namespace runnel::kernels {

Shape ctc_logits_shape(const Shape& logits, const Shape& lengths) {
  Shape shape = logits.with_rank(3, "the logits (frames, batch, classes)");
  const int64_t batch = lengths.with_rank(1, "sequence_length")[0];
  if (shape[1] == unknown) shape[1] = batch;
  if (batch != unknown && batch != shape[1]) {
    fail("sequence_length has ", batch, " entries, but the logits of shape ", logits,
         " have a batch of ", shape[1], ". Their axes are frames, batch and classes.");
  }
  return shape;
}

void check_ctc_inputs(const Tensor& logits, const Tensor& lengths, absl::StatusCode code) {
  require_float(logits.dtype());
  require_index(lengths.dtype());
  ctc_logits_shape(logits.shape(), Shape::of_rank(lengths.rank()));
  if (logits.size() == 0) {
    fail("The logits must not be empty, but their shape is ", logits.shape(), ".");
  }
  if (std::max(logits.dim(0), logits.dim(2)) > std::numeric_limits<int32_t>::max() / 4) {
    fail("The logits of shape ", logits.shape(), " have too many frames or classes.");
  }
  if (lengths.size() != logits.dim(1)) {
    fail_with(code, "sequence_length has ", lengths.size(), " entries, but the logits of shape ",
              logits.shape(), " have a batch of ", logits.dim(1), ".");
  }
  for (int64_t item = 0; item < lengths.size(); ++item) {
    if (index_at(lengths, item) > logits.dim(0)) {
      fail_with(code, "sequence_length[", item, "] is ", index_at(lengths, item),
                ", but the logits have only ", logits.dim(0), " frames.");
    }
  }
}

void check_blank(int64_t blank, int64_t classes) {
  if (classes != unknown && (blank < -classes || blank >= classes)) {
    fail("blank_index is ", blank, ", but there are ", classes, " classes.");
  }
}

CtcPaths ctc_greedy_search(const Device& device, const Tensor& logits, const Tensor& lengths,
                           int64_t blank, bool merge_repeated) {
  check_ctc_inputs(logits, lengths, absl::StatusCode::kFailedPrecondition);
  const int64_t frames = logits.dim(0);
  const int64_t batch = logits.dim(1);
  const int64_t classes = logits.dim(2);
  check_blank(blank, classes);
  if (blank < 0) blank += classes;

  CtcPaths paths = {device.allocate(int32, {batch, 1, frames}), device.allocate(int32, {batch, 1}),
                    device.allocate(logits.dtype(), {batch, 1})};
  const auto decode = [&]<class T>(const T* frame, int64_t item) {
    int32_t* const labels = paths.labels.mutable_data<int32_t>() + item * frames;
    int32_t count = 0;
    int64_t previous = blank;
    double score = 0;
    Pacer pacer(device);
    for (int64_t t = 0; t < index_at(lengths, item); ++t, pacer.advance(classes)) {
      const T* const row = frame + t * batch * classes;
      const int64_t best = std::max_element(row, row + classes) - row;
      if (best != blank && !(merge_repeated && best == previous)) labels[count++] = best;
      score -= row[best];
      previous = best;
    }
    paths.counts.mutable_data<int32_t>()[item] = count;
    paths.scores.mutable_data<T>()[item] = static_cast<T>(score);
  };
  device.parallel_for(batch, frames * classes, [&](int64_t first, int64_t last) {
    for (int64_t item = first; item < last; ++item) {
      dispatch_float(logits.dtype(),
                     [&]<class T>() { decode(logits.data<T>() + item * classes, item); });
    }
  });
  return paths;
}

SparseLabels sparse_labels(const Device& device, const CtcPaths& paths, int64_t path) {
  const int64_t batch = paths.labels.dim(0);
  const int64_t path_count = paths.labels.dim(1);
  const int32_t* const counts = paths.counts.data<int32_t>();
  int64_t total = 0;
  int64_t longest = 0;
  for (int64_t item = 0; item < batch; ++item) {
    total += counts[item * path_count + path];
    longest = std::max<int64_t>(longest, counts[item * path_count + path]);
  }

  SparseLabels result = {device.allocate(int64, {total, 2}), device.allocate(int64, {total}),
                         device.allocate(int64, {2})};
  auto* indices = result.indices.mutable_data<int64_t>();
  auto* values = result.values.mutable_data<int64_t>();
  for (int64_t item = 0; item < batch; ++item) {
    const int64_t row = item * path_count + path;
    const int32_t* const labels = paths.labels.data<int32_t>() + row * paths.labels.dim(2);
    for (int64_t position = 0; position < counts[row]; ++position) {
      *indices++ = item;
      *indices++ = position;
      *values++ = labels[position];
    }
  }
  result.dense_shape.mutable_data<int64_t>()[0] = batch;
  result.dense_shape.mutable_data<int64_t>()[1] = longest;
  return result;
}

}  // namespace runnel::kernels
