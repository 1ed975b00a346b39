#include "runnel/ops/support/traits.h"

#include "runnel/core/elements.h"

namespace runnel::internal {

RowInputs row_inputs(const Node& node, int axes) {
  const RowRule rule = traits_of(node).rows;
  if (rule == nullptr || node.outputs.empty()) return {};
  const Type& result = node.outputs[0];
  if (result.shape.rank() < axes || result.array_depth > 0 || result.is_resource) return {};
  return rule(node, axes);
}

RowInputs rows_of_first(const Node& node, int axes) {
  if (node.input(0).shape.rank() < axes) return {};
  return std::vector{0};
}

RowInputs rows_before_last_axis(const Node& node, int axes) {
  return rows_of_first(node, axes + 1);
}

RowInputs rows_before_listed_axes(const Node& node, int axes) {
  if (!spares_first_axes(node.input(1).value, node.input(0).shape.rank(), axes)) return {};
  return rows_of_first(node, axes);
}

RowInputs rows_of_unbroadcast(const Node& node, int axes) {
  return rows_of_first_unbroadcast(node, axes, node.input_count());
}

RowInputs rows_of_first_unbroadcast(const Node& node, int axes, int count) {
  const Shape& result = node.outputs[0].shape;
  std::vector<int> positions;
  for (int i = 0; i < count; ++i) {
    const Shape& shape = node.input(i).shape;
    if (!shape.has_rank()) return {};
    const int missing = result.rank() - shape.rank();
    bool repeats = missing > 0;
    bool varies = false;
    for (int axis = missing; axis < axes; ++axis) {
      if (result[axis] != 1) (shape[axis - missing] == 1 ? repeats : varies) = true;
    }
    if (repeats && varies) return {};
    if (!repeats) positions.push_back(i);
  }
  return positions;
}

bool spares_first_axes(const Tensor& listed, int rank, int axes) {
  if (!listed.has_value()) return false;
  for (int64_t i = 0; i < listed.size(); ++i) {
    const int64_t axis = index_at(listed, i);
    if ((axis < 0 ? axis + rank : axis) < axes) return false;
  }
  return true;
}

}  // namespace runnel::internal
