#include "runnel/runtime/plan.h"

#include <algorithm>
#include <span>

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/core/evaluate.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/runtime/profiling.h"
#include "runnel/runtime/schedule/chain.h"
#include "runnel/runtime/schedule/loop.h"
#include "runnel/runtime/session.h"

namespace runnel::internal {
namespace {

using Input = Access::Input;
using Nodes = std::span<Node* const>;

// Compiles from the last node to the first, so that the first use it meets of a value is the last.
class Compiler {
 public:
  Compiler(Plan& plan, Resources& resources, const Passes& passes)
      : plan_(plan),
        resources_(resources),
        passes_(passes),
        first_slot_(Access::state(*plan.program).nodes.size()) {}

  void compile() {
    const Block& top = *Access::state(*plan_.program).root;
    number_slots(top);
    for (const Output parameter : top.parameters) plan_.feeds.push_back(slot(parameter));
    plan_.fetches.resize(top.results.size());
    for (size_t i = top.results.size(); i-- > 0;) plan_.fetches[i] = use(top.results[i]);
    plan_.steps = compile(top.nodes);
  }

 private:
  void number_slots(const Block& block) {
    for (Node* node : block.nodes) {
      first_slot_[node->id] = static_cast<int>(plan_.first_slots.size());
      const bool is_constant = node->op == &kConst;
      for (const Type& type : node->outputs) {
        plan_.first_slots.push_back(is_constant ? type.value : Tensor());
        needed_later_.push_back(is_constant || type.is_resource);
      }
      for (const Block* inner : node->blocks) number_slots(*inner);
      if (node->blocks.empty()) continue;
      // Passes leave the list of captures out of date.
      node->inputs.resize(own_input_count(*node));
      capture_outer_values(*node);
    }
  }

  int slot(Output value) const { return first_slot_[value.node->id] + value.index; }

  Input use(Output value) {
    const bool is_last = !needed_later_[slot(value)];
    needed_later_[slot(value)] = true;
    return {slot(value), is_last};
  }

  // A scalar holds no memory, so its slot need not be cleared.
  void release(Output value, Slots& releases) const {
    const Type& type = value.type();
    if (type.shape.rank() != 0 || type.dtype == string || type.array_depth > 0) {
      releases.push_back(slot(value));
    }
  }

  void use_then_release(Output value, Slots& releases) {
    if (use(value).is_last_use) release(value, releases);
  }

  void release_unused_outputs(Node& node, Slots& releases) const {
    for (int i = 0; i < node.output_count(); ++i) {
      if (!needed_later_[slot(node.output(i))]) release(node.output(i), releases);
    }
  }

  Steps compile(Nodes nodes) {
    Steps steps;
    for (size_t i = nodes.size(); i-- > 0;) {
      Node& node = *nodes[i];
      const bool is_handle = node.output_count() == 1 && node.outputs[0].is_resource;
      if (node.op == &kConst || node.op == &kParameter || is_handle) continue;
      Step& step = steps.emplace_back(start_step(node));
      const size_t end = i + 1;
      while (i > 0 && nodes[i - 1]->timing == Timing::with_next) --i;
      if (node.op == &kWhile) {
        compile_loops(nodes.subspan(i, end - i), step);
      } else if (node.op == &kIf) {
        compile_if(node, step);
      } else if (end - i > 1) {
        compile_chain(nodes.subspan(i, end - i), step);
      } else {
        compile_kernel(node, step);
      }
    }
    std::reverse(steps.begin(), steps.end());
    return steps;
  }

  Step start_step(const Node& node) const {
    Step step;
    step.node = &node;
    step.first_output = first_slot_[node.id];
    for (int i = 0; !node.blocks.empty() && i < node.input_count(); ++i) {
      step.inputs.push_back({slot(node.inputs[i]), false});
    }
    return step;
  }

