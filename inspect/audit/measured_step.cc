#include "runnel/inspect/audit/measured_step.h"

#include <algorithm>

#include "runnel/core/elements.h"
#include "runnel/core/evaluate.h"
#include "runnel/inspect/audit/tables.h"
#include "runnel/kernels/dense/array.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/state/variable_ops.h"
#include "runnel/ops/state/variable_state.h"
#include "runnel/platform/denormals.h"
#include "runnel/runtime/executor.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"
#include "runnel/runtime/profiling.h"
#include "runnel/runtime/session_state.h"

namespace runnel::internal {
namespace {

struct NotedIds {
  absl::flat_hash_set<int64_t> ids;
};

// It only reads, so that it keeps no other node from being hoisted.
const OpDef kNoteIds = {
    .name = "NoteIds",
    .effect = Effect::reads,
    .infer = no_outputs,
    .bind = [](const Node& node, Resources& resources) -> Kernel {
      return
          [&noted = resources.get<NotedIds>(node.attr<std::string>("reader"))](KernelContext& c) {
            for (int64_t i = 0; i < c.input(0).size(); ++i)
              noted.ids.insert(index_at(c.input(0), i));
          };
    },
};

Passes without_fusion(Passes passes) {
  passes.batch_matmuls = passes.tune_matmuls = passes.overlap_loops = false;
  passes.fuse_elementwise = passes.scalar_loops = false;
  return passes;
}

bool is_variable(Output value) { return behind_identities(value).node->op == &kVarHandle; }

void note(Work::Operand& operand, const Tensor& tensor) {
  if (!tensor.has_value()) return;
  const bool is_array = operand.value.type().array_depth > 0;
  const Shape shape = is_array ? Shape{kernels::Array::of(tensor).size()} : tensor.shape();
  const int64_t size = shape.num_elements();
  if (operand.bytes == 0 || size > operand.shape.num_elements()) {
    operand.shape = shape;
    ++operand.growths;
  }
  operand.bytes += size * static_cast<int64_t>(is_array ? sizeof(Tensor) : size_of(tensor.dtype()));
}

// `variables` has a state for each input that is a variable, and null for the others.
Kernel watched(Kernel kernel, Work& work, const std::vector<VariableState*>& variables) {
  return [kernel = std::move(kernel), &work, variables](KernelContext& context) {
    const Node& node = *work.node;
    std::vector<const std::byte*> places(variables.size());
    for (int i = 0; i < node.input_count(); ++i) {
      const Tensor& input = variables[i] != nullptr ? variables[i]->value : context.input(i);
      note(work.operands[i], input);
      if (input.has_value() && input.rank() + node.input(i).array_depth > 0)
        places[i] = input.data();
    }
    kernel(context);
    for (int i = 0; i < node.output_count(); ++i) {
      note(work.operands[node.input_count() + i], context.output(i));
    }
    for (int i = 0; i < node.input_count(); ++i) {
      const bool edits_array = i == 0 && node.input(0).array_depth > 0 &&
                               node.output_count() == 1 &&
                               node.outputs[0].array_depth == node.input(0).array_depth;
      if (places[i] == nullptr || node.op == &kAssign || !(variables[i] || edits_array)) continue;
      const Tensor& after = edits_array ? context.output() : variables[i]->value;
      if (after.data() != places[i]) ++work.operands[i].copies;
    }
  };
}

}  // namespace

MeasuredStep::MeasuredStep(Session& session, const Request& request, std::vector<Tensor> feeds,
                           const std::vector<const Node*>& readers)
    : profiler_({.traced_calls = 0}), resources_(Access::resources(ignore_warning)) {
  Session::State& state = session.state();
  attach_profiler(resources_, profiler_);
  const Passes passes = without_fusion(state.passes());
  plan_ = compile(optimize(program_noting_ids(session.graph(), request, readers), passes),
                  resources_, passes);
  copy_variables(session.graph(), state.resources());
  watch(plan_.steps, state.resources());

  const Allocator::Handle allocator = Allocator::create();
  allocator->begin_run();
  std::vector<Tensor> slots = plan_.first_slots;
  for (size_t i = 0; i < feeds.size(); ++i) {
    shapes_[request.feeds[i].value.node] = feeds[i].shape();
    slots[plan_.feeds[i]] = std::move(feeds[i]);
  }
  {
    const FlushDenormals flush;
    execute(plan_.steps, slots.data(), Access::device(allocator.get(), &state.threads()));
  }

  absl::flat_hash_map<std::pair<std::string, std::string>, OpCost> costs;
  for (const OpCost& cost : profiler_.by_node()) costs[{cost.op, cost.node}] = cost;
  for (Work& work : work_) work.cost = costs[{std::string(work.node->op->name), work.node->name}];
}

std::unique_ptr<Graph> MeasuredStep::program_noting_ids(const Graph& graph, Request request,
                                                        const std::vector<const Node*>& readers) {
  // Readers that the step does not need are in the program only until their ids have a user.
  absl::flat_hash_set<std::string> names;
  const size_t own_targets = request.targets.size();
  for (const Node* reader : readers) {
    if (names.insert(reader->name).second && reader->block->owner == nullptr) {
      request.targets.push_back(&Access::state(graph).nodes[reader->id]);
    }
  }
  const std::unique_ptr<Graph> program = extract_program(graph, request);
  GraphState& state = Access::state(*program);
  const auto borrowed = state.root->targets.begin() + std::ssize(request.targets);
  state.root->targets.erase(state.root->targets.begin() + static_cast<int64_t>(own_targets),
                            borrowed);
  Rewriter(*program).walk([&](Node& node) {
    if (!names.contains(node.name) || gathered_input(node) < 0) return;
    Node* noting = state.add_node(kNoteIds, {ids_of(node).output()}, {{"reader", node.name}});
    node.block->targets.push_back(noting);
  });
  return pruned(*program);
}

// A variable that the step writes gets memory of its own now, or that copy would count as a cost.
void MeasuredStep::copy_variables(const Graph& graph, Resources& originals) {
  absl::flat_hash_set<std::string> written;
  for (const Node& node : nodes()) {
    if (node.effect != Effect::writes || !node.blocks.empty()) continue;
    for (const Output input : node.inputs) written.insert(behind_identities(input).node->name);
  }
  for (const VariableRecord& variable : Access::state(graph).variables) {
    const auto& name = variable.handle->attr<std::string>("shared_name");
    auto& original = originals.get<VariableState>(name);
    const std::lock_guard guard(original.mutex);
    if (!original.value.has_value()) continue;
    shapes_[variable.handle] = original.value.shape();
    resources_.get<VariableState>(name).value =
        written.contains(variable.handle->name) ? original.value.clone() : original.value;
  }
}

void MeasuredStep::watch(Steps& steps, Resources& originals) {
  for (Step& step : steps) {
    for (BranchPlan& branch : step.branches) watch(branch.block.steps, originals);
    for (LoopPlan& loop : step.loops) {
      for (Steps* part : {&loop.head, &loop.first_iteration, &loop.body.steps})
        watch(*part, originals);
    }
    if (!step.kernel) continue;
    Node& node = Access::state(*plan_.program).nodes[step.node->id];
    Work& work = work_.emplace_back();
    work.node = &node;
    std::vector<VariableState*> variables(node.input_count());
    for (int i = 0; i < node.input_count(); ++i) {
      const Output input = node.inputs[i];
      work.operands.push_back({input.type().is_resource ? behind_identities(input) : input});
      if (is_variable(input)) {
        variables[i] = &VariableState::of(node, i, resources_);
      } else if (input.type().is_resource) {
        step.kernel = bind_kernel(node, originals);  // A queue or a reader is the session's own.
      }
    }
    for (int i = 0; i < node.output_count(); ++i) work.operands.push_back({node.output(i)});
    step.kernel = watched(std::move(step.kernel), work, variables);
  }
}

const absl::flat_hash_set<int64_t>& MeasuredStep::ids_read(const Node& reader) {
  return resources_.get<NotedIds>(reader.name).ids;
}

Shape MeasuredStep::shape_of(const Node& source) const {
  const auto found = shapes_.find(&source);
  return found != shapes_.end() ? found->second : source.outputs[0].shape;
}

}  // namespace runnel::internal
