#include "runnel/ops/nn/edit_distance.h"

#include <numeric>

#include "runnel/core/elements.h"
#include "runnel/kernels/dense/grouping.h"
#include "runnel/kernels/sparse/sparse.h"
#include "runnel/ops/sparse/sparse_parts.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using namespace internal;

// The larger size on every axis but the last.
Shape distances_shape(const Shape& hypothesis, const Shape& truth) {
  if (hypothesis.has_rank() && truth.has_rank() && hypothesis.rank() != truth.rank()) {
    fail("The hypothesis and the truth must have one rank, but their shapes are ", hypothesis,
         " and ", truth, ".");
  }
  Shape shape = Shape::of_rank(std::max(hypothesis.rank(), truth.rank()));
  shape.require_rank_at_least(2, "the hypothesis and the truth");
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int64_t a = hypothesis.dim(axis), b = truth.dim(axis);
    if (a != unknown && b != unknown) shape[axis] = std::max(a, b);
  }
  return shape.slice(0, shape.rank() - 1);
}

// The values of each sequence, which lie together.
class Sequences {
 public:
  Sequences(const Device& device, const SparseTensor& x, const Shape& shape)
      : values_(checked(device, x, shape).values()),
        entries_(device, values_.size(), shape.num_elements(),
                 [&](int64_t i) { return kernels::offset_in(shape, kernels::index_of(x, i)); }) {}

  template <class T>
  std::span<const T> get(int64_t sequence) const {
    const std::span<const int64_t> entries = entries_[sequence];
    return {values_.data<T>() + (entries.empty() ? 0 : entries[0]), entries.size()};
  }

 private:
  static const SparseTensor& checked(const Device& device, const SparseTensor& x,
                                     const Shape& shape) {
    kernels::require_in_range(device, x, shape.rank());
    kernels::require_ordered(device, x);
    return x;
  }

  Tensor values_;
  kernels::Grouping entries_;
};

template <class T>
int64_t levenshtein(const Device& device, std::span<const T> a, std::span<const T> b) {
  // costs[j] is the distance from the part of `a` seen so far to the first j items of `b`.
  Tensor row = device.allocate(int64, {std::ssize(b) + 1});
  const std::span<int64_t> costs = row.mutable_values<int64_t>();
  std::iota(costs.begin(), costs.end(), int64_t{0});
  for (const T& item : a) {
    device.stop_if_interrupted();
    int64_t diagonal = costs[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const int64_t substituted = diagonal + (item == b[j] ? 0 : 1);
      diagonal = costs[j + 1];
      costs[j + 1] = std::min(substituted, std::min(diagonal, costs[j]) + 1);
    }
  }
  return costs.back();
}

Tensor distances(const Device& device, const SparseTensor& hypothesis, const SparseTensor& truth,
                 bool normalize) {
  const Shape shape =
      distances_shape(to_shape(hypothesis.dense_shape()), to_shape(truth.dense_shape()));
  const Sequences guessed(device, hypothesis, shape), wanted(device, truth, shape);
  Tensor result = device.allocate(float32, shape);
  const int64_t length =
      std::min<int64_t>(truth.values().size() / std::max<int64_t>(result.size(), 1) + 4, 1 << 16);
  dispatch(truth.values().dtype(), [&]<class T>() {
    device.parallel_for(result.size(), length * length, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const std::span<const T> target = wanted.get<T>(i);
        const auto edits = static_cast<float>(levenshtein(device, guessed.get<T>(i), target));
        result.mutable_data<float>()[i] = normalize && edits > 0 ? edits / target.size() : edits;
      }
    });
  });
  return result;
}

const OpDef kEditDistance = {
    .name = "EditDistance",
    .infer = [](const Node& node) -> Types {
      require_inputs(node, 6);
      const SparseType hypothesis = SparseType::of(node, 0), truth = SparseType::of(node, 3);
      require_same(hypothesis.dtype, truth.dtype);
      return {{float32, distances_shape(hypothesis.shape, truth.shape)}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [normalize = node.attr<bool>("normalize")](KernelContext& c) {
        c.output() = distances(c.device(), sparse_input(c, 0), sparse_input(c, 3), normalize);
      };
    },
    .gradient = no_gradient,
};

}  // namespace

Value edit_distance(const Operand& hypothesis, const Operand& truth, bool normalize) {
  return add_op(kEditDistance, sparse_operands("edit_distance", {hypothesis, truth}),
                {{"normalize", normalize}});
}

OpList internal::edit_distance_ops() {
  static constexpr std::array kOps = {&kEditDistance};
  return kOps;
}

}  // namespace runnel