  void compile_chain(Nodes members, Step& step) {
    Slots results;
    absl::flat_hash_set<int> inside;
    for (Node* member : members) {
      for (int i = 0; i < member->output_count(); ++i) {
        inside.insert(slot(member->output(i)));
        if (needed_later_[slot(member->output(i))]) results.push_back(slot(member->output(i)));
      }
    }
    step.members.resize(members.size());
    for (size_t i = members.size(); i-- > 0;) {
      Step& member = step.members[i] = start_step(*members[i]);
      compile_kernel(*members[i], member);
      for (const Input input : member.inputs) {
        if (!inside.contains(input.slot)) step.inputs.push_back({input.slot, false});
      }
      for (const int released : member.releases) {
        if (!inside.contains(released)) step.releases.push_back(released);
      }
    }
    step.chain = std::make_shared<ChainRunner>(std::move(results),
                                               profile_entry(resources_, *step.node, members));
  }

  void compile_kernel(Node& node, Step& step) {
    try {
      step.kernel = bind_kernel(node, resources_);
      if (!step.kernel) fail_with(absl::StatusCode::kUnimplemented, "This op has no kernel.");
      step.kernel = profiled(std::move(step.kernel), node, resources_);
    } catch (const Error& error) {
      throw error.at(node.label(), node.line);
    }
    release_unused_outputs(node, step.releases);
    absl::flat_hash_map<Output, int> uses;
    for (const Output input : node.inputs) ++uses[input];
    for (const Output input : node.inputs) {
      const bool is_last = use(input).is_last_use;
      if (is_last) release(input, step.releases);
      // A kernel may take its inputs in any order, so one that it gets twice is never moved.
      step.inputs.push_back({slot(input), is_last && uses[input] == 1});
    }
  }

  std::vector<Transfer> transfer(const std::vector<std::pair<Output, int>>& routes) {
    std::vector<Transfer> transfers(routes.size());
    for (size_t i = routes.size(); i-- > 0;) {
      transfers[i] = {use(routes[i].first), routes[i].second};
    }
    return transfers;
  }

  std::vector<Transfer> compile_saves(const Block& block) {
    std::vector<std::pair<Output, int>> routes;
    routes.reserve(block.saved.size());
    for (const auto& [value, output] : block.saved) {
      routes.emplace_back(value, slot(block.owner->output(output)));
    }
    return transfer(routes);
  }

  void compile_if(Node& node, Step& step) {
    release_unused_outputs(node, step.releases);
    // Values that end here can be moved inside the branch that is taken.
    std::vector<Output> ending;
    for (const Output input : node.inputs) {
      if (use(input).is_last_use) ending.push_back(input);
    }
    for (const Block* block : node.blocks) {
      for (const Output value : ending) needed_later_[slot(value)] = false;
      BranchPlan& branch = step.branches.emplace_back();
      std::vector<std::pair<Output, int>> routes;
      routes.reserve(block->results.size());
      for (int i = 0; i < std::ssize(block->results); ++i) {
        routes.emplace_back(block->results[i], slot(node.output(i)));
      }
      branch.block.results = transfer(routes);
      branch.block.saves = compile_saves(*block);
      branch.block.steps = compile(block->nodes);
      for (const Output value : ending) use_then_release(value, branch.releases);
    }
  }

  void compile_loops(Nodes loops, Step& step) {
    step.loops.resize(loops.size());
    for (size_t k = 0; k < loops.size(); ++k) {
      Node* node = loops[k];
      for (int i = 0; i < variable_count(*node); ++i) {
        step.loops[k].is_output_used.push_back(needed_later_[slot(node->output(i))]);
      }
      release_unused_outputs(*node, step.releases);
      for (int i = variable_count(*node); i < node->input_count(); ++i) {
        use_then_release(node->inputs[i], step.releases);
      }
    }
    for (size_t i = loops.size(); i-- > 0;) compile_loop(*loops[i], step.loops[i]);
  }

