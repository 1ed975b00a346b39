// One key's features in a batch of examples, as tensors.
#pragma once

#include <string>
#include <vector>

#include "runnel/core/data.h"
#include "runnel/core/device.h"
#include "runnel/io/proto/example.pb.h"

namespace runnel::internal {

/// Results have an axis for the examples unless there is a single one, and then, for a
/// SequenceExample's list, one for its steps.
class ExampleColumn {
 public:
  ExampleColumn(const Device& device, std::string key, DType dtype, bool is_batch, bool is_list)
      : device_(device),
        key_(std::move(key)),
        dtype_(dtype),
        is_batch_(is_batch),
        is_list_(is_list) {}

  /// Starts the next example, to which `add` adds: once, or for a list once for each step. Null
  /// stands for a missing feature. The features must outlive this.
  void start_example() { steps_.push_back(0); }
  void add(const proto::Feature* feature);

  Tensor values() const;
  SparseTensor sparse() const;
  /// Where the values of each feature start, and the steps of each example.
  Tensor value_splits(DType dtype) const { return splits_of(counts_, dtype); }
  Tensor step_splits(DType dtype) const { return splits_of(steps_, dtype); }
  Tensor step_counts() const { return Tensor(steps_, is_batch_ ? Shape{examples()} : Shape()); }

  /// Each feature has `shape`, or if it is missing is `fallback`, unless that is empty. If the
  /// shape's first size is unknown, that varies, and the one element of `fallback` pads it. Lists
  /// are padded with zeros.
  Tensor dense(const Shape& shape, const Tensor& fallback) const;

 private:
  int64_t examples() const { return std::ssize(steps_); }
  Shape leading_shape() const;
  Tensor splits_of(const std::vector<int64_t>& counts, DType dtype) const;
  template <class... Pieces>
  [[noreturn]] void refuse(int64_t example, const Pieces&... pieces) const;

  const Device& device_;
  std::string key_;
  DType dtype_;
  bool is_batch_, is_list_;
  std::vector<int64_t> steps_;  // For each example.
  // For each step.
  std::vector<const proto::Feature*> features_;
  std::vector<int64_t> counts_;
};

}  // namespace runnel::internal
