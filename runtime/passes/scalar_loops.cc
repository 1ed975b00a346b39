#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/core/allocator.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

using Uses = absl::flat_hash_map<Output, int>;

constexpr int kFixedRegisters = 2;  // They hold 0 and 1.
constexpr int kRegisters = 256 - kFixedRegisters;

bool is_lone_number(const Type& type) {
  return type.shape.rank() == 0 && type.dtype != string && type.array_depth == 0 &&
         !type.is_resource;
}

// The registers that the node and those inside it need; too many if it cannot run on registers.
int registers_for(const Node& node) {
  const bool is_simple =
      node.op == &kConst || node.op->sources != nullptr || as_elementwise(node) != nullptr;
  if (!is_simple || !std::all_of(node.outputs.begin(), node.outputs.end(), is_lone_number) ||
      !std::all_of(node.inputs.begin(), node.inputs.end(),
                   [](Output x) { return is_lone_number(x.type()); })) {
    return kRegisters;
  }
  int count = node.output_count() + (node.blocks.empty() ? 0 : node.input_count());
  for (const Block* block : node.blocks) {
    for (const Node* inner : block->nodes) {
      count += registers_for(*inner);
      if (count >= kRegisters) return kRegisters;
    }
  }
  return count;
}

// Whether a variable's next value can be computed straight into the variable's register.
bool can_overwrite(const Node& loop, int index) {
  const Output variable = loop.blocks[0]->parameters[index];
  const Block& body = *loop.blocks[1];
  const Node* maker = body.results[index].node;
  if (maker->block != &body || maker->op == &kConst || maker->output_count() != 1 ||
      std::count(body.results.begin(), body.results.end(), body.results[index]) > 1 ||
      std::count(body.results.begin(), body.results.end(), variable) > 0) {
    return false;
  }
  const auto position = std::find(body.nodes.begin(), body.nodes.end(), maker);
  return std::none_of(position + 1, body.nodes.end(), [&](const Node* later) {
    return std::count(later->inputs.begin(), later->inputs.end(), variable) > 0;
  });
}

// A loop as a list of instructions on numbered registers.
class RegisterProgram {
 public:
  RegisterProgram(Node& loop, const Uses& uses) : uses_(&uses) {
    first_registers_[kOne].bytes[0] = std::byte{1};
    for (const Output input : loop.inputs) inputs_.push_back(register_of(input));
    add_loop(loop);
    shorten_jumps();
    for (int i = 0; i < loop.output_count(); ++i) {
      outputs_.emplace_back(register_of(loop.output(i)), loop.outputs[i].dtype);
    }
  }