  void compile_loop(Node& node, LoopPlan& loop) {
    const Block& head = *node.blocks[0];
    const Block& body = *node.blocks[1];
    std::vector<Node*> hoisted;
    std::vector<Node*> repeated;
    for (Node* inner : body.nodes) {
      (inner->timing == Timing::first_iteration ? hoisted : repeated).push_back(inner);
    }
    const int count = variable_count(node);
    loop.node = &node;
    loop.count = slot(node.output(count));
    loop.condition = slot(head.results[0]);

    for (Node* invariant : hoisted) {
      for (int i = 0; i < invariant->output_count(); ++i) {
        use_then_release(invariant->output(i), loop.releases);
      }
    }
    loop.body.results = compile_next_values(node);
    loop.body.saves = compile_saves(body);
    loop.body.steps = compile(repeated);
    loop.first_iteration = compile(hoisted);

    // The loop may end after the head, so the variables must outlast that, and what it computed
    // for the body is then left over.
    use(head.results[0]);
    for (Node* inner : head.nodes) {
      if (inner->op == &kConst || inner->op == &kParameter) continue;
      for (int i = 0; i < inner->output_count(); ++i) release(inner->output(i), loop.releases);
    }
    std::vector<std::pair<Output, int>> entries;
    for (int i = 0; i < count; ++i) {
      const int variable = use(head.parameters[i]).slot;
      entries.emplace_back(node.inputs[i], variable);
      loop.variables.push_back(variable);
      loop.next.push_back(slot(body.results[i]));
      loop.exits.push_back({{variable, true}, slot(node.output(i))});
    }
    loop.head = compile(head.nodes);
    if (needed_later_[slot(head.parameters[count])]) loop.iteration = slot(head.parameters[count]);
    loop.entries = transfer(entries);
    loop.runner = runner_for(node, repeated);
  }

  // A schedule runs the head of the first iteration a second time, so that must have no effect.
  std::shared_ptr<LoopRunner> runner_for(const Node& loop, const std::vector<Node*>& repeated) {
    std::vector<Node*> members = loop.blocks[0]->nodes;
    const auto has_effect = [](const Node* node) { return node->effect > Effect::reads; };
    if (std::any_of(members.begin(), members.end(), has_effect)) return nullptr;
    members.insert(members.end(), repeated.begin(), repeated.end());
    const auto is_scalar = [](const Type& type) {
      return type.shape.rank() == 0 && type.array_depth == 0;
    };
    const bool has_only_scalars =
        std::all_of(members.begin(), members.end(), [&](const Node* node) {
          return std::all_of(node->outputs.begin(), node->outputs.end(), is_scalar);
        });
    if (!(has_only_scalars ? passes_.scalar_loops : passes_.fuse_elementwise)) return nullptr;
    return std::make_shared<LoopRunner>(
        loop, StepCount(loop, [this](Output value) { return slot(value); }), passes_.split_batches,
        profile_entry(resources_, loop, members));
  }

  std::vector<Transfer> compile_next_values(Node& loop) {
    const std::vector<Output>& variables = loop.blocks[0]->parameters;
    const std::vector<Output>& next = loop.blocks[1]->results;
    std::vector<std::pair<Output, int>> routes;
    std::vector<Transfer> parked;
    // One variable that becomes another is parked in the loop's output, before it is overwritten.
    for (int i = 0; i < std::ssize(next); ++i) {
      if (next[i] == variables[i]) {
        use(next[i]);
      } else if (next[i].node->op == &kParameter && next[i].node->block == loop.blocks[0]) {
        routes.insert(routes.begin(), {next[i], slot(loop.output(i))});
        parked.push_back({{slot(loop.output(i)), true}, slot(variables[i])});
      } else {
        routes.emplace_back(next[i], slot(variables[i]));
      }
    }
    std::vector<Transfer> transfers = transfer(routes);
    transfers.insert(transfers.end(), parked.begin(), parked.end());
    return transfers;
  }

  Plan& plan_;
  Resources& resources_;
  const Passes& passes_;
  std::vector<int> first_slot_;     // By the node's id.
  std::vector<bool> needed_later_;  // By slot.
};

void require_feeds(const Block& top) {
  std::string missing;
  for (const Node* node : top.nodes) {
    if (node->op != &kPlaceholder) continue;
    if (!missing.empty()) missing += '\n';
    missing += to_string(missing_feed(*node), "\n  in ", node->label());
    if (node->line) missing += to_string(", built at ", node->line);
  }
  if (!missing.empty()) fail(missing);
}

}  // namespace

Plan compile(std::unique_ptr<Graph> program, Resources& resources, const Passes& passes) {
  require_feeds(*Access::state(*program).root);
  Plan plan;
  plan.program = std::move(program);
  Compiler(plan, resources, passes).compile();
  return plan;
}

}  // namespace runnel::internal
