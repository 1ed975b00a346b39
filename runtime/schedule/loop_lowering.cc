// A loop's variables and histories, its conds, and the ops that it leaves to their kernels.
#include "runnel/runtime/schedule/loop_lowering.h"

#include <algorithm>
#include <cstring>

#include "runnel/core/access.h"
#include "runnel/core/block.h"
#include "runnel/kernels/dense/array.h"
#include "runnel/ops/fused/products.h"

namespace runnel::internal {
namespace {

constexpr int kMostAttempts = 12;

// Whether its next value is made by updating a part of it.
bool is_updated_in_place(const Node& loop, int variable) {
  const Node& next = *loop.blocks[1]->results[variable].node;
  return loop.outputs[variable].array_depth > 0 || next.op == &kAddProduct ||
         role_of(next) == Role::add_to_slice;
}

}  // namespace

const Type& LoopLowering::declared(int variable) const {
  return loop_.node->blocks[0]->parameters[variable].type();
}

void LoopLowering::demote(int variable, Carrying to) {
  if (choices_.carrying[variable] >= to) return;
  choices_.carrying[variable] = to;
  must_start_again_ = true;
}

void LoopLowering::enter_variables() {
  for (int i = 0; i < std::ssize(loop_.variables); ++i) {
    const int slot = loop_.variables[i];
    if (loop_.next[i] == slot) continue;
    Type type = declared(i);
    Carrying& carrying = choices_.carrying[i];
    const bool is_updated =
        carrying == Carrying::by_instructions && is_updated_in_place(*loop_.node, i);
    if (type.array_depth == 0 && !type.is_resource && !type.shape.is_known() && !is_updated &&
        carrying != Carrying::in_slot_of_any_shape) {
      type.shape = observe(Fact::Kind::shape, slot).shape;
    }
    if (!is_updated && !is_plain(type)) carrying = std::max(carrying, Carrying::in_slot);
    define(slot, type);
    Known& value = known_.at(slot);
    if (is_updated) {
      value.updated_variable = i;
      updated_[i] = {slot};
    } else if (carrying == Carrying::by_instructions) {
      value.view = new_value(type, /*is_lasting=*/true);
      result_.variables.push_back({i, type.shape, value.view->storage});
    } else {
      value.is_in_slot = value.is_from_kernel = true;
    }
  }
  if (loop_.iteration < 0) return;
  const View number = code_.lasting(int32, {});
  define(loop_.iteration, {int32, {}}, number);
  result_.iteration = number.storage;
}

LoopCode LoopLowering::compile() {
  code_.set_node(loop_.node);
  enter_variables();
  lower(loop_.head);
  if (!choices_.is_counted) {
    Known& condition = known(loop_.condition, loop_.node->blocks[0]->results[0].type());
    if (!is_plain(condition.type) || condition.type.shape.num_elements() != 1) throw NoSchedule();
    const View holds = whole(view_of(loop_.condition, condition));
    exit_jump_ = code_.jump(&holds, Instruction::kFinished);
  }
  lower(loop_.body.steps);
  code_.set_node(loop_.node);

  for (int i = 0; i < std::ssize(loop_.variables); ++i) {
    if (loop_.next[i] == loop_.variables[i]) continue;
    const Known& next = known(loop_.next[i], loop_.node->blocks[1]->results[i].type());
    const Known& variable = known_.at(loop_.variables[i]);
    if (next.updated_variable >= 0 && next.updated_variable != i)
      demote(next.updated_variable, Carrying::in_slot);
    if (variable.updated_variable >= 0) {
      if (updated_[i].latest != loop_.next[i]) demote(i, Carrying::in_slot);
    } else if (next.type.array_depth == 0 && next.type.shape != variable.type.shape) {
      demote(i, Carrying::in_slot_of_any_shape);
    } else if (next.is_from_kernel) {
      demote(i, Carrying::in_slot);
    }
  }
  for (const Transfer& save : loop_.body.saves) {
    const auto found = known_.find(save.from.slot);
    if (found != known_.end() && found->second.updated_variable >= 0) {
      demote(found->second.updated_variable, Carrying::in_slot);
    }
  }
  if (must_start_again_) return {};
  finish_step();
  result_.elements = code_.elements();
  result_.largest_value = code_.largest();
  result_.multiplications = multiplications_;
  result_.largest_weight_bytes = largest_weight_bytes_;
  result_.schedule = code_.finish();
  return std::move(result_);
}

// Fills the histories and the logs of changes, and gives the variables their next values.
void LoopLowering::finish_step() {
  const Block& body = *loop_.node->blocks[1];
  std::vector<int> logged;
  for (size_t i = 0; i < body.saved.size(); ++i) {
    logged.push_back(loop_.body.saves[i].from.slot);
    known(logged.back(), body.saved[i].value.type());
  }
  for (const LoopCode::Change& change : result_.changes) {
    if (change.values) logged.push_back(change.step->inputs[2].slot);
  }
  const auto is_logged = [&](const View& view) {
    return std::any_of(logged.begin(), logged.end(), [&](int slot) {
      const std::optional<View>& other = known_.at(slot).view;
      return other && other->storage == view.storage && code_.is_whole(*other);
    });
  };
  const auto next_of = [&](const LoopCode::Variable& variable) {
    const int slot = loop_.next[variable.position];
    return view_of(slot, known_.at(slot));
  };
  const auto now_of = [&](const LoopCode::Variable& variable) {
    return *known_.at(loop_.variables[variable.position]).view;
  };

  // A variable that is logged lives in its log: the row of one step is read by the next.
  for (LoopCode::Variable& variable : result_.variables) {
    const View now = now_of(variable);
    const bool is_shared = tiling_.axes() > 0 && !now.is_partial;
    if (is_shared || (!is_logged(now) && !is_logged(next_of(variable)))) continue;
    const Type type(now.dtype, variable.shape);
    variable.log = add_log(type, true);
    const View previous = View::of(result_.logs.back().previous, now.dtype, variable.shape);
    code_.relocate(now, now.is_partial ? partial(previous) : previous);
    store(next_of(variable), View::of(result_.logs.back().current, now.dtype, variable.shape));
  }
  for (const Transfer& save : loop_.body.saves) {
    Known& value = known_.at(save.from.slot);
    const Type& type = value.type;
    if (is_plain(type) && (value.view || !value.is_from_kernel)) {
      result_.histories.push_back({save.to, series_of(save.from.slot)});
      continue;
    }
    put_in_slot(save.from.slot, value);
    count_kernel_call();
    code_.act([save](Machine& machine, const Instruction& /*at*/) {
      Tensor* slots = machine.slots();
      kernels::Array::edit(machine.device(), slots[save.to]).append(slots[save.from.slot]);
    });
  }
  for (LoopCode::Change& change : result_.changes) {
    change.indices = series_of(change.step->inputs[1].slot);
    if (change.values) change.values = series_of(change.step->inputs[2].slot);
  }
  carry_in_slots();

  // A variable that becomes another is set aside, before anything overwrites it.
  std::vector<std::pair<View, View>> updates;
  for (const LoopCode::Variable& variable : result_.variables) {
    if (variable.log >= 0) continue;
    const View now = now_of(variable);
    View next = now.is_partial ? partial(next_of(variable)) : whole(next_of(variable));
    const auto holds_next = [&](const LoopCode::Variable& other) {
      return other.storage == next.storage;
    };
    if (std::any_of(result_.variables.begin(), result_.variables.end(), holds_next)) {
      const View aside = code_.temporary(now.dtype, now.shape, now.is_partial);
      code_.copy(std::exchange(next, aside), aside);
    }
    updates.emplace_back(next, now);
  }
  for (const auto& [next, now] : updates) {
    const bool can_overwrite =
        code_.can_overwrite(now, next) && code_.is_written_after(next, exit_jump_);
    if (!can_overwrite || !code_.redirect(next, now)) code_.copy(next, now);
  }
}

void LoopLowering::carry_in_slots() {
  std::vector<Transfer> transfers;
  for (int i = 0; i < std::ssize(loop_.variables); ++i) {
    const int from = loop_.next[i];
    if (choices_.carrying[i] == Carrying::by_instructions || from == loop_.variables[i]) continue;
    put_in_slot(from, known_.at(from));
    const bool is_used_again = std::count(loop_.next.begin() + i, loop_.next.end(), from) > 1;
    transfers.push_back({{from, !known_.at(from).is_outer && !is_used_again}, loop_.variables[i]});
  }
  if (transfers.empty()) return;
  count_kernel_call();
  // The slots of the loop's outputs hold the values meanwhile, as one variable may become another.
  Slots aside;
  for (const Transfer& exit : loop_.exits) aside.push_back(exit.to);
  code_.act([transfers, aside](Machine& machine, const Instruction& /*at*/) {
    Tensor* slots = machine.slots();
    for (size_t i = 0; i < transfers.size(); ++i) {
      Tensor& value = slots[transfers[i].from.slot];
      slots[aside[i]] = transfers[i].from.is_last_use ? std::move(value) : value;
    }
    for (size_t i = 0; i < transfers.size(); ++i)
      slots[transfers[i].to] = std::move(slots[aside[i]]);
  });
}

bool LoopLowering::lower_step(const Step& step) {
  if (step.kernel && lower_sequence_op(step)) return true;
  for (const auto& input : step.inputs) {
    const auto found = known_.find(input.slot);
    if (found != known_.end() && found->second.updated_variable >= 0) return false;
  }
  return step.branches.empty() ? Lowering::lower_step(step) : lower_cond(step);
}

bool LoopLowering::lower_cond(const Step& step) {
  const std::vector<const Step*>& called = choices_.called_conds;
  if (std::find(called.begin(), called.end(), &step) != called.end() ||
      !step.branches[0].block.saves.empty() || !step.branches[1].block.saves.empty() ||
      !is_plain(input(step, 0).type) || input(step, 0).type.shape.num_elements() != 1) {
    return false;
  }
  // A view that is made inside a branch would not hold after it.
  for (const auto& [slot, is_last_use] : step.inputs) {
    const auto found = known_.find(slot);
    if (found != known_.end() && is_plain(found->second.type)) view_of(slot, found->second);
  }
  const Step* const outer_cond =
      std::exchange(open_cond_, open_cond_ != nullptr ? open_cond_ : &step);
  const View predicate = whole(view_of(step, 0));
  int jump = code_.jump(&predicate);
  std::vector<std::pair<Type, View>> results;
  bool agree = true;
  for (const int side : {0, 1}) {
    const BlockPlan& branch = step.branches[side].block;
    lower(branch.steps);
    code_.set_node(step.node);
    for (size_t i = 0; agree && i < branch.results.size(); ++i) {
      const int slot = branch.results[i].from.slot;
      Known& value = known(slot, step.node->blocks[side]->results[i].type());
      const Shape& shape = value.type.shape;
      agree = is_plain(value.type) && (side == 0 || shape == results[i].first.shape);
      if (!agree) break;
      if (side == 0)
        results.emplace_back(value.type.without_content(),
                             new_value(value.type, /*is_lasting=*/false));
      const View view =
          results[i].second.is_partial ? partial(view_of(slot, value)) : view_of(slot, value);
      const bool is_made_here = code_.is_written_after(view, jump);
      if (!is_made_here || !code_.redirect(view, results[i].second))
        code_.copy(view, results[i].second);
    }
    const int past_branch = jump;
    if (side == 0) jump = code_.jump();  // Over the other branch.
    code_.land(past_branch);
  }
  if (!agree) {
    choices_.called_conds.push_back(open_cond_);
    must_start_again_ = true;
  }
  open_cond_ = outer_cond;
  if (!agree) return false;
  for (int i = 0; i < std::ssize(results); ++i)
    define(step.first_output + i, results[i].first, results[i].second);
  return true;
}

void LoopLowering::put_in_slot(int slot, Known& value) {
  if (value.is_in_slot) return;
  value.is_in_slot = true;
  if (value.updated_variable >= 0) return demote(value.updated_variable, Carrying::in_slot);
  result_.left_over.push_back(slot);
  const Type type = value.type;
  if (type.value.has_value()) {
    return code_.act([slot, type](Machine& machine, const Instruction& /*at*/) {
      machine.slots()[slot] = type.value;
    });
  }
  const auto copy = [slot, type](Machine& machine, const Instruction& at) {
    Tensor& tensor = machine.slots()[slot] = machine.device().allocate(type.dtype, type.shape);
    std::memcpy(tensor.mutable_data(), at.operands[0], tensor.byte_size());
  };
  code_.act(copy, {code_.contiguous(whole(*value.view))});
}

// Machines that share a batch also share the slots, so they cannot write to those.
void LoopLowering::count_kernel_call() {
  if (tiling_.axes() > 0) throw NoSchedule();
  ++result_.kernel_calls;
}

void LoopLowering::call(const Step& step) {
  count_kernel_call();
  if (open_cond_ != nullptr) {
    choices_.called_conds.push_back(open_cond_);
    must_start_again_ = true;
  }
  for (int i = 0; i < std::ssize(step.inputs); ++i)
    put_in_slot(step.inputs[i].slot, input(step, i));
  code_.act([&step](Machine& machine, const Instruction& /*at*/) {
    execute({&step, 1}, machine.slots(), machine.device());
  });
  Types types = step.node->outputs;
  if (step.kernel) {
    TypedNode node(*step.node, input_types(step));
    infer(step, node);
    types = node->outputs;
  }
  for (int i = 0; i < std::ssize(types); ++i) {
    known_.insert_or_assign(step.first_output + i,
                            Known{.type = types[i], .is_in_slot = true, .is_from_kernel = true});
    result_.left_over.push_back(step.first_output + i);
  }
}

View LoopLowering::view_of_result(int slot, const Type& type) {
  if (unexpanded_.contains(slot)) throw NoSchedule();
  const View view = code_.placed(type.dtype, type.shape);
  code_.act([slot, view, kept = code_.kept_tensor()](Machine& machine, const Instruction& /*at*/) {
    const Tensor& tensor = machine.kept(kept) = machine.slots()[slot];
    if (tensor.dtype() != view.dtype || tensor.shape() != view.shape) {
      fail("Expected an input of ", view.dtype, " and the shape ", view.shape, ", but got ",
           tensor.dtype(), " and ", tensor.shape(), ".");
    }
    machine.place(view.storage, tensor.data());
  });
  return view;
}

// A tensor that stayed in its slot could make a later update copy it.
void LoopLowering::after(const Step& step) {
  for (const int slot : step.releases) {
    const auto found = known_.find(slot);
    if (found == known_.end() || !found->second.is_from_kernel || found->second.view) continue;
    code_.act([slot](Machine& machine, const Instruction& /*at*/) {
      Access::reset(machine.slots()[slot]);
    });
  }
}

bool LoopCode::has_same_logs(const LoopCode& other) const {
  const auto logs_of = [](const LoopCode& code) {
    std::vector<int> logs;
    const auto add = [&logs](const Series& series) {
      logs.insert(logs.end(), {series.log, series.first});
    };
    for (const Variable& variable : code.variables) logs.push_back(variable.log);
    for (const History& history : code.histories) add(history.values);
    for (const Change& change : code.changes) {
      add(change.indices);
      add(change.values.value_or(Series()));
    }
    return logs;
  };
  return logs_of(*this) == logs_of(other);
}

LoopCode compile_loop(const LoopPlan& loop, const Tensor* slots, const Tiling& tiling,
                      LoopChoices& choices, std::vector<Fact>& facts) {
  choices.carrying.resize(loop.variables.size());
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    LoopLowering lowering(loop, slots, tiling, choices, facts);
    LoopCode code = lowering.compile();
    if (!lowering.must_start_again()) return code;
  }
  throw NoSchedule();
}

}  // namespace runnel::internal
