#include "runnel/ops/support/dense_conversion.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/support/rows.h"

namespace runnel::internal {
namespace {

constexpr int64_t kLargeDenseElements = 100'000'000;

// A loaded graph's nodes have no lines.
std::string built_at(SourceLine line) { return line ? to_string(", built at ", line) : ""; }

std::string describe(const Node& node) { return node.label() + built_at(node.line); }

std::string cause(const Value& slices, std::string_view consumer, SourceLine line) {
  const Node* gather = slices.origin().gather;
  return to_string("\n  The slices are ",
                   gather != nullptr ? "the gradient of " + describe(*gather) : slices.name(),
                   ".\n  They are made dense for ", consumer, built_at(line), ".");
}

std::string fix(const Value& slices) {
  const Value::Origin& origin = slices.origin();
  if (origin.gather == nullptr) return "\n  Fix: call densify to accept the cost.";
  const bool left_loop = origin.left != nullptr && role_of(*origin.left) == Role::loop;
  const Node* consumer = Access::state(slices.graph()).gradient_of;
  return to_string(
      "\n  Fix: ",
      left_loop ? "if the loop reads most rows, unstack them into a TensorArray and read that. "
                  "If it reads few, "
                : "",
      "gather straight from the variable or input, and apply the other ops to the gathered rows.",
      consumer != nullptr && works_by_rows(*consumer)
          ? " Or pass {.keep_sparse = true} to gradients or minimize (--keep-sparse), which "
            "carries the slices through this op."
          : "");
}

}  // namespace

bool has_constant_shape(const Value& slices) {
  return slices.origin().left == nullptr && slices.dense_shape().output().type().value.has_value();
}

std::string why_shape_is_unknown(const Value& slices) {
  if (has_constant_shape(slices)) return "";
  if (const Node* left = slices.origin().left) {
    return to_string("Their shape is not constant, as they leave ", describe(*left), ".");
  }
  return to_string("All that is known of their shape is ", slices.shape(), ".");
}

bool is_worth_a_warning(const Value& slices) {
  return !has_constant_shape(slices) || slices.shape().num_elements() >= kLargeDenseElements;
}

Value densify_with_warning(const Value& slices, std::string_view consumer, SourceLine line) {
  const auto warn = [&](Warning::Kind kind, const std::string& size, const std::string& details) {
    const Node* gather = slices.origin().gather;
    Access::state(slices.graph())
        .warnings.report({kind,
                          to_string("Converting sparse IndexedSlices to a dense Tensor ", size,
                                    ". This may consume a large amount of memory.",
                                    cause(slices, consumer, line), details, fix(slices)),
                          gather != nullptr ? gather->line : line});
  };
  if (!has_constant_shape(slices)) {
    warn(Warning::Kind::dense_gradient_of_unknown_shape, "of unknown shape",
         "\n  " + why_shape_is_unknown(slices));
  } else if (is_worth_a_warning(slices)) {
    warn(Warning::Kind::large_dense_gradient,
         to_string("with ", slices.shape().num_elements(), " elements"), "");
  }
  return densify(slices);
}

}  // namespace runnel::internal
