// What the kernels that make strings share.
#pragma once

#include <string>
#include <vector>

#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/op.h"
#include "runnel/kernels/pacer.h"

namespace runnel::internal {

inline void require_strings(const Node& node, int count = 1) {
  for (int i = 0; i < count; ++i) require_same(node.input(i).dtype, string);
}

/// Collects a kernel's strings, within the run's limits on memory and time.
class Texts {
 public:
  explicit Texts(const Device& device) : device_(device), pacer_(device) {}

  /// Call this before making a string that may be far longer than the inputs.
  void expect(double bytes) const { Access::require_room_for_text(device_, bytes_ + bytes); }

  void add(std::string text) {
    bytes_ += static_cast<double>(text.size() + kBytesOfAString);
    if (bytes_ > checked_bytes_ + kBytesBetweenChecks) {
      expect(0);
      checked_bytes_ = bytes_;
    }
    pacer_.advance(1 + std::ssize(text));
    texts_.push_back(std::move(text));
  }

  int64_t size() const { return std::ssize(texts_); }

  Tensor take(const Shape& shape) {
    Tensor tensor = device_.allocate(string, shape);
    std::move(texts_.begin(), texts_.end(), tensor.mutable_data<std::string>());
    return tensor;
  }
  Tensor take() { return take({size()}); }

 private:
  static constexpr size_t kBytesOfAString = sizeof(std::string);
  static constexpr double kBytesBetweenChecks = 65536;

  const Device& device_;
  kernels::Pacer pacer_;
  std::vector<std::string> texts_;
  double bytes_ = 0;
  double checked_bytes_ = 0;
};

/// Gives output 0 the function of each string of input 0.
template <class Function>
void map_strings(KernelContext& context, Function function) {
  Texts results(context.device());
  for (const std::string& text : context.input(0).values<std::string>()) {
    results.add(function(text));
  }
  context.output() = results.take(context.input(0).shape());
}

/// The shape rule of an op that gives a `kResult` for each string of input 0.
template <DType kResult>
Types infer_for_each_string(const Node& node) {
  require_strings(node);
  return {{kResult, node.input(0).shape}};
}

/// Makes outputs 0 and 2 the indices and the shape of a sparse matrix with rows of these lengths.
inline void set_rows(KernelContext& context, const std::vector<int64_t>& lengths) {
  int64_t total = 0;
  int64_t longest = 0;
  for (const int64_t length : lengths) total += length, longest = std::max(longest, length);
  context.output(0) = context.device().allocate(int64, {total, 2});
  int64_t* index = context.output(0).mutable_data<int64_t>();
  for (int64_t row = 0; row < std::ssize(lengths); ++row) {
    for (int64_t column = 0; column < lengths[row]; ++column) *index++ = row, *index++ = column;
  }
  context.output(2) = Tensor{static_cast<int64_t>(lengths.size()), longest};
}

}  // namespace runnel::internal
