#include "runnel/io/ops/example_columns.h"

#include <algorithm>
#include <numeric>

#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/platform/printable.h"

namespace runnel::internal {
namespace {

int64_t largest(const std::vector<int64_t>& counts) {
  return counts.empty() ? 0 : *std::max_element(counts.begin(), counts.end());
}

}  // namespace

template <class... Pieces>
void ExampleColumn::refuse(int64_t example, const Pieces&... pieces) const {
  fail("Feature: ", printable(key_, 60), " (data type: ", dtype_, ") ", pieces..., " in example ",
       example, ".");
}

void ExampleColumn::add(const proto::Feature* feature) {
  if (feature != nullptr && feature->kind_case() == proto::Feature::KIND_NOT_SET) feature = nullptr;
  ++steps_.back();
  features_.push_back(feature);
  if (feature == nullptr) return counts_.push_back(0);
  const DType given = feature->has_bytes_list()   ? string
                      : feature->has_float_list() ? float32
                                                  : int64;
  if (given != dtype_) refuse(examples() - 1, "is ", given);
  counts_.push_back(feature->bytes_list().value_size() + feature->float_list().value_size() +
                    feature->int64_list().value_size());
}

Tensor ExampleColumn::values() const {
  Tensor all = device_.allocate(dtype_, {std::reduce(counts_.begin(), counts_.end())});
  int64_t next = 0;
  const auto append = [&]<class List>(const List& list) {
    std::copy(list.begin(), list.end(), all.mutable_data<typename List::value_type>() + next);
    next += list.size();
  };
  for (const proto::Feature* feature : features_) {
    if (feature == nullptr) continue;
    if (dtype_ == string) append(feature->bytes_list().value());
    if (dtype_ == float32) append(feature->float_list().value());
    if (dtype_ == int64) append(feature->int64_list().value());
  }
  return all;
}

Shape ExampleColumn::leading_shape() const {
  return (is_batch_ ? Shape{examples()} : Shape()) + (is_list_ ? Shape{largest(steps_)} : Shape());
}

SparseTensor ExampleColumn::sparse() const {
  const Shape shape = leading_shape() + Shape{largest(counts_)};
  Tensor all = values();
  Tensor indices = device_.allocate(int64, {all.size(), shape.rank()});
  auto* index = indices.mutable_data<int64_t>();
  auto count = counts_.begin();
  for (int64_t example = 0; example < examples(); ++example) {
    for (int64_t step = 0; step < steps_[example]; ++step, ++count) {
      for (int64_t i = 0; i < *count; ++i) {
        if (is_batch_) *index++ = example;
        if (is_list_) *index++ = step;
        *index++ = i;
      }
    }
  }
  return {indices, std::move(all), std::vector(shape.begin(), shape.end())};
}

Tensor ExampleColumn::splits_of(const std::vector<int64_t>& counts, DType dtype) const {
  Tensor splits = device_.zeros(dtype, {std::ssize(counts) + 1});
  dispatch_index(dtype, [&]<class T>() {
    std::partial_sum(counts.begin(), counts.end(), splits.mutable_data<T>() + 1);
  });
  return splits;
}

Tensor ExampleColumn::dense(const Shape& shape, const Tensor& fallback) const {
  const bool varies = !shape.is_known();
  const int64_t unit = (varies ? shape.slice(1) : shape).num_elements();
  if (varies ? fallback.size() != 1 : fallback.size() != 0 && fallback.size() != unit) {
    fail("The default of ", printable(key_, 60), " has the shape ", fallback.shape(),
         ", which does not suit ", shape, ".");
  }
  const Shape each =
      varies ? Shape{largest(counts_) / std::max<int64_t>(unit, 1)} + shape.slice(1) : shape;
  const Shape whole = leading_shape() + each;
  const int64_t width = each.num_elements(), most_steps = largest(steps_);
  Access::require_room_for_text(
      device_, text_bytes(fallback) * (varies ? whole.num_elements() : examples()));
  Tensor result = varies ? device_.copy(kernels::read_strided(device_, fallback, {}, whole))
                         : device_.zeros(dtype_, whole);
  const Tensor all = values();
  int64_t next = 0;
  size_t cell = 0;
  for (int64_t example = 0; example < examples(); ++example) {
    for (int64_t step = 0; step < steps_[example]; ++step, next += counts_[cell++]) {
      const int64_t at = (example * most_steps + step) * width, count = counts_[cell];
      if (features_[cell] == nullptr && !varies && unit > 0) {
        if (fallback.size() == 0) refuse(example, "is required but could not be found");
        copy_elements(fallback, 0, result, at, unit);
      } else if (varies && unit > 0 ? count % unit != 0 : count != unit) {
        refuse(example, "has ", count, " values for the shape ", shape);
      } else if (count > 0) {
        copy_elements(all, next, result, at, count);
      }
    }
  }
  return result;
}

}  // namespace runnel::internal
