#include "runnel/runtime/schedule/loop.h"

#include <cstring>
#include <limits>

#include "runnel/core/access.h"
#include "runnel/core/block.h"
#include "runnel/kernels/dense/array.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/dense/gemm.h"
#include "runnel/kernels/dense/product_sum.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/fused/products.h"
#include "runnel/runtime/schedule/loop_code.h"
#include "runnel/runtime/schedule/lowering.h"

namespace runnel::internal {

struct LoopRunner::Compiled {
  LoopCode whole;
  /// If threads can share the batch: the code for a part of `part_rows` rows, and for a last part
  /// of fewer. Parts follow from the shapes alone, so the bits do not depend on the threads.
  LoopCode part, last_part;
  int64_t batch = 0;
  int64_t part_rows = 0;
};

namespace {

using kernels::Array;
using Compiled = LoopRunner::Compiled;

// In the units of `Device::parallel_for`: what a whole loop must cost to be worth a second thread,
// and what a step must, as each thread repeats the counting.
constexpr int64_t kLeastSplitCost = 100'000;
constexpr int64_t kLeastSplitStepCost = 1024;
// One thread should not compute a value larger than this, as the op's own kernel would use all.
constexpr int64_t kMostElementsForOneThread = 65536;
// A larger weight does not stay in a core's cache, so it is better shared by columns than by rows.
constexpr int64_t kCachedWeightBytes = 1 << 20;
constexpr int64_t kRowsOfGoodProduct = 16;
constexpr int64_t kPartArenaBytes = 1 << 16;
// For a loop whose number of steps is not known.
constexpr int64_t kFirstLogRows = 3;
// A loop this long repays its compiling in one run.
constexpr int64_t kLongLoop = 32;

int64_t cost_of_step(const LoopCode& code) {
  return code.elements + code.multiplications / kernels::kProductsInUnitCost;
}

int64_t parts_for(const LoopCode& code, int64_t batch) {
  if (code.largest_weight_bytes > kCachedWeightBytes && batch < 2 * kRowsOfGoodProduct) return 1;
  if (code.multiplications == 0) {
    return std::min(batch, std::max<int64_t>(2, code.schedule->arena_bytes / kPartArenaBytes));
  }
  int64_t parts = 2 * std::max<int64_t>((batch + kRowsOfGoodProduct) / (2 * kRowsOfGoodProduct), 1);
  // Each part has its own copy of a weight's gradient.
  if (code.sums_over_batch) {
    parts = std::clamp<int64_t>(2 * kCachedWeightBytes / (code.largest_weight_bytes + 1) / 2 * 2, 2,
                                std::min<int64_t>(parts, kernels::ProductSum::kMostParts));
  }
  return std::min(parts, batch);
}

void split(Compiled& compiled, const LoopPlan& loop, const Tensor* slots, LoopChoices choices,
           std::vector<Fact>& facts) {
  const LoopCode& whole = compiled.whole;
  Shape largest;
  for (const LoopCode::Variable& variable : whole.variables) {
    if (variable.shape.num_elements() > largest.num_elements()) largest = variable.shape;
  }
  if (whole.kernel_calls > 0 || largest.rank() == 0 || cost_of_step(whole) < kLeastSplitStepCost)
    return;
  const int64_t batch = largest[0];
  const int64_t parts = parts_for(whole, batch);
  if (parts < 2) return;
  const int64_t rows = (batch + parts - 1) / parts;
  try {
    compiled.part = compile_loop(loop, slots, {{batch}, rows}, choices, facts);
    if (batch % rows != 0)
      compiled.last_part = compile_loop(loop, slots, {{batch}, batch % rows}, choices, facts);
  } catch (const NoSchedule&) {
    return;
  }
  // The parts fill the same logs, and each computes what has no rows.
  if (cost_of_step(compiled.part) * (batch / rows) > 2 * cost_of_step(whole)) return;
  if (batch % rows != 0 && !compiled.part.has_same_logs(compiled.last_part)) return;
  compiled.batch = batch;
  compiled.part_rows = rows;
}

// One run of a compiled loop.
class LoopRun {
 public:
  LoopRun(const LoopPlan& loop, const LoopCode& code, Tensor* slots, const Device& device,
          const Abandonment* abandonment, bool is_reversed)
      : loop_(loop),
        code_(code),
        slots_(slots),
        device_(device),
        abandonment_(abandonment),
        is_reversed_(is_reversed),
        logs_(code.logs.size(), Pooled<Tensor>(Access::allocator(device))),
        lasts_(code.variables.size(), Pooled<Tensor>(Access::allocator(device))) {}