  void run(KernelContext& context) const {
    Registers registers;
    std::copy_n(first_registers_.begin(), numbers_.size() + kFixedRegisters, registers.begin());
    for (int i = 0; i < context.input_count(); ++i) {
      const Tensor& input = context.input(i);
      std::memcpy(registers[inputs_[i]].bytes, input.data(), input.byte_size());
    }
    execute(context.device(), registers);
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      const auto [number, dtype] = outputs_[i];
      std::memcpy(Access::become_number(context.output(i), dtype), registers[number].bytes,
                  size_of(dtype));
    }
  }

 private:
  struct alignas(8) Register {
    std::byte bytes[8];
  };
  using Registers = std::array<Register, kRegisters + kFixedRegisters>;
  static constexpr uint8_t kZero = 0;
  static constexpr uint8_t kOne = 1;

  // Applies its function, and then jumps to `otherwise` unless the register `condition` is true.
  struct Instruction {
    kernels::RowFunction function;
    std::array<uint8_t, 3> operands;
    uint8_t result;
    const Node* node = nullptr;
    uint8_t condition = kOne;
    uint32_t otherwise = 0;
  };

  void execute(const Device& device, Registers& registers) const {
    // Addresses are worked out once, as that is half the cost of an instruction.
    struct Bound {
      kernels::RowFunction function;
      std::array<const std::byte*, 3> operands;
      std::byte* result;
      const std::byte* condition;
      const Bound* otherwise;
    };
    std::vector<Bound, Pooled<Bound>> bound(code_.size(), Pooled<Bound>(Access::allocator(device)));
    const auto at = [&](uint8_t number) { return registers[number].bytes; };
    for (size_t i = 0; i < code_.size(); ++i) {
      const Instruction& from = code_[i];
      bound[i] = {from.function,
                  {at(from.operands[0]), at(from.operands[1]), at(from.operands[2])},
                  at(from.result),
                  at(from.condition),
                  bound.data() + from.otherwise};
    }
    const Bound* const end = bound.data() + bound.size();
    const Bound* now = bound.data();
    try {
      for (uint16_t jumps = 0; now != end;) {
        now->function(now->operands.data(), now->result, 1);
        // A real branch lets the processor run ahead of the condition.
        if (*now->condition != std::byte{0}) [[likely]] {
          ++now;
          continue;
        }
        if (++jumps == 0) device.stop_if_interrupted();
        now = now->otherwise;
      }
    } catch (const Error& error) {
      const Node* node = code_[now - bound.data()].node;
      if (node == nullptr) throw;
      throw error.at(node->label(), node->line);
    }
  }

  uint8_t register_of(Output value) {
    return numbers_.try_emplace(value, static_cast<uint8_t>(numbers_.size() + kFixedRegisters))
        .first->second;
  }

  // The position of the next instruction, as a place to jump to.
  uint32_t label() { return last_label_ = static_cast<uint32_t>(code_.size()); }
  // Whether the last instruction is always followed by the next, and the next only by it.
  bool can_extend_last() const {
    return code_.size() > last_label_ && code_.back().condition == kOne;
  }

  // By the value's own size, as a wider load after a narrow store stalls the processor.
  void add_copy(uint8_t from, Output to) {
    const kernels::RowFunction copy = dispatch_number(
        to.type().dtype == boolean ? uint8 : to.type().dtype,
        []<class T>() -> kernels::RowFunction {
          return [](const std::byte* const* operands, std::byte* result, int64_t /*count*/) {
            std::memmove(result, operands[0], sizeof(T));
          };
        });
    code_.push_back({copy, {from}, register_of(to)});
  }

  // Hands on a block's result. One that was just computed for this alone goes straight there.
  void add_result(Output from, Output to) {
    if (register_of(from) == register_of(to)) return;
    if (can_extend_last() && code_.back().node == from.node && uses_->at(from) == 1) {
      code_.back().result = register_of(to);
    } else {
      add_copy(register_of(from), to);
    }
  }

  size_t add_jump_unless(uint8_t condition, uint32_t target = 0) {
    if (!can_extend_last()) code_.push_back({do_nothing, {}, kZero});
    code_.back().condition = condition;
    code_.back().otherwise = target;
    return code_.size() - 1;
  }

  static void do_nothing(const std::byte* const* /*operands*/, std::byte* /*result*/,
                         int64_t /*count*/) {}

  // A jump to a bare jump goes straight to that one's target.
  void shorten_jumps() {
    for (Instruction& instruction : code_) {
      if (instruction.otherwise == code_.size()) continue;
      const Instruction& target = code_[instruction.otherwise];
      if (target.function == do_nothing && target.condition == kZero) {
        instruction.otherwise = target.otherwise;
      }
    }
  }

  void add_nodes(const Block& block) {
    for (Node* node : block.nodes) {
      if (node->op == &kConst) {
        const Tensor& value = node->outputs[0].value;
        std::memcpy(first_registers_[register_of(node->output())].bytes, value.data(),
                    value.byte_size());
      } else if (node->op == &kWhile) {
        add_loop(*node);
      } else if (node->op == &kIf) {
        add_if(*node);
      } else if (node->op != &kParameter) {
        Instruction instruction = {
            as_elementwise(*node)->select(*node).function, {}, register_of(node->output()), node};
        for (int i = 0; i < node->input_count(); ++i) {
          instruction.operands[i] = register_of(node->inputs[i]);
        }
        code_.push_back(instruction);
      }
    }
  }

  void add_if(Node& node) {
    size_t jump = add_jump_unless(register_of(node.inputs[0]));
    for (const Block* branch : node.blocks) {
      add_nodes(*branch);
      for (int i = node.output_count(); i-- > 0;) add_result(branch->results[i], node.output(i));
      const size_t skip = branch == node.blocks[0] ? add_jump_unless(kZero) : 0;
      code_[std::exchange(jump, skip)].otherwise = label();
    }
  }

  void add_loop(Node& loop) {
    const std::vector<Output>& variables = loop.blocks[0]->parameters;
    const std::vector<Output>& next = loop.blocks[1]->results;
    const int count = variable_count(loop);
    for (int i = 0; i < count; ++i) add_copy(register_of(loop.inputs[i]), variables[i]);
    add_copy(kZero, variables[count]);
    const uint32_t start = label();
    add_nodes(*loop.blocks[0]);
    const size_t exit = add_jump_unless(register_of(loop.blocks[0]->results[0]));
    for (int i = 0; i < count; ++i) {
      if (can_overwrite(loop, i)) numbers_.emplace(next[i], register_of(variables[i]));
    }
    add_nodes(*loop.blocks[1]);
    // One variable that becomes another is parked in the loop's output, before it is overwritten.
    const auto is_parked = [&](int i) { return next[i].node->op == &kParameter; };
    for (int i = 0; i < count; ++i) {
      if (is_parked(i)) add_copy(register_of(next[i]), loop.output(i));
    }
    // The value computed last goes first, as it may then need no copy.
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](int a, int b) { return next[a].node->id > next[b].node->id; });
    for (const int i : order) {
      if (is_parked(i)) {
        add_copy(register_of(loop.output(i)), variables[i]);
      } else {
        add_result(next[i], variables[i]);
      }
    }
    const uint8_t iteration = register_of(variables[count]);
    const auto increment = [](const std::byte* const* operands, std::byte* result,
                              int64_t /*count*/) {
      *reinterpret_cast<uint32_t*>(result) = *reinterpret_cast<const uint32_t*>(operands[0]) + 1;
    };
    if (uses_->contains(variables[count]) || uses_->contains(loop.output(count))) {
      code_.push_back({increment, {iteration}, iteration});
    }
    add_jump_unless(kZero, start);
    code_[exit].otherwise = label();
    for (int i = 0; i <= count; ++i) add_copy(register_of(variables[i]), loop.output(i));
  }

  const Uses* uses_;  // Only while the constructor runs.
  uint32_t last_label_ = 0;
  absl::flat_hash_map<Output, uint8_t> numbers_;
  Registers first_registers_{};
  std::vector<Instruction> code_;
  std::vector<uint8_t> inputs_;
  std::vector<std::pair<uint8_t, DType>> outputs_;
};

Kernel bind_scalar_loop(const Node& node, Resources& /*resources*/) {
  const auto* program =
      static_cast<const RegisterProgram*>(node.attr<std::shared_ptr<const void>>("program").get());
  return [program](KernelContext& context) { program->run(context); };
}

const OpDef kScalarLoop = {.name = "ScalarLoop", .bind = bind_scalar_loop};

void convert_loops(Block& block, const Uses& uses) {
  for (Node* node : block.nodes) {
    if (node->op == &kWhile && registers_for(*node) < kRegisters) {
      node->attrs.emplace_back(
          "program", std::shared_ptr<const void>(std::make_shared<RegisterProgram>(*node, uses)));
      node->op = &kScalarLoop;
      node->blocks.clear();
    }
    for (Block* inner : node->blocks) convert_loops(*inner, uses);
  }
}

}  // namespace

void scalar_loops(Graph& program) {
  convert_loops(*Access::state(program).root, count_uses(program));
}

}  // namespace runnel::internal
