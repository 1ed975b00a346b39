// A schedule: a flat list of instructions for fixed shapes, and the machine that runs one.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "runnel/core/allocator.h"
#include "runnel/core/device.h"
#include "runnel/kernels/dense/row_function.h"
#include "runnel/runtime/executor.h"

namespace runnel::internal {

class Machine;
struct Instruction;

/// What an instruction does if it is more than one call of a `RowFunction`.
using Action = std::function<void(Machine&, const Instruction&)>;

/// A call of `function` or, if that is null, of `action`. With neither, it is a jump to `count`,
/// which is not taken if there is an operand and that bool holds.
struct Instruction {
  static constexpr int kMostOperands = 4;
  /// Where a jump that ends the run goes.
  static constexpr int64_t kDone = -1, kFinished = -2;

  bool is_jump() const { return function == nullptr && action == nullptr; }
  template <class T>
  const T* operand(int i) const {
    return reinterpret_cast<const T*>(operands[i]);
  }
  template <class T>
  T* out() const {
    return reinterpret_cast<T*>(result);
  }

  kernels::RowFunction function = nullptr;
  const std::byte* operands[kMostOperands] = {};
  std::byte* result = nullptr;
  int64_t count = 0;
  const Action* action = nullptr;
};

/// A piece of memory that instructions point into.
struct Storage {
  enum class Kind {
    arena,     // At `offset` in the machine's own memory.
    constant,  // The elements of `value`.
    slot,      // The elements of the tensor in a slot of the plan, which outlasts the run.
    placed,    // Wherever `Machine::place` last put it.
  };
  /// One address in an instruction. `position` is that of an operand, or the one after them.
  struct Use {
    int instruction;
    int position;
    int64_t offset;
    int64_t row_bytes;  // It moves by this much for each row before the machine's first.
  };

  Kind kind = Kind::arena;
  int64_t offset = 0;
  Tensor value = {};
  int slot = -1;
  std::vector<Use> uses = {};
};

/// Immutable, so any number of machines can run it at once.
struct Schedule {
  std::vector<Instruction> code;   // Without addresses.
  std::vector<const Node*> nodes;  // To blame, for each instruction.
  int start = 0;                   // What comes before this runs once for each machine.
  std::deque<Action> actions;
  std::vector<Storage> storages;
  int64_t arena_bytes = 0;
  int kept_tensors = 0;
};

/// A schedule's instructions with their addresses, and its arena. It works on the rows of a batch
/// from `first_row` on, and belongs to one thread.
class Machine {
 public:
  Machine(const Schedule& schedule, Tensor* slots, const Device& device, int64_t first_row,
          int part);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  /// Runs the repeated instructions once, and returns false if they jump to `kFinished`.
  bool run() { return run(schedule_.start); }

  /// Points the instructions that use a storage at `base`.
  void place(int storage, const std::byte* base) {
    for (const Storage::Use& use : schedule_.storages[storage].uses) {
      const std::byte* address = base + use.offset + first_row_ * use.row_bytes;
      Instruction& instruction = code_[use.instruction];
      if (use.position < Instruction::kMostOperands) {
        instruction.operands[use.position] = address;
      } else {
        instruction.result = const_cast<std::byte*>(address);
      }
    }
  }
  /// Goes on to other rows. Storages of the kind `placed` must be placed again.
  void move_to(int64_t first_row);

  std::byte* in_arena(int storage) const { return arena_ + schedule_.storages[storage].offset; }
  Tensor* slots() const { return slots_; }
  const Device& device() const { return device_; }
  int64_t first_row() const { return first_row_; }
  /// Which of the machines that share a batch this is.
  int part() const { return part_; }
  /// A tensor that an action keeps alive for the instructions after it.
  Tensor& kept(int index) { return kept_[index]; }

 private:
  bool run(int start) {
    const Instruction* next = code_ + start;
    try {
      while (true) {
        for (; next->function != nullptr; ++next) {
          next->function(next->operands, next->result, next->count);
        }
        if (next->action != nullptr) {
          (*next->action)(*this, *next);
          ++next;
        } else if (next->operands[0] != nullptr && *next->operand<bool>(0)) {
          ++next;
        } else if (next->count >= 0) {
          next = code_ + next->count;
        } else {
          return next->count == Instruction::kDone;
        }
      }
    } catch (...) {
      blame(*schedule_.nodes[next - code_]);
    }
  }

  const Schedule& schedule_;
  Tensor* slots_;
  Device device_;
  int64_t first_row_;
  int part_;
  Tensor memory_;
  std::byte* arena_;
  Instruction* code_;
  std::vector<Tensor, Pooled<Tensor>> kept_;
};

}  // namespace runnel::internal