  void start(int64_t capacity) {
    for (const int slot : code_.written_in_place)
      slots_[slot] = device_.own(std::move(slots_[slot]));
    reserve(capacity);
    for (size_t i = 0; i < lasts_.size(); ++i) {
      const LoopCode::Variable& variable = code_.variables[i];
      const Tensor& first = slot_of(variable);
      if (variable.log >= 0) std::memcpy(row_of(variable.log, 0), first.data(), first.byte_size());
      lasts_[i] = device_.allocate(first.dtype(), first.shape());
    }
  }

  /// Runs at most `steps` steps on some rows, and returns how many it took. `code` has the same
  /// logs and variables as the run's own. With no `rows`, it takes all.
  int64_t run_steps(const LoopCode& code, int64_t steps, int part = 0, int64_t first_row = 0,
                    int64_t rows = 0, int64_t batch = 0) {
    Machine machine(*code.schedule, slots_, device_, first_row, part);
    const auto for_own_rows = [&](auto copy) {
      for (size_t i = 0; i < lasts_.size(); ++i) {
        const LoopCode::Variable& variable = code.variables[i];
        if (variable.log >= 0) continue;
        const bool has_rows = rows > 0 && variable.shape.rank() > 0 && variable.shape[0] == batch;
        const auto bytes = static_cast<int64_t>(lasts_[i].byte_size());
        copy(i, machine.in_arena(variable.storage), has_rows ? bytes / batch * first_row : 0,
             has_rows ? bytes / batch * rows : bytes, has_rows || first_row == 0);
      }
    };
    for_own_rows([&](size_t i, std::byte* own, int64_t offset, int64_t bytes, bool /*writes*/) {
      std::memcpy(own, slot_of(code.variables[i]).data() + offset, bytes);
    });
    auto* const iteration = code.iteration >= 0
                                ? reinterpret_cast<int32_t*>(machine.in_arena(code.iteration))
                                : nullptr;
    // Asking the clock would take as long as a small step.
    const int64_t check_mask =
        cost_of_step(code) < kLeastSplitStepCost && code.kernel_calls == 0 ? 63 : 0;
    int64_t step = 0;
    for (; step < steps; ++step) {
      if ((step & check_mask) == 0) {
        device_.stop_if_interrupted();
        if (abandonment_ != nullptr) abandonment_->check();
      }
      if (iteration != nullptr) *iteration = static_cast<int32_t>(step);
      if (!logs_.empty()) place_logs(machine, code, step);
      if (!machine.run()) break;
    }
    for_own_rows([&](size_t i, const std::byte* own, int64_t offset, int64_t bytes, bool writes) {
      if (writes) std::memcpy(lasts_[i].mutable_data() + offset, own, bytes);
    });
    return step;
  }

  void finish(int64_t steps) {
    for (const int slot : code_.left_over) Access::reset(slots_[slot]);
    for (size_t i = 0; i < lasts_.size(); ++i) {
      const LoopCode::Variable& variable = code_.variables[i];
      Tensor& last = slot_of(variable) = std::move(lasts_[i]);
      if (variable.log < 0) continue;
      std::memcpy(last.mutable_data(), row_of(variable.log, steps), last.byte_size());
    }
    for (const auto& [slot, values] : code_.histories) {
      Array& history = Array::edit(device_, slots_[slot]);
      if (values.log >= 0) {
        history.assign_rows(rows_of(values, steps), is_reversed_);
      } else {
        history.assign_repeated(tensor_of(values), steps);
      }
    }
    for (const LoopCode::Change& change : code_.changes) apply(change, steps);
  }

