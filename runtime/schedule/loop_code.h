// A loop, compiled: its schedule, and what must happen before and after the steps.
#pragma once

#include <optional>

#include "runnel/kernels/dense/view.h"
#include "runnel/runtime/plan.h"
#include "runnel/runtime/schedule/cache.h"
#include "runnel/runtime/schedule/code.h"

namespace runnel::internal {

/// How a loop variable travels from one step to the next, from the cheapest way to the most
/// general.
enum class Carrying {
  by_instructions,  // In the arena or, if it is an array or a sum, updated where it is.
  in_slot,          // As a tensor, whose shape does not change.
  in_slot_of_any_shape,
};

/// What compiling a loop has found out that it cannot do. It starts again until it learns no more.
struct LoopChoices {
  std::vector<Carrying> carrying;         // By variable.
  std::vector<const Step*> called_conds;  // Those that are not jumps.
  bool is_counted = false;                // Whether the number of steps is known beforehand.
};

struct LoopCode {
  /// A buffer with a row for each step, which holds the successive values of something.
  struct Log {
    DType dtype;
    Shape row;
    int64_t row_bytes;
    int current;        // The storage of this step's row.
    int previous = -1;  // For a variable's log, that of the row before, which at first is row 0.
  };
  /// A value in every step: rows of a log from `first` on, or else always the same tensor.
  struct Series {
    int log = -1;
    int first = 0;
    Tensor constant = {};
    int slot = -1;
    Shape shape = {};
  };
  /// A variable that lives in the arena, or in a log.
  struct Variable {
    int position;
    Shape shape;
    int storage;
    int log = -1;
  };
  struct History {
    int slot;
    Series values;
  };
  /// An op that changes one element of an array in each step. It runs after the loop, for all.
  struct Change {
    const Step* step;
    int variable;
    Series indices;
    std::optional<Series> values;
  };

  /// Whether the two keep the same values in the same logs.
  bool has_same_logs(const LoopCode& other) const;

  std::unique_ptr<Schedule> schedule;
  std::vector<Log> logs;
  std::vector<Variable> variables;
  std::vector<History> histories;
  std::vector<Change> changes;
  Slots written_in_place;  // Variables whose tensors the instructions write to.
  Slots left_over;         // What kernels may leave in slots.
  int iteration = -1;      // The storage of the iteration's number, if anything reads it.

  // What one step costs, for deciding whether threads share the batch.
  int kernel_calls = 0;
  int64_t elements = 0;
  int64_t largest_value = 0;
  int64_t multiplications = 0;
  int64_t largest_weight_bytes = 0;
  bool sums_over_batch = false;
};

/// Compiles the loop for what the slots hold before its first step, and after what was hoisted.
/// Throws `NoSchedule`.
LoopCode compile_loop(const LoopPlan& loop, const Tensor* slots, const Tiling& tiling,
                      LoopChoices& choices, std::vector<Fact>& facts);

}  // namespace runnel::internal
