// Leaves out large tensors that are made only to be measured, taken apart, multiplied by 1, waited
// for or changed in a few places.
#include <algorithm>

#include "runnel/core/elements.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/fused/arrays.h"
#include "runnel/ops/fused/dilation.h"
#include "runnel/ops/fused/in_place.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/ops/math/matmul_ops.h"
#include "runnel/ops/support/traits.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

const OpDef kSkipped = {.name = "NoOp", .compute = [](KernelContext& /*context*/) {}};

bool reverses_rows(const Node& node) {
  return role_of(node) == Role::reverse && node.input(1).value.size() == 1 &&
         index_at(node.input(1).value, 0) == 0;
}

const Node& maker(const Node& node, int input) { return *node.inputs[input].node; }

// Whether it is this op of an array, at a vector of indices.
bool is_on_many(const Node& node, const OpDef& op) {
  return node.op == &op && node.input(1).shape.rank() == 1;
}

bool are_distinct(Output indices) {
  if (indices.node->op != &kConst) return role_of(*indices.node) == Role::range;
  const Tensor& known = indices.type().value;
  for (int64_t i = 1; i < known.size(); ++i) {
    if (index_at(known, i) <= index_at(known, i - 1)) return false;
  }
  return true;
}

bool is_number(const Type& type, double number) {
  return is_float(type.dtype) && type.value.size() == 1 &&
         dispatch_float(type.dtype, [&]<class T>() { return type.value.scalar<T>() == number; });
}

class CopyEliminator {
 public:
  explicit CopyEliminator(Graph& program)
      : program_(program), rewriter_(program), uses_(count_uses(program)) {}

  bool run() {
    rewriter_.walk([this](Node& node) {
      for (Block* block : node.blocks) has_changed_ |= read_before_updates(*block);
      // Leaving a node out would drop what it waits for.
      const auto waits = [](Output input) { return !input.node->control_inputs.empty(); };
      if (!node.control_inputs.empty() ||
          std::any_of(node.inputs.begin(), node.inputs.end(), waits)) {
        return;
      }
      has_changed_ |= skip_measured(node) || skip_reversal(node) || skip_repeated_row(node) ||
                      skip_repeated_number(node) || skip_joined_slices(node) ||
                      skip_space_to_batch(node);
      has_changed_ |= skip_unused(node);
    });
    return has_changed_;
  }

 private:
  bool skip_measured(Node& node) {
    if (role_of(node) != Role::shape) return false;
    const Node& source = maker(node, 0);
    if (reverses_rows(source)) {
      node.inputs[0] = source.inputs[0];
      return true;
    }
    const Shape row = node.input(0).shape.slice(1);
    if (!is_on_many(source, kArrayGet) || !row.is_known()) return false;
    const DType dtype = node.outputs[0].dtype;
    const Value count = shape(Value(source.inputs[1]), dtype);
    rewriter_.replace(node.output(), concat({count, program_.constant(row, dtype)}, 0).output());
    return true;
  }

  bool skip_space_to_batch(Node& node) {
    const Value dilated = as_dilated_convolution(node);
    if (dilated) rewriter_.replace(node.output(), dilated.output());
    return dilated.has_value();
  }

  // Reverses an array's indices in place of its rows.
  bool skip_reversal(Node& node) {
    if (reverses_rows(node) && is_on_many(maker(node, 0), kArrayGet)) {
      const Node& stack = maker(node, 0);
      std::tie(node.op, node.name, node.line, node.inputs) =
          std::tie(stack.op, stack.name, stack.line, stack.inputs);
    } else if ((is_on_many(node, kArrayAccumulate) ||
                (is_on_many(node, kArrayPut) && are_distinct(node.inputs[1]))) &&
               reverses_rows(maker(node, 2))) {
      node.inputs[2] = maker(node, 2).inputs[0];
    } else {
      return false;
    }
    node.inputs[1] = reverse(Value(node.inputs[1]), {0}).output();
    return true;
  }

  // The gradient of a sum over a loop's steps is the same for each step.
  bool skip_repeated_row(Node& node) {
    if (!is_on_many(node, kArrayAccumulate)) return false;
    const Node& rows = maker(node, 2);
    if (role_of(rows) != Role::broadcast) return false;
    const Shape& row = rows.input(0).shape;
    const bool lacks_axis = row.has_rank() && row.rank() < rows.outputs[0].shape.rank();
    if (!lacks_axis && (row.rank() < 1 || row[0] != 1)) return false;
    node.op = &kAccumulateOneRow;
    node.inputs = {node.inputs[0], node.inputs[1], rows.inputs[0], rows.inputs[1]};
    return true;
  }

  bool skip_repeated_number(Node& node) {
    if (as_elementwise(node) == nullptr || node.input_count() != 2 ||
        !node.input(0).shape.is_known() || node.input(0).shape != node.input(1).shape) {
      return false;
    }
    for (const int side : {0, 1}) {
      const Node& repeated = maker(node, side);
      const bool repeats = role_of(repeated) == Role::broadcast || role_of(repeated) == Role::tile;
      if (!repeats || !repeated.input(0).shape.is_known() ||
          repeated.input(0).shape.num_elements() != 1) {
        continue;
      }
      node.inputs[side] = repeated.inputs[0];
      if (role_of(node) == Role::multiply && is_number(node.input(side), 1)) {
        node.op = &kIdentity;
        node.inputs = {node.inputs[1 - side]};
      }
      return true;
    }
    return false;
  }

  // TensorFlow's optimizers wait for the gradients of all of an op's inputs, wanted or not.
  bool skip_unused(Node& node) {
    const auto is_known = [](Output input) { return input.type().shape.is_known(); };
    const bool cannot_fail = (as_elementwise(node) != nullptr || node.op == &kMatMul) &&
                             is_float(node.outputs[0].dtype) &&
                             std::all_of(node.inputs.begin(), node.inputs.end(), is_known);
    if (!cannot_fail || uses_.contains(node.output())) return false;
    node.op = &kSkipped;
    node.outputs.clear();
    return true;
  }

  // The slices that a loop's steps gave are made dense without being joined first.
  bool skip_joined_slices(Node& node) {
    if (role_of(node) != Role::scatter_add) return false;
    const Node& zeros = maker(node, 0);
    const Node& indices = maker(node, 1);
    const Node& rows = maker(node, 2);
    if (role_of(zeros) != Role::fill || !is_number(zeros.input(1), 0) ||
        zeros.outputs[0].shape.rank() < 1 || role_of(indices) != Role::expand_dims ||
        indices.input(0).shape.rank() != 1 || indices.input(1).as_index() != -1 ||
        rows.op != &kArrayConcat || node.inputs[2].index != 0) {
      return false;
    }
    node.op = &kDensifyPieces;
    node.inputs = {zeros.inputs[0], indices.inputs[0], rows.inputs[0]};
    return true;
  }

  Graph& program_;
  Rewriter rewriter_;
  absl::flat_hash_map<Output, int> uses_;
  bool has_changed_ = false;
};

}  // namespace

bool skip_copies(Graph& program, const Planning& /*planning*/) {
  return CopyEliminator(program).run();
}

}  // namespace runnel::internal