 private:
  Tensor& slot_of(const LoopCode::Variable& variable) const {
    return slots_[loop_.variables[variable.position]];
  }

  void reserve(int64_t steps) {
    for (size_t i = 0; i < logs_.size(); ++i) {
      const LoopCode::Log& log = code_.logs[i];
      Tensor larger =
          device_.allocate(log.dtype, Shape{steps + (log.previous >= 0 ? 1 : 0)} + log.row);
      if (logs_[i].has_value())
        std::memcpy(larger.mutable_data(), logs_[i].data(), logs_[i].byte_size());
      logs_[i] = std::move(larger);
    }
    capacity_ = steps;
  }

  std::byte* row_of(size_t log, int64_t row) {
    Tensor& rows = logs_[log];
    return rows.mutable_data() +
           (is_reversed_ ? rows.shape()[0] - 1 - row : row) * code_.logs[log].row_bytes;
  }

  void place_logs(Machine& machine, const LoopCode& code, int64_t step) {
    if (step == capacity_) reserve(step + step / 4 + 1);
    for (size_t i = 0; i < logs_.size(); ++i) {
      const LoopCode::Log& log = code.logs[i];
      if (log.previous >= 0) machine.place(log.previous, row_of(i, step));
      machine.place(log.current, row_of(i, log.previous >= 0 ? step + 1 : step));
    }
  }

  const Tensor& tensor_of(const LoopCode::Series& series) const {
    return series.slot >= 0 ? slots_[series.slot] : series.constant;
  }

  Tensor rows_of(const LoopCode::Series& series, int64_t steps) const {
    const Shape shape = Shape{steps} + series.shape;
    if (series.log < 0) return kernels::broadcast_to(device_, tensor_of(series), shape);
    const Tensor& log = logs_[series.log];
    const int64_t first = is_reversed_ ? log.dim(0) - series.first - steps : series.first;
    return log.rows(first, first + steps).reshaped(shape);
  }

  // The op's kernel takes a vector of indices as well as one.
  void apply(const LoopCode::Change& change, int64_t steps) {
    Tensor& array = slots_[loop_.variables[change.variable]];
    Tensor slots[] = {std::move(array),
                      rows_of(change.indices, steps),
                      change.values ? rows_of(*change.values, steps) : Tensor(),
                      {}};
    static constexpr Access::Input kInputs[] = {{0, true}, {1, false}, {2, true}};
    KernelContext context =
        Access::context(device_, slots, std::span(kInputs).first(change.step->inputs.size()), 3);
    try {
      change.step->kernel(context);
    } catch (...) {
      blame(*change.step->node);
    }
    array = std::move(slots[3]);
  }

