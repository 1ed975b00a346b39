#include <algorithm>
#include <array>
#include <cstring>
#include <functional>

#include "runnel/control_flow/structure.h"
#include "runnel/ops/basic_ops.h"
#include "runnel/ops/elementwise_op.h"
#include "runnel/runtime/passes/passes.h"

namespace runnel::internal {
namespace {

constexpr int kRegisters = 256;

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

// A loop as a list of instructions on numbered registers.
class RegisterProgram {
 public:
  explicit RegisterProgram(Node& loop) {
    for (const Output input : loop.inputs) inputs_.push_back(register_of(input));
    add_loop(loop);
    for (int i = 0; i < loop.output_count(); ++i) {
      outputs_.emplace_back(register_of(loop.output(i)), loop.outputs[i].dtype);
    }
  }

  void run(KernelContext& context) const {
    Registers registers;
    std::copy_n(first_registers_.begin(), numbers_.size() + 1, registers.begin());
    for (int i = 0; i < context.input_count(); ++i) {
      const Tensor& input = context.input(i);
      std::memcpy(registers[inputs_[i]].bytes, input.data(), input.byte_size());
    }
    size_t next = 0;
    try {
      while (next < code_.size()) {
        const Instruction& now = code_[next++];
        const std::array<const std::byte*, 3> operands = {registers[now.operands[0]].bytes,
                                                          registers[now.operands[1]].bytes,
                                                          registers[now.operands[2]].bytes};
        if (now.function != nullptr) {
          now.function(operands.data(), registers[now.target].bytes, 1);
        } else if (*operands[0] == std::byte{0}) {
          next = now.target;
        }
      }
    } catch (const Error& error) {
      throw error.at(code_[next - 1].node->label(), code_[next - 1].node->line);
    }
    for (int i = 0; i < std::ssize(outputs_); ++i) {
      const auto [number, dtype] = outputs_[i];
      std::memcpy(context.output(i).become_number(dtype), registers[number].bytes, size_of(dtype));
    }
  }

 private:
  struct alignas(8) Register {
    std::byte bytes[8];
  };
  using Registers = std::array<Register, kRegisters + 1>;
  static constexpr uint8_t kZero = 0;  // The register that always holds 0, and false.

  // With no function, it jumps to the instruction `target` unless its first operand is true.
  struct Instruction {
    kernels::RowFunction function;
    std::array<uint8_t, 3> operands;
    size_t target;
    const Node* node = nullptr;
  };

  uint8_t register_of(Output value) {
    return numbers_.try_emplace(value, static_cast<uint8_t>(numbers_.size() + 1)).first->second;
  }

  // By the value's own size, as a wider load after a narrow store stalls the processor.
  void add_copy(uint8_t from, Output to) {
    const kernels::RowFunction copy = dispatch_number(
        to.type().dtype == boolean ? uint8 : to.type().dtype,
        []<class T>() -> kernels::RowFunction {
          return [](const std::byte* const* operands, std::byte* result, int64_t /*count*/) {
            std::memcpy(result, operands[0], sizeof(T));
          };
        });
    code_.push_back({copy, {from}, register_of(to)});
  }

  size_t add_jump_unless(uint8_t condition, size_t target = 0) {
    code_.push_back({nullptr, {condition}, target});
    return code_.size() - 1;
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
        for (int i = 0; i < node->input_count(); ++i)
          instruction.operands[i] = register_of(node->inputs[i]);
        code_.push_back(instruction);
      }
    }
  }

  void add_if(Node& node) {
    size_t jump = add_jump_unless(register_of(node.inputs[0]));
    for (const Block* branch : node.blocks) {
      add_nodes(*branch);
      for (int i = 0; i < node.output_count(); ++i)
        add_copy(register_of(branch->results[i]), node.output(i));
      const size_t skip = branch == node.blocks[0] ? add_jump_unless(kZero) : 0;
      code_[std::exchange(jump, skip)].target = code_.size();
    }
  }

  void add_loop(Node& loop) {
    const std::vector<Output>& variables = loop.blocks[0]->parameters;
    const std::vector<Output>& next = loop.blocks[1]->results;
    const int count = variable_count(loop);
    for (int i = 0; i < count; ++i) add_copy(register_of(loop.inputs[i]), variables[i]);
    add_copy(kZero, variables[count]);
    const size_t start = code_.size();
    add_nodes(*loop.blocks[0]);
    const size_t exit = add_jump_unless(register_of(loop.blocks[0]->results[0]));
    add_nodes(*loop.blocks[1]);
    // One variable that becomes another is parked in the loop's output, before it is overwritten.
    const auto is_parked = [&](int i) { return next[i].node->op == &kParameter; };
    for (int i = 0; i < count; ++i) {
      if (is_parked(i)) add_copy(register_of(next[i]), loop.output(i));
    }
    for (int i = 0; i < count; ++i)
      add_copy(register_of(is_parked(i) ? loop.output(i) : next[i]), variables[i]);
    const uint8_t iteration = register_of(variables[count]);
    const auto increment = [](const std::byte* const* operands, std::byte* result,
                              int64_t /*count*/) {
      *reinterpret_cast<uint32_t*>(result) = *reinterpret_cast<const uint32_t*>(operands[0]) + 1;
    };
    code_.push_back({increment, {iteration}, iteration});
    add_jump_unless(kZero, start);
    code_[exit].target = code_.size();
    for (int i = 0; i <= count; ++i) add_copy(register_of(variables[i]), loop.output(i));
  }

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

void convert_loops(Block& block) {
  for (Node* node : block.nodes) {
    if (node->op == &kWhile && registers_for(*node) < kRegisters) {
      node->attrs.emplace_back(
          "program", std::shared_ptr<const void>(std::make_shared<RegisterProgram>(*node)));
      node->op = &kScalarLoop;
      node->blocks.clear();
    }
    for (Block* inner : node->blocks) convert_loops(*inner);
  }
}

}  // namespace

void scalar_loops(Graph& program) { convert_loops(*program.state().root); }

}  // namespace runnel::internal
