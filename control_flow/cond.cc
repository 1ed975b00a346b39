#include "runnel/control_flow/cond.h"

#include <array>

#include "runnel/control_flow/passing.h"
#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/ops/support/add_op.h"

namespace runnel::internal {
namespace {

constexpr const char* kName = "cond";

// Makes the two branches' results agree, and adds them to their blocks. Returns one for its form.
Value add_results(GraphState& state, const std::array<Block*, 2>& blocks, const Operands& results,
                  size_t index) {
  const bool has_literal = Access::is_literal(results[0]) || Access::is_literal(results[1]);
  const Operands typed = has_literal ? results.matched() : results;
  std::array<Value, 2> values;
  for (const int i : {0, 1}) {
    const BlockScope inside(state, blocks[i]);
    values[i] = passed_value(state.graph, kName, typed[i]);
  }
  const int model = values[0].is_slices() && values[1].is_dense() ? 1 : 0;
  {
    const BlockScope inside(state, blocks[1 - model]);
    values[1 - model] = conform(values[1 - model], values[model], kName,
                                to_string("The two branches' results number ", index));
  }
  for (const int i : {0, 1}) {
    const std::vector<Output>& parts = values[i].parts();
    if (values[i].kind() != Value::Kind::operation) {
      blocks[i]->results.insert(blocks[i]->results.end(), parts.begin(), parts.end());
    } else if (parts[0].node->block == blocks[i]) {
      blocks[i]->targets.push_back(parts[0].node);
    } else {
      fail(values[i], " was built outside the branch that returns it, so it would run either way. ",
           "Build it inside the branch.");
    }
  }
  return values[model];
}

std::vector<Value> build(const Value& predicate, const std::array<BranchBuilder, 2>& branches) {
  GraphState& state = Access::state(predicate.graph());
  const NameScope scope(predicate.graph(), kName);
  const std::array blocks = {state.add_block(), state.add_block()};
  std::array<std::vector<Operand>, 2> returned;
  for (const int i : {0, 1}) {
    const BlockScope inside(state, blocks[i]);
    returned[i] = branches[i]();
    target_all_writes(*blocks[i]);
  }
  if (returned[0].size() != returned[1].size()) {
    fail("The branches must return as many values, but return ", returned[0].size(), " and ",
         returned[1].size(), ".");
  }
  std::vector<Value> results;
  results.reserve(returned[0].size());
  for (size_t i = 0; i < returned[0].size(); ++i) {
    results.push_back(add_results(state, blocks, {returned[0][i], returned[1][i]}, i));
  }
  Node& node = *add_if(state, predicate.output(), blocks[0], blocks[1], "If");
  int output = 0;
  for (Value& result : results) result = take_outputs(node, output, result);
  return results;
}

}  // namespace

std::vector<Value> build_cond(const Operand& predicate, const BranchBuilder& if_true,
                              const BranchBuilder& if_false, SourceLine line) {
  return blaming(kName, line, [&] {
    const Value condition = dense_input(kName, predicate);
    Access::state(condition.graph()).set_line(line);
    require_predicate(condition, kName);
    return build(condition, {if_true, if_false});
  });
}

}  // namespace runnel::internal