  const LoopPlan& loop_;
  const LoopCode& code_;
  Tensor* slots_;
  const Device& device_;
  const Abandonment* abandonment_;
  bool is_reversed_;  // Whether the logs fill from their ends.
  std::vector<Tensor, Pooled<Tensor>> logs_;
  std::vector<Tensor, Pooled<Tensor>> lasts_;  // Of the variables.
  int64_t capacity_ = 0;
};

// How many steps the arrays of fixed size have room for. One more step gives their error.
int64_t most_writes(const LoopPlan& loop, const LoopCode& code, const Tensor* slots) {
  int64_t most = std::numeric_limits<int64_t>::max() - 1;
  for (const LoopCode::Change& change : code.changes) {
    const Array& array = Array::of(slots[loop.variables[change.variable]]);
    if (change.step->node->op == &kArrayPut && !array.rules().grows) {
      most = std::min(most, array.size());
    }
  }
  return most;
}

bool has_room_for_logs(const LoopCode& code, int64_t steps, const Device& device) {
  double bytes = 0;
  for (const LoopCode::Log& log : code.logs)
    bytes += static_cast<double>(log.row_bytes) * (static_cast<double>(steps) + 1);
  return bytes < 1e18 &&
         Access::has_room(device, static_cast<int64_t>(bytes) + code.schedule->arena_bytes);
}

}  // namespace

LoopRunner::LoopRunner(const Node& loop, StepCount count, bool may_split, ProfileEntry profile)
    : count_(std::move(count)), may_split_(may_split), profile_(profile) {
  const std::vector<Node*>& body = loop.blocks[1]->nodes;
  sums_products_ = std::any_of(body.begin(), body.end(),
                               [](const Node* node) { return node->op == &kAddProduct; });
}

std::optional<int64_t> LoopRunner::run(const LoopPlan& loop, Tensor* slots, const Device& device,
                                       const Abandonment* abandonment) {
  const std::optional<int64_t> counted = count_.steps(slots);
  if (count_.is_known() && counted.value_or(0) < 2) return std::nullopt;
  const auto compile = [&](std::vector<Fact>& facts) -> std::shared_ptr<Compiled> {
    auto compiled = std::make_shared<Compiled>();
    LoopChoices choices = {.carrying = {}, .called_conds = {}, .is_counted = count_.is_known()};
    try {
      compiled->whole = compile_loop(loop, slots, {}, choices, facts);
    } catch (const NoSchedule&) {
      return nullptr;
    }
    if (may_split_ && count_.is_known()) split(*compiled, loop, slots, choices, facts);
    const LoopCode& code = compiled->whole;
    // A profile has an entry for each kernel, which must not be counted twice.
    const bool gains = code.kernel_calls == 0 || (code.largest_value > 1 && !profile_);
    return gains && (compiled->batch > 0 || code.largest_value <= kMostElementsForOneThread)
               ? compiled
               : nullptr;
  };
  // Only the order of a sum over the batch could tell a schedule from the executor.
  const bool may_decline = !sums_products_ && counted.value_or(0) < kLongLoop;
  const std::shared_ptr<const Compiled> compiled = cache_.find(slots, may_decline, compile);
  if (compiled == nullptr) return std::nullopt;
  const bool splits =
      compiled->batch > 0 && *counted > kLeastSplitCost / cost_of_step(compiled->whole);
  const LoopCode& code = splits ? compiled->part : compiled->whole;
  const int64_t most_steps = most_writes(loop, code, slots);
  if (counted.value_or(0) > most_steps ||
      !has_room_for_logs(code, counted.value_or(kFirstLogRows), device)) {
    return std::nullopt;
  }

  const Measurement measurement(profile_, device);
  // A gradient's steps come last first. Its logs can then be stacked as they are, unless the order
  // of its writes matters.
  const auto writes = [](const LoopCode::Change& change) {
    return change.step->node->op == &kArrayPut;
  };
  const bool is_reversed =
      count_.counts_down() && std::none_of(code.changes.begin(), code.changes.end(), writes);
  LoopRun run(loop, code, slots, device, abandonment, is_reversed);
  int64_t steps = counted.value_or(most_steps + 1);
  run.start(counted.value_or(kFirstLogRows));
  if (splits) {
    const int64_t batch = compiled->batch;
    const int64_t rows = compiled->part_rows;
    device.parallel_for((batch + rows - 1) / rows, std::numeric_limits<int32_t>::max(),
                        [&](int64_t part, int64_t /*end*/) {
                          const int64_t own = std::min(rows, batch - part * rows);
                          run.run_steps(own == rows ? code : compiled->last_part, steps,
                                        static_cast<int>(part), part * rows, own, batch);
                        });
  } else {
    steps = run.run_steps(code, steps);
  }
  run.finish(steps);
  return steps;
}

}  // namespace runnel::internal
