#include "runnel/ops/math/bins.h"

#include <algorithm>

#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

Shape bounds_shape(internal::Arguments args) {
  require_same(args.dtype(0), args.dtype(1));
  require_number(args.dtype(0));
  const Shape sorted = args.shape(0).with_rank(2, "the sorted rows");
  return args.shape(1).with_rank(2, "the values").merge({sorted[0], unknown});
}

template <Side kSide, class T, class Index>
void find_bounds(const Device& device, const Tensor& sorted, const Tensor& values, Index* out) {
  const int64_t length = sorted.dim(1), count = values.dim(1);
  if (length > std::numeric_limits<Index>::max()) fail("The rows are too long for int32.");
  device.parallel_for(values.size(), 16, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const T* row = sorted.data<T>() + i / count * length;
      const T value = values.data<T>()[i];
      const T* found = kSide == Side::left ? std::lower_bound(row, row + length, value)
                                           : std::upper_bound(row, row + length, value);
      out[i] = static_cast<Index>(found - row);
    }
  });
}

template <Side kSide>
constexpr OpDef bound_op(std::string_view name) {
  return {
      .name = name,
      .infer = [](const Node& node) -> Types {
        internal::require_inputs(node, 2);
        return {{internal::index_attr(node, "out_type"), bounds_shape(node)}};
      },
      .bind = [](const Node& node, Resources&) -> Kernel {
        return [dtype = node.outputs[0].dtype](KernelContext& c) {
          Tensor bounds = c.device().allocate(dtype, bounds_shape(c));
          dispatch_number(c.input(0).dtype(), [&]<class T>() {
            dispatch_index(dtype, [&]<class Index>() {
              find_bounds<kSide, T>(c.device(), c.input(0), c.input(1),
                                    bounds.mutable_data<Index>());
            });
          });
          c.output() = std::move(bounds);
        };
      },
      .gradient = no_gradient,
  };
}

const OpDef kLowerBound = bound_op<Side::left>("LowerBound");
const OpDef kUpperBound = bound_op<Side::right>("UpperBound");

}  // namespace

Value searchsorted(const Operand& sorted, const Operand& values, Side side) {
  return add_op(side == Side::left ? kLowerBound : kUpperBound, Operands{sorted, values}.matched(),
                {{"out_type", int32}});
}

Value bucketize(const Operand& x, const std::vector<float>& boundaries) {
  const Value values = dense_input("bucketize", x);
  if (!std::is_sorted(boundaries.begin(), boundaries.end())) {
    refuse(values.graph(), "bucketize", "The boundaries must be sorted.");
  }
  const DType dtype = values.dtype() == float64 ? float64 : float32;
  const Value sorted = values.graph().constant(Tensor(boundaries, {1, std::ssize(boundaries)}));
  const Value row = reshape(cast(values, dtype), {1, -1});
  return reshape(searchsorted(cast(sorted, dtype), row, Side::right), shape(values));
}

Value bincount(const Operand& x, const Operand& size) {
  const std::vector<Value> in = dense_inputs("bincount", Operands{x, size}.matched());
  return unsorted_segment_sum(fill(shape(in[0]), 1), where(in[0] < in[1], in[0], -1), in[1]);
}

OpList internal::bin_ops() {
  static constexpr std::array kOps = {&kLowerBound, &kUpperBound};
  return kOps;
}

}  // namespace runnel
