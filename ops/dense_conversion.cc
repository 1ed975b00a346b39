#include "runnel/ops/dense_conversion.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/slices.h"

namespace runnel::internal {
namespace {

constexpr int64_t kLargeDenseElements = 100'000'000;

std::string describe(const Node& node) { return to_string(node.label(), ", built at ", node.line); }

std::string cause(const Value& slices, std::string_view consumer, SourceLine line) {
  const Node* gather = slices.origin().gather;
  return to_string("\n  The slices are ",
                   gather != nullptr ? "the gradient of " + describe(*gather) : slices.name(),
                   ".\n  They are made dense for ", consumer, ", built at ", line, ".");
}

std::string why_unknown(const Value& slices) {
  if (const Node* left = slices.origin().left) {
    return to_string("\n  Their shape is not constant, as they leave ", describe(*left), ".");
  }
  return to_string("\n  All that is known of their shape is ", slices.shape(), ".");
}

const char* fix(const Value& slices) {
  const Value::Origin& origin = slices.origin();
  if (origin.gather == nullptr) return "\n  Fix: call densify to accept the cost.";
  if (origin.left != nullptr && origin.left->op->name == "While") {
    return "\n  Fix: if the loop reads most rows, unstack them into a TensorArray and read that. "
           "If "
           "it reads few, gather straight from the variable or input and apply the other ops to "
           "the "
           "gathered rows.";
  }
  return "\n  Fix: gather straight from the variable or input, and apply the other ops to the "
         "gathered rows.";
}

}  // namespace

bool has_constant_shape(const Value& slices) {
  return slices.origin().left == nullptr && slices.dense_shape().output().type().value.has_value();
}

Value densify_with_warning(const Value& slices, std::string_view consumer, SourceLine line) {
  const auto warn = [&](Warning::Kind kind, const std::string& size, const std::string& details) {
    const Node* gather = slices.origin().gather;
    slices.graph().state().warnings.report(
        {kind,
         to_string("Converting sparse IndexedSlices to a dense Tensor ", size,
                   ". This may consume a large amount of memory.", cause(slices, consumer, line),
                   details, fix(slices)),
         gather != nullptr ? gather->line : line});
  };
  if (!has_constant_shape(slices)) {
    warn(Warning::Kind::dense_gradient_of_unknown_shape, "of unknown shape", why_unknown(slices));
  } else if (const int64_t count = slices.shape().num_elements(); count >= kLargeDenseElements) {
    warn(Warning::Kind::large_dense_gradient, to_string("with ", count, " elements"), "");
  }
  return densify(slices);
}

}  // namespace runnel::internal
