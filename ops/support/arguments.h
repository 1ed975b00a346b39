// What lets one function be both an op's shape rule and its kernel's check of the inputs.
#pragma once

#include <bitset>
#include <optional>

#include "runnel/core/elements.h"
#include "runnel/core/op.h"

namespace runnel::internal {

/// A list of integers. A kernel knows all of it; a shape rule may know only some entries.
class Integers {
 public:
  Integers(int64_t count, const Tensor& value, const Shape* sizes)
      : count_(count), value_(value), sizes_(sizes) {}

  /// The number of entries, or `unknown`.
  int64_t count() const { return count_; }
  bool is_known() const { return value_.has_value() || count_ == 0; }
  std::optional<int64_t> operator[](int64_t i) const {
    if (value_.has_value()) return index_at(value_, i);
    if (sizes_ != nullptr && i < sizes_->rank() && (*sizes_)[i] != unknown) return (*sizes_)[i];
    return std::nullopt;
  }

 private:
  int64_t count_;
  const Tensor& value_;
  const Shape* sizes_;
};

/// An op's inputs: what a node knows of them, or the tensors that its kernel is given.
class Arguments {
 public:
  Arguments(const Node& node) : node_(&node) {}
  Arguments(const KernelContext& context) : context_(&context) {}

  int count() const { return node_ ? node_->input_count() : context_->input_count(); }
  DType dtype(int i) const { return node_ ? node_->input(i).dtype : context_->input(i).dtype(); }
  const Shape& shape(int i) const {
    return node_ ? node_->input(i).shape : context_->input(i).shape();
  }
  /// The content, which has no value if it is not known.
  const Tensor& value(int i) const { return node_ ? node_->input(i).value : context_->input(i); }

  // These throw, calling the input `what`, unless it is int32 or int64 and has a rank that suits.

  Integers integers(int i, const char* what, int least_rank, int most_rank) const {
    const Shape& listed = shape(i);
    const bool fits = listed.rank() >= least_rank && listed.rank() <= most_rank;
    if (!is_index(dtype(i)) || (listed.has_rank() && !fits)) refuse(i, what, least_rank, most_rank);
    const Shape* sizes = node_ && node_->input(i).sizes ? &*node_->input(i).sizes : nullptr;
    return {listed.rank() == 1 ? listed[0] : listed.num_elements(), value(i), sizes};
  }
  Integers vector(int i, const char* what) const { return integers(i, what, 1, 1); }
  std::optional<int64_t> scalar(int i, const char* what) const {
    return integers(i, what, 0, 0)[0];
  }
  /// The shape that a vector lists. No size may be negative.
  Shape sizes(int i) const;

 private:
  [[noreturn]] void refuse(int i, const char* what, int least_rank, int most_rank) const;

  const Node* node_ = nullptr;
  const KernelContext* context_ = nullptr;
};

/// The axes of input 0 that input 1 lists, if they are known. Throws if one is listed twice.
std::optional<std::bitset<Shape::kMaxRank>> axis_set(Arguments args, const Integers& axes);

/// Throws unless the node has this many inputs.
void require_inputs(const Node& node, int count);

/// The shape rule of an op with `kInputs` inputs, whose result has the dtype of input `kLike`.
template <Shape (*kRule)(Arguments), int kInputs, int kLike = 0>
Types infer_with(const Node& node) {
  require_inputs(node, kInputs);
  return {{node.input(kLike).dtype, kRule(node)}};
}

/// An attribute that must be int32 or int64.
DType index_attr(const Node& node, std::string_view name);
/// An attribute that gives the number of outputs, from `least` up.
int output_count_attr(const Node& node, std::string_view name, int least = 1);

/// The type of an integer scalar or vector whose entries are `sizes`.
Type type_listing(const Shape& sizes, DType dtype, const Shape& shape);

/// For an op that only moves the elements of inputs [first, last): its output types, with what is
/// known of any sizes that those inputs list. So `{dim(x, 0), 3}` is known to end in 3.
Types carry_sizes(const Node& node, Types outputs, int first = 0, int last = 1);

}  // namespace runnel::internal
