#include "runnel/runtime/executor.h"

#include <limits>

#include "runnel/core/access.h"
#include "runnel/core/catching.h"
#include "runnel/kernels/dense/array.h"
#include "runnel/runtime/schedule/chain.h"
#include "runnel/runtime/schedule/loop.h"

namespace runnel::internal {
namespace {

using kernels::Array;

// Loops that run side by side share this many allocators, besides the run's own.
constexpr size_t kLanes = 7;

class Executor {
 public:
  Executor(Tensor* slots, const Device& device, const Abandonment* abandonment = nullptr)
      : slots_(slots), device_(device), abandonment_(abandonment) {}

  void run(std::span<const Step> steps) const {
    for (const Step& step : steps) {
      try {
        device_.stop_if_interrupted();
        if (step.kernel) {
          KernelContext context = Access::context(device_, slots_, step.inputs, step.first_output);
          step.kernel(context);
        } else if (step.chain) {
          if (!step.chain->run(step, slots_, device_)) run(step.members);
        } else if (step.loops.empty()) {
          run_if(step);
        } else {
          run_loops(step.loops);
        }
      } catch (...) {
        blame(*step.node);
      }
      release(step.releases);
    }
  }

 private:
  void release(const Slots& slots) const {
    for (const int slot : slots) Access::reset(slots_[slot]);
  }

  void transfer(const std::vector<Transfer>& transfers) const {
    for (const auto& [from, to] : transfers) {
      if (from.is_last_use) {
        slots_[to] = std::move(slots_[from.slot]);
      } else {
        slots_[to] = slots_[from.slot];
      }
    }
  }

  bool holds(int slot) const {
    const Tensor& condition = slots_[slot];
    if (condition.size() != 1 || condition.dtype() != boolean) {
      fail("The condition must be a bool scalar, but is ", condition, ".");
    }
    return *condition.data<bool>();
  }

  void start_histories(const BlockPlan& block, const Node& owner, int first_output) const {
    for (const Transfer& save : block.saves) {
      const Type& type = owner.outputs[save.to - first_output];
      slots_[save.to] = Array::create(device_, {.dtype = type.dtype, .depth = type.array_depth}, 0);
    }
  }

  void run_block(const BlockPlan& block) const {
    run(block.steps);
    for (const auto& [from, to] : block.saves) {
      Tensor& value = slots_[from.slot];
      Array::edit(device_, slots_[to]).append(from.is_last_use ? std::move(value) : value);
    }
    transfer(block.results);
  }

  void run_if(const Step& step) const {
    const BranchPlan& taken = step.branches[holds(step.inputs[0].slot) ? 0 : 1];
    for (const BranchPlan& branch : step.branches) {
      start_histories(branch.block, *step.node, step.first_output);
    }
    release(taken.releases);
    run_block(taken.block);
  }

  void run_loops(const std::vector<LoopPlan>& loops) const {
    for (const LoopPlan& loop : loops) transfer(loop.entries);
    if (loops.size() == 1) return run_loop(loops[0]);
    Allocator& allocator = *Access::allocator(device_);
    allocator.lane(std::min(loops.size() - 2, kLanes - 1));  // Made now, on this thread.
    const int64_t cost_of_a_tile = std::numeric_limits<int32_t>::max();
    Abandonment abandonment;
    std::exception_ptr first_error;
    const Node* failed = nullptr;
    device_.parallel_for(std::ssize(loops), cost_of_a_tile, [&](int64_t loop, int64_t /*end*/) {
      try {
        const Device device = Access::with_allocator(
            device_, loop == 0 ? &allocator : &allocator.lane((loop - 1) % kLanes));
        Executor(slots_, device, &abandonment).run_loop(loops[loop]);
      } catch (...) {
        if (abandonment.has_failed.exchange(true)) return;
        first_error = std::current_exception();
        failed = loops[loop].node;
      }
    });
    try {
      if (first_error) std::rethrow_exception(first_error);
    } catch (...) {
      blame(*failed);
    }
  }

  void run_loop(const LoopPlan& loop) const {
    start_histories(loop.body, *loop.node, loop.count - static_cast<int>(loop.exits.size()));
    int64_t iteration = 0;
    for (;; ++iteration) {
      device_.stop_if_interrupted();
      if (abandonment_ != nullptr) abandonment_->check();
      if (loop.iteration >= 0)
        Access::set_number(slots_[loop.iteration], static_cast<int32_t>(iteration));
      run(loop.head);
      if (!holds(loop.condition)) break;
      if (iteration == 0) {
        run(loop.first_iteration);
        if (const std::optional<int64_t> steps =
                loop.runner ? loop.runner->run(loop, slots_, device_, abandonment_)
                            : std::nullopt) {
          iteration = *steps;
          break;
        }
      }
      run_block(loop.body);
    }
    transfer(loop.exits);
    Access::set_number(slots_[loop.count], static_cast<int32_t>(iteration));
    release(loop.releases);
  }

  Tensor* slots_;
  const Device& device_;
  const Abandonment* abandonment_;
};

}  // namespace

void blame(const Node& node) {
  throw current_error(absl::StatusCode::kUnknown).at(node.label(), node.line);
}

void execute(std::span<const Step> steps, Tensor* slots, const Device& device) {
  Executor(slots, device).run(steps);
}

}  // namespace runnel::internal
